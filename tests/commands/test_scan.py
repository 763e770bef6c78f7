import csv
import json
import shutil
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest
from support.browser import needs_chromium, rendered
from support.fakes import answers, fake_set
from support.mock_server import error, serving

import sif
from sif.reporting.spreadsheet import as_csv

HOSTILE = '=HYPERLINK("x");@SUM(1) <script>document.title="owned"</script>\x1b[2J'
FAST = ["--rate", 1e6, "--attempts", 1]


def table(folder, rows, header="suspect,model,api_key_env"):
    with (folder / "suspects.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return folder / "suspects.csv"


@pytest.fixture
def dead_url():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.fixture
def scanned(fingerprints, tmp_path, cli, dead_url, monkeypatch):
    """A scan of a stranger, a copy, a hostile server, a dead one, and a folder that is missing."""
    monkeypatch.setenv("COPY_KEY", "sk-0123456789abcdef")
    texts = {name: answers(fingerprints, letter * 16) for name, letter in {"copy": "H", "stranger": "m"}.items()}

    def respond(request):
        model = request.body["model"]
        return texts[model][request.index] if model in texts else error(401, HOSTILE)

    with serving(fingerprints, respond) as server:
        rows = [
            [server.url, "stranger"],
            [f"{server.url}?key=query-secret", "copy", "COPY_KEY"],
            [server.url, HOSTILE],
            [dead_url, "m"],
            ["./absent"],
        ]
        command = "scan", fingerprints.folder, table(tmp_path, rows), "--out", tmp_path / "scan", *FAST
        return cli(*command, "--json").json, server.requests, cli(*command)


def test_each_row_gets_its_verdict_or_its_error_under_a_share_of_alpha(scanned, tmp_path):
    scan, requests, again = scanned
    results = scan["results"]
    assert [each.get("verdict") for each in results] == ["no evidence", "derived", None, None, None]
    assert ["error" in each for each in results] == [False, False, True, True, True]
    audit = sif.audit(results[1]["run"])
    assert (audit.alpha, audit.queries, audit.problems) == (2e-5, 10, []) and "scan of 5" in " ".join(audit.notes)
    assert {request.body["model"] for request in requests if "authorization" in request.headers} == {"copy"}
    assert (
        max(Counter((each.body["model"], each.index) for each in requests if each.body["model"] != HOSTILE).values())
        == 1
    )
    stored = b"".join(path.read_bytes() for path in (tmp_path / "scan").rglob("*.*") if path.suffix != ".png").decode()
    assert not any(secret in stored + again.out + again.err for secret in ("query-secret", "sk-0123", "\x1b"))


def test_the_summary_is_strongest_first_and_holds_no_formula_or_markup(scanned, tmp_path):
    with (tmp_path / "scan" / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["verdict"] for row in rows] == ["derived", "no evidence", "", "", ""]
    assert rows[2]["model"].startswith("'=HYPERLINK(\"x\");'@SUM")
    page = (tmp_path / "scan" / "summary.html").read_text()
    assert "divided among the 5 rows" in page and "1 in 50,000" in page and "<script" not in page


@pytest.mark.parametrize("cell", ["=1", " +1", "\t-1", "@a", "\n=1", "＝1"])
def test_no_cell_starts_a_formula(cell):
    assert as_csv([{"text": cell, "number": -1}]).decode().splitlines()[1] == f"'{cell.strip()},-1"


@needs_chromium
def test_chromium_shows_a_suspects_markup_as_text(scanned, tmp_path):
    dom = rendered(tmp_path / "scan" / "summary.html")
    assert "<title>Model fingerprint scan</title>" in dom and "&lt;script&gt;" in dom and dom.count("<tr>") == 6


def test_a_local_model_beside_the_table_is_scanned(example_set, tiny, tmp_path):
    shutil.copytree(tiny(), tmp_path / "theirs")
    copy = shutil.copytree(example_set, tmp_path / "set")
    (result,) = sif.scan(copy, table(tmp_path, [["theirs"]], "Suspect"), tmp_path / "scan").results
    assert (result.suspect, result.verdict, result.queries) == (str(tmp_path / "theirs"), "inconclusive", 11)


def test_a_bad_table_or_other_terms_are_refused(fingerprints, tmp_path, cli, dead_url):
    def scan(rows, out="scan"):
        return cli("scan", fingerprints.folder, table(tmp_path, rows), "--out", tmp_path / out)

    assert scan([]).refused("no suspect")
    assert scan([["", "m"]]).refused("row 2", "names no suspect")
    assert scan([[dead_url, "m"], [f"{dead_url}/", "m"]]).refused("row 3", "repeats", "row 2")
    assert scan([[dead_url, "m"]], out="set").refused("other than a scan")
    assert scan([[dead_url, "m"]]).status == scan([[dead_url, "mended"]]).status == 0
    assert scan([[dead_url, "m"], [dead_url, "more"]]).refused("among 1 suspects")
    with pytest.raises(sif.InputError, match="Every server"):
        sif.scan(fingerprints.folder, tmp_path / "suspects.csv", tmp_path / "new", access=sif.Access("MY_KEY"))


def test_a_scan_of_100_servers_is_killed_half_way_and_resumes(tmp_path, dead_url):
    fingerprints = fake_set(tmp_path / "set", 12)
    hits, misses = answers(fingerprints, "H" * 12), answers(fingerprints, "m" * 12)
    kinds = ["dead" if number % 10 == 3 else "copy" if number % 10 == 7 else "stranger" for number in range(100)]
    to_kill = []

    def respond(request):
        number = int(request.body["model"])
        if number == 50 and request.index == 5 and to_kill:
            to_kill.pop().kill()
        return (hits if kinds[number] == "copy" else misses)[request.index]

    with ExitStack() as held:
        servers = [None if kind == "dead" else held.enter_context(serving(fingerprints, respond)) for kind in kinds]
        rows = [[server.url if server else dead_url, number] for number, server in enumerate(servers)]
        arguments = ["scan", fingerprints.folder, table(tmp_path, rows), "--out", tmp_path / "scan", "--json", *FAST]
        command = [sys.executable, "-m", "sif", *map(str, arguments)]
        to_kill.append(first := subprocess.Popen(command, stderr=subprocess.DEVNULL))
        assert first.wait() < 0 and 30 < len(list((tmp_path / "scan").rglob("verdict.json"))) < 70
        results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["results"]
    expected = {"dead": None, "copy": "derived", "stranger": "no evidence"}
    assert [each.get("verdict") for each in results] == [expected[kind] for kind in kinds]
    assert sum(len(server.requests) for server in servers if server) <= 90 * 12 + 8 * 4  # those in flight go again
