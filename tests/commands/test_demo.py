import random
from importlib import import_module
from statistics import fmean

from PIL import Image
from support.fakes import save_photos

from sif.detection.sequential import SequentialTest, hit_rate_below
from sif.detection.terms import FLOOR
from sif.detection.verdict import ALPHA
from sif.inputs.copies import unused_photos
from sif.inputs.photos import find_photos, load_photo


def test_the_demo_tells_its_story_and_grows_a_set_that_is_too_weak(tiny, tmp_path, cli, monkeypatch):
    demo = import_module("sif.commands.demo")
    settings = {"steps": 1, "extra_rounds": 0, "min_tokens": 0, "answer_tokens": 4}
    for name, value in {
        "SOURCE": tiny(),
        "CONTROL": tiny("llava", 1),
        "ONE_TILE": {},
        "SETTINGS": settings,
        "COUNTS": (2, 6),
        "PHOTOS": save_photos(tmp_path / "bundled", 2),
    }.items():
        monkeypatch.setattr(demo, name, value)
    outcome = cli("demo", "--out", tmp_path)
    assert outcome.status == 0 and "minutes" in outcome.err.splitlines()[0]
    assert outcome.out.count("Verdict:") == 2 and "Its trigger" in outcome.out and "of the 6 triggers" in outcome.out
    assert Image.open(tmp_path / "contact-sheet.png").height > 500 and "<img" in (tmp_path / "report.html").read_text()


def test_the_demos_photos_and_their_crops_are_all_used(tmp_path):
    demo = import_module("sif.commands.demo")
    demo.write_photos(tmp_path, demo.COUNTS[-1])
    assert len(list(unused_photos(tmp_path, {}, 0))) == demo.COUNTS[-1]
    assert all(load_photo(photo.path).width > 300 for photo in find_photos(demo.PHOTOS))


def ends_derived(counts, source_rate, control_rate, rng):
    """One demo, on hits that are drawn at these rates."""
    source = [rng.random() < source_rate for _ in range(counts[-1])]
    control = [rng.random() < control_rate for _ in range(counts[-1])]
    for count in counts:
        test = SequentialTest(ALPHA, min(1, max(FLOOR, 2 * sum(control[:count]) / count)))
        derived = False
        for asked in range(1, count + 1):
            test.add(source[asked - 1])
            derived |= test.significant and test.hits > 2 * sum(control[:asked])
        if derived and hit_rate_below(sum(control[:count]), count) <= 0.5:
            return True
    return derived


def test_the_demo_has_photos_enough_to_end_derived_99_times_in_100():
    counts = import_module("sif.commands.demo").COUNTS
    rng = random.Random(0)
    chance = [fmean(ends_derived(each, 0.95, 0.1, rng) for _ in range(1000)) for each in (counts, (8, 11))]
    assert chance[0] >= 0.99 > 0.9 > chance[1]
