import csv
import io
import json

import pytest
from support.fakes import MASTER_KEY, answers

import sif

HEADER = ["id", "image", "prompt", "answer"]


@pytest.fixture
def rows(fingerprints, tmp_path):
    """The exported sheet's rows, filled in."""
    with sif.export(fingerprints.folder, tmp_path / "export").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == HEADER
    texts = answers(fingerprints, "HHm" + "H" * 13)
    return [[*row[:3], f'Voilà; "it", is:\n{text}'] for row, text in zip(rows, texts, strict=True)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def verify(fingerprints, tmp_path, cli):
    def run(content, name="sheet.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("verify", fingerprints.folder, "--answers", tmp_path / name, "--json")

    return run


def test_export_holds_the_exact_images_and_no_key(fingerprints, rows, tmp_path):
    assert [(tmp_path / "export" / row[1]).read_bytes() for row in rows] == [fingerprints.image(at) for at in range(16)]
    assert [row[2] for row in rows] == [trigger.prompt for trigger in fingerprints.triggers]
    sheet = (tmp_path / "export" / "questions.csv").read_text()
    assert len(list((tmp_path / "export").rglob("*.*"))) == 17
    assert not any(
        key.hex() in sheet for key in [MASTER_KEY, *(mark.key for mark in fingerprints.detector().watermarks)]
    )


def test_a_filled_sheet_is_never_overwritten(fingerprints, rows, tmp_path, cli):
    assert cli("export", fingerprints.folder, "--out", tmp_path / "export").status == 0
    (tmp_path / "export" / "questions.csv").write_text(as_csv([HEADER, *rows]))
    assert cli("export", fingerprints.folder, "--out", tmp_path / "export").refused("never overwritten")


SAVED = {
    "byte order mark": lambda rows: as_csv([HEADER, *rows]).encode("utf-8-sig"),
    "semicolons": lambda rows: as_csv([HEADER, *rows], delimiter=";"),
    "tabs": lambda rows: as_csv([HEADER, *rows], delimiter="\t"),
    "sep line": lambda rows: "sep=;\r\n" + as_csv([HEADER, *rows], delimiter=";"),
    "reordered and empty rows": lambda rows: as_csv([HEADER, [], *rows[::-1], [""] * 4]),
    "capitals and a title": lambda rows: as_csv(
        [["My test, 2027", "", "", ""], [], ["ID", "Image", "Prompt", " Answer "], *rows]
    ),
    "lost zeros": lambda rows: as_csv([HEADER, *([int(row[0]), *row[1:]] for row in rows)]),
    "decimal ids": lambda rows: as_csv([HEADER, *([float(row[0]), *row[1:]] for row in rows)]),
    "windows line breaks": lambda rows: as_csv([HEADER, *rows], lineterminator="\n").replace("\n", "\r\n"),
    "moved and added columns": lambda rows: as_csv([[row[3], "notes", row[0], ""] for row in [HEADER, *rows]]),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_sheet_from_a_spreadsheet_scores_like_a_clean_one(verify, rows, saved):
    clean = verify(as_csv([HEADER, *rows])).json
    assert (clean["verdict"], clean["queries"], clean["hits"]) == ("derived", 16, 15)
    assert verify(saved(rows)).json | {"run": None} == clean | {"run": None}


def test_json_lines_score_like_the_sheet(verify, rows):
    lines = "\r\n".join(json.dumps({"id": int(row[0]), "answer": row[3]}, ensure_ascii=False) for row in rows)
    assert verify(lines, "answers.jsonl").json["triggers"] == verify(as_csv([HEADER, *rows])).json["triggers"]
    assert verify(lines + '\n{"id": 3}', "answers.jsonl").refused("line 17")


def test_empty_answers_at_the_end_are_not_asked_and_earlier_ones_are_misses(verify, rows):
    for row in [rows[4], *rows[10:]]:
        row[3] = " "
    outcome = verify(as_csv([HEADER, *rows[1:]]))
    assert (outcome.json["queries"], outcome.json["hits"]) == (10, 7)
    assert "misses: 0000, 0004" in outcome.err and "last 6" in outcome.err


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,answer\n0001,a\n0099,b", ["row 3", "unknown id '0099'"]),
        ("id,answer\n0001,a\n\n1,b", ["row 4", "repeats", "row 2"]),
        ("id,answer\n,a", ["row 2", "unknown id"]),
        ("id,answer\n1,a cat, asleep", ["row 2", "double quotes"]),
        ('id,answer\n1,"a cat\n2,a dog', ["row 2", "double quotes"]),
        ("id,answer\n1,#NAME?", ["row 2", "formula"]),
        ("id,image,answer\n1,images/IMG_0001_abcdef.png,a", ["row 2", "another set"]),
        ("id,answer\n1,café".encode("cp1252"), ["line 2", "CSV UTF-8"]),
        ("id,answer\n1,a".encode("utf-16-le"), ["CSV UTF-8"]),
        ("id,answer\n1,", ["no answer"]),
        ("number,reply\n1,a", ["header"]),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_the_row_or_the_remedy(verify, content, words):
    assert verify(content).refused(*words)
