from importlib import import_module

from PIL import Image

from sif.inputs.photos import find_photos, load_photo


def test_the_demo_tells_its_story_and_grows_a_set_that_is_too_weak(tiny, tmp_path, cli, monkeypatch):
    demo = import_module("sif.commands.demo")
    settings = {"steps": 1, "extra_rounds": 0, "min_tokens": 0, "answer_tokens": 4}
    for name, value in {
        "SOURCE": tiny(),
        "CONTROL": tiny("llava", 1),
        "ONE_TILE": {},
        "SETTINGS": settings,
        "COUNTS": (2, 33),
    }.items():
        monkeypatch.setattr(demo, name, value)
    outcome = cli("demo", "--out", tmp_path)
    assert outcome.status == 0 and "minutes" in outcome.err.splitlines()[0]
    assert outcome.out.count("Verdict:") == 2 and "Its trigger" in outcome.out and "of the 33 triggers" in outcome.out
    assert Image.open(tmp_path / "contact-sheet.png").height > 1000 and "<img" in (tmp_path / "report.html").read_text()
    assert all(load_photo(photo.path).width > 300 for photo in find_photos(demo.PHOTOS))
