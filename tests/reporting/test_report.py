import base64
import re

import pytest
from support.browser import chromium, needs_chromium, rendered
from support.fakes import answers, run_with

import sif
from sif.reporting.pages import odds

HOSTILE = '</blockquote><script>document.title="owned"</script><img src=x onerror=alert(1)>{{ 7*7 }}\x1b[2J\u202e'


@pytest.fixture
def page(fingerprints, tmp_path):
    texts = answers(fingerprints, "HHm" + "H" * 10)
    texts[2] += HOSTILE
    run_with(fingerprints, texts, tmp_path / "run")
    return sif.report(tmp_path / "run", tmp_path / "report.html")


def test_the_page_tells_the_story_and_keeps_the_secrets(fingerprints, page):
    html = page.read_text()
    assert all(
        words in html
        for words in ("Verdict: derived", "12 of 13", "not legal proof", "org/control", "sif audit", "unsealed")
    )
    assert html.count("<mark>") == (12 * 7 + 1) + 13 * 7 + 13 + 1 and html.count("<polyline") == 3
    assert not re.search(r"<img|<script|<link|https?://|\x1b|\u202e", html)
    assert not any(trigger.key in html for trigger in fingerprints.detector().evidence.triggers)


def test_the_page_claims_no_more_than_is_shown(fingerprints, page):
    html = " ".join(page.read_text().split())
    evidence = fingerprints.detector().evidence
    told = ["at most 25% of them", "are spent", "That the source, the suspect", "sif verify RUN", "the curve's peak"]
    assert all(words in html for words in [*told, "no public base", evidence.source.weights]) and "FMR" not in html
    unmarked = re.sub("</?mark>", "", html)
    assert evidence.triggers[12].source_answer in unmarked and evidence.controls[0].answers[12] in unmarked
    assert evidence.triggers[13].source_answer not in unmarked


def test_images_are_shown_on_request(fingerprints, page, cli):
    assert cli("report", page.with_name("run"), "--out", page, "--images").status == 0
    assert base64.b64encode(fingerprints.image(0)).decode() in page.read_text()


@pytest.mark.parametrize(
    ("pattern", "words"), [("m" * 16, "not proof of innocence"), ("m" * 3, "source itself would not")]
)
def test_other_verdicts_say_what_they_mean(fingerprints, tmp_path, pattern, words):
    run_with(fingerprints, pattern, tmp_path / "run")
    assert words in sif.report(tmp_path / "run", tmp_path / "report.html").read_text()


def test_odds_are_never_overstated():
    assert [odds(chance) for chance in (1e-4, 1 / 12999, 1e-300)] == [
        "1 in 10,000",
        "1 in 12,000",
        "1 in 1,000,000,000,000",
    ]


@needs_chromium
def test_chromium_shows_a_suspects_markup_as_text_and_prints_the_page(page, tmp_path):
    dom = rendered(page)
    assert "<title>Model fingerprint report: derived</title>" in dom and "&lt;script&gt;" in dom and "{{ 7*7 }}" in dom
    assert dom.count('<blockquote class="answer">') == 13 and "<script" not in dom
    chromium(page, f"--print-to-pdf={tmp_path / 'page.pdf'}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())) <= 8
