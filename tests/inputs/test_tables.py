import csv
import datetime
import io
import zipfile

import openpyxl
import pytest
from support.fakes import answers

from sif import InputError
from sif.inputs import workbooks
from sif.inputs.tables import read_table

ROWS = [["id", "answer"], [1, "A cat."], [2, "A dog."]]
SHEET = "xl/worksheets/sheet1.xml"


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def edited(path, *replacements):
    """The workbook, with pieces of its first sheet's XML replaced."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            data = old.read(name).decode()
            for before, after in replacements if name == SHEET else ():
                assert before in data
                data = data.replace(before, after)
            new.writestr(name, data)
    return path


def cells(path):
    return [(row.place, row.cells["id"], row.cells["answer"]) for row in read_table(path, ["id", "answer"])]


def test_a_workbook_scores_like_the_csv(fingerprints, tmp_path, cli):
    texts = [f'Voilà; "it", is:\n{text}' for text in answers(fingerprints, "HHm" + "H" * 13)]
    with (tmp_path / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["id", "answer"], *enumerate(texts)])
    rows = [[None, index, text, None, "a note"] for index, text in enumerate(texts)]
    save_workbook(tmp_path / "sheet.XLSX", Notes=[["Tuesday"]], Test=[["My test"], [], [None, "ID", "Answer "], *rows])
    plain, excel = (
        cli("verify", fingerprints.folder, "--answers", tmp_path / name, "--json").json
        for name in ("sheet.csv", "sheet.XLSX")
    )
    assert excel["hits"] == 15 and excel["triggers"] == plain["triggers"]


def test_cells_read_as_a_spreadsheet_shows_them(tmp_path):
    values = [2.0, 0.1 + 0.2, True, datetime.date(2027, 1, 4), "a_x000D_\nb", "=) so it begins", "#NAME?", None]
    path = save_workbook(tmp_path / "a.xlsx", Sheet=[ROWS[0], *enumerate(values)])
    shown = ["2", "0.3", "TRUE", "2027-01-04", "a\r\nb", "=) so it begins", "#NAME?", ""]
    assert [answer for _, _, answer in cells(path)] == shown


def test_a_formula_gives_its_stored_result(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", Sheet=[*ROWS, [], ["=A3+1", "=Z1"]])
    edited(path, ("<f>A3+1</f><v />", "<f>A3+1</f><v>3</v>"), ('<c r="B5">', '<c r="B5" t="str">'))
    assert cells(path) == [("row 2", "1", "A cat."), ("row 3", "2", "A dog."), ("row 5", "3", "")]


@pytest.mark.parametrize("size", ["A1:A1", "A1:XFD1048576"])
def test_the_size_that_a_sheet_states_is_not_believed(tmp_path, size):
    assert len(cells(edited(save_workbook(tmp_path / "a.xlsx", Sheet=ROWS), ("A1:B3", size)))) == 2


ENTITIES = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10}">' for level in range(1, 10))


@pytest.mark.parametrize(
    ("replacements", "why"),
    [
        ([("<sheetData>", "<sheetData>" + " " * 11_000_000)], "unpacks to"),
        ([('<row r="3"', '<row r="4000000000"')], "over 1,000 rows"),
        ([("<worksheet", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><worksheet'), ("A cat.", "&e9;")], "workbook"),
        ([("A cat.", "x" * 140_000)], "characters in row 2"),
        ([("</sheetData>", "")], "cannot be read as a workbook"),
    ],
    ids=range(5),
)
def test_a_small_workbook_cannot_take_the_machine(tmp_path, monkeypatch, replacements, why):
    monkeypatch.setattr(workbooks, "MAX_ROWS", 1000)
    with pytest.raises(InputError, match=why):
        cells(edited(save_workbook(tmp_path / "a.xlsx", Sheet=ROWS), *replacements))


def test_an_ambiguous_or_foreign_workbook_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match="both 'First' and 'Second'"):
        cells(save_workbook(tmp_path / "a.xlsx", First=ROWS, Second=ROWS))
    with pytest.raises(InputError, match="no header"):
        cells(save_workbook(tmp_path / "a.xlsx", Sheet=ROWS[1:]))
    for name, remedy in {"locked.xlsx": "without a password", "old.xls": r"save it as \.xlsx"}.items():
        (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
        with pytest.raises(InputError, match=remedy):
            cells(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("typed.csv", '"id", "answer"\n1, "A cat, asleep."\n'),
        ("pasted.csv", "id;answer\n1;\xa0A\xa0cat, asleep. \n"),
        ("list.json", '[\n {"ID": 1,\n  "Answer": "A cat, asleep.\\n"}\n]'),
    ],
)
def test_a_typed_or_pasted_table_reads_like_a_clean_one(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert [row[1:] for row in cells(tmp_path / name)] == [("1", "A cat, asleep.")]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"id": 1, "answer": "a"}\n{"id": 2, "answer": "b",}', "line 2, is not JSON"),
        ('[{"id": 1, "answer": "a"}, {"id": 2}]', "item 2, is not a JSON object with text for id, answer"),
        ("[" * 100_000, "is not JSON"),
        ("\n\0", "line 2 has a NUL"),
    ],
    ids=range(4),
)
def test_bad_json_is_refused_with_its_place(tmp_path, text, why):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=why):
        cells(tmp_path / "a.json")


@pytest.mark.parametrize("spelling", ["API key env", "apiKeyEnv", "api-key-env"])
def test_an_optional_column_is_found_under_any_spelling(tmp_path, spelling):
    (tmp_path / "a.csv").write_text(f"```csv\nSuspect;{spelling}\norg/model;KEY\n```\n")
    rows = read_table(tmp_path / "a.csv", ["suspect"], ["api_key_env"])
    assert [row.cells for row in rows] == [{"suspect": "org/model", "api_key_env": "KEY"}]
