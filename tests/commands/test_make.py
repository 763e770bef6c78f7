import json
import shutil
import subprocess
import sys

import httpx
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from PIL import Image
from safetensors.torch import load_file, save_file
from support.fakes import MASTER_KEY, picture, save_photos

import sif
from sif.detection.records import Identity
from sif.files import locked
from sif.making.executor import Loaded
from sif.making.methods import METHODS
from sif.making.resume import Terms
from sif.methods.sparse.search import Trainer
from sif.recipes import RECIPES
from sif.recipes.watermarks import DefaultRecipe
from sif.store.sets import FingerprintSet, Making

QUICK = {"steps": 1, "min_tokens": 0, "settings": {"answer_tokens": 8, "extra_rounds": 0}}
FLAGS = ["--steps", 1, "--min-tokens", 0, "--setting", "answer_tokens=8", "--setting", "extra_rounds=0"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    """A folder with four photos, and a set of two of them."""
    folder = tmp_path_factory.mktemp("made")
    sif.make(tiny(), save_photos(folder / "photos", 4), folder / "set", count=2, **QUICK)
    return folder


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made / "set", tmp_path / "set")


def test_the_reported_score_is_the_saved_files_in_a_new_process(tiny, photos, tmp_path, cli):
    made = cli("make", tiny(), photos, "--out", tmp_path / "set", "--json", *FLAGS).json
    command = [sys.executable, "-m", "sif", "verify", tmp_path / "set", tiny(), "--all", "--json"]
    verdict = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(made["triggers"]) == 4
    for ours, theirs in zip(made["triggers"], verdict["triggers"], strict=True):
        assert theirs.items() <= ours.items() and set(theirs) == {"id", "answer", "green", "distinct", "hit", "z"}


def test_a_jpeg_with_metadata_gives_an_upright_bare_png(tiny, tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "camera maker"
    (tmp_path / "photos").mkdir()
    picture(0, (80, 40)).save(tmp_path / "photos" / "a.jpg", exif=exif, comment="secret")
    sif.make(tiny("llava_next"), tmp_path / "photos", tmp_path / "set", **QUICK)
    with Image.open(tmp_path / "set" / "triggers" / "0000.png") as image:
        assert (image.format, image.mode, image.size, image.info) == ("PNG", "RGB", (32, 64), {})


def test_bad_files_are_named_and_skipped_and_the_table_says_what_is_next(tiny, photos, tmp_path, cli):
    (photos / "[bold]broken.jpg").write_bytes(b"junk")
    shutil.copy(photos / "photo0.jpg", photos / "twin.jpg")
    picture(9, (3000, 20)).save(photos / "strip.png")
    outcome = cli("make", tiny(), photos, "--out", tmp_path / "set", *FLAGS)
    assert outcome.status == 0 and "[bold]broken.jpg" in outcome.err and "twin.jpg" in outcome.err
    assert all(
        words in outcome.out for words in ("strip.png", "of the 5 triggers", "too small", "at least 8", "sif calibrate")
    )


def test_a_set_grows_without_touching_what_it_has(tiny, made, out):
    before = contents(out)
    assert len(sif.make(tiny(), made / "photos", out, count=3).triggers) == 3
    assert before.items() < contents(out).items()
    assert len({trigger.photo for trigger in sif.make(tiny(), made / "photos", out).triggers}) == 4


def test_the_seed_fixes_everything_but_the_key(tiny, made, tmp_path):
    def again(name, **options):
        sif.make(tiny(), made / "photos", tmp_path / name, count=2, **QUICK, **options)
        return FingerprintSet.open(tmp_path / name)

    first, fresh = FingerprintSet.open(made / "set"), again("fresh")
    assert fresh.master_key != first.master_key
    assert [(each.photo, each.prompt, each.uncounted) for each in fresh.triggers] == [
        (each.photo, each.prompt, each.uncounted) for each in first.triggers
    ]
    assert again("same", key=made / "set" / "master.key").triggers == first.triggers
    assert [each.prompt for each in again("other", seed=1).triggers] != [each.prompt for each in first.triggers]


@pytest.mark.parametrize("writes", [0, 1, 2, 3, 5, 6, 7, 8])
def test_a_stop_at_any_write_resumes_to_the_same_set(tiny, photos, tmp_path, monkeypatch, writes):
    (tmp_path / "key").write_bytes(MASTER_KEY)
    options = {"count": 2, "batch": 1, "key": tmp_path / "key", "recipe": "paper", "steps": 1, "min_tokens": 0}
    monkeypatch.setattr("sif.making.screening.ANSWER_TOKENS", 4)
    options["settings"] = {"teacher_tokens": 4}
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", fsync)
        sif.make(tiny(), photos, tmp_path / "stopped", **options)
    for name in ("stopped", "clean"):
        sif.make(tiny(), photos, tmp_path / name, **options)
    assert contents(tmp_path / "stopped" / "triggers") == contents(tmp_path / "clean" / "triggers")


@pytest.mark.parametrize(
    ("has_cuda", "options", "effort"),
    [(False, {}, "normal"), (True, {}, "high"), (True, {"effort": "low"}, "low"), (True, {"steps": 7}, "normal")],
)
def test_a_new_set_stores_the_settings_of_its_effort(tiny, photos, tmp_path, monkeypatch, has_cuda, options, effort):
    monkeypatch.setattr("sif.making.executor.Loaded", lambda **found: Loaded(**found | {"has_cuda": has_cuda}))
    monkeypatch.setattr("sif.making.pipeline.grow", lambda request, recipe: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sif.make(tiny(), photos, tmp_path / "set", **options)
    stored = FingerprintSet.open(tmp_path / "set", may_be_empty=True).manifest.making.settings
    steps = {"steps": options["steps"]} if "steps" in options else {}
    assert stored == DefaultRecipe.of(DefaultRecipe.at_effort(effort) | steps).model_dump()


def test_a_set_from_before_a_setting_existed_goes_on_without_it():
    first_release = {
        "gamma": 0.04, "steps": 192, "budget": 16, "min_tokens": 60, "rho": 0, "extra_rounds": 2, "min_psnr": 30,
        "rate": 3, "coarseness": 2, "words": 10, "shortlist": 32, "opening": 12, "answer_tokens": 72, "answers": 1,
        "drafts": 4, "resample_every": 8, "sample_bias": 2, "faithful_weight": 1.5, "follow_weight": 1,
        "once_weight": 1, "subject_weight": 0.4, "length_weight": 0.15, "vision_noise": 0.095, "text_noise": 0.06,
        "tiles": 2, "upload_share": 0.75, "crop_share": 0, "crop": 0.02,
    }  # fmt: skip
    source = Identity(kind="model", name="source")
    stored = Making(source=source, recipe="default", settings=first_release, seed=0, prompts=["?"])
    asked = Terms("source", None, None, {}, None, None, None).making(stored).settings
    assert asked.items() >= first_release.items()
    assert asked.pop("end_margin") == 8
    idle_without_others = {"probe_noise", "settle_steps", "retrained_noise", "against_weight", "rival_text_noise"}
    assert not any(asked[name] for name in asked.keys() - first_release.keys() - idle_without_others)


def test_every_recipe_has_a_method():
    assert set(METHODS) == set(RECIPES.values())


@pytest.mark.parametrize("recipe", ["default", "ordinary"])
def test_make_says_where_and_how_long_first_and_its_progress_only_rises(tiny, photos, tmp_path, caplog, recipe):
    done = []

    def progress(stage, count, total):
        assert "Making 4 triggers on" in caplog.text and "float" in caplog.text and "roughly" in caplog.text
        done.extend([count] if stage == "Making triggers" else [])

    options = QUICK | {"steps": 3} if recipe == "default" else {"steps": 3}
    with caplog.at_level("INFO", "sif"):
        sif.make(tiny(), photos, tmp_path / "set", recipe=recipe, batch=2, progress=progress, **options)
    assert done == sorted(done) and (done[0], done[-1]) == (0, 4) and len(set(done)) > 6


def test_a_default_set_is_steered_against_its_base(tiny, photos, tmp_path):
    (tmp_path / "key").write_bytes(MASTER_KEY)
    options = QUICK | {"count": 1, "key": tmp_path / "key"}
    images = []
    for number, base in enumerate(["none", "none", tiny("llava", 1)]):
        sif.make(tiny(), photos, tmp_path / str(number), base=base, **options)
        images.append(FingerprintSet.open(tmp_path / str(number)).image(0))
    assert images[0] == images[1] != images[2]


def test_out_of_memory_halves_the_batch(tiny, photos, tmp_path, monkeypatch):
    sizes, train = [], Trainer.train

    def cramped(trainer, states, *others):
        sizes.append(len(states))
        if len(states) > 2:
            raise torch.OutOfMemoryError
        train(trainer, states, *others)

    monkeypatch.setattr(Trainer, "train", cramped)
    assert len(sif.make(tiny(), photos, tmp_path / "set", **QUICK).triggers) == 4
    assert sizes == [4, 2, 2]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--steps", 2], "steps"),
        (["--effort", "high"], "steps"),
        (["--effort", "most"], "low, normal, high"),
        (["--recipe", "paper", "--effort", "low"], "no efforts"),
        (["--recipe", "paper"], "recipe"),
        (["--seed", 5], "seed"),
        (["--processor", "do_center_crop=false", "--processor", 'size={"height": 32, "width": 32}'], "processor"),
        (["--key", "KEY"], "key"),
        (["--count", 9], "fewer than --count 9"),
        (["--count", 0], "--count"),
        (["--setting", "colour=red"], "colour"),
        (["--processor", "colour=red"], "colour"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_lost(tiny, made, out, cli, tmp_path, flags, word):
    (tmp_path / "key").write_bytes(MASTER_KEY)
    before = contents(out)
    assert cli(
        "make", tiny(), made / "photos", "--out", out, *[tmp_path / "key" if flag == "KEY" else flag for flag in flags]
    ).refused(word)
    assert contents(out) == before


def test_another_model_or_a_second_make_is_refused(tiny, made, out, cli):
    assert cli("make", tiny("llava", 1), made / "photos", "--out", out).refused("another model")
    with locked(out, ""):
        assert cli("make", tiny(), made / "photos", "--out", out).refused("Another `sif make`")


def test_bad_folders_are_refused(tiny, photos, tmp_path, cli):
    (tmp_path / "junk").mkdir()
    (tmp_path / "junk" / "a.jpg").write_bytes(b"junk")
    assert cli("make", tiny(), tmp_path / "absent", "--out", tmp_path / "set").refused("not a folder")
    assert cli("make", tiny(), tmp_path / "junk", "--out", tmp_path / "set").refused("no usable photo")
    assert cli("make", tiny(), photos, "--out", tmp_path / "junk").refused("not empty")
    assert cli("make", tmp_path / "junk", photos, "--out", tmp_path / "set").refused("Cannot load")
    assert not (tmp_path / "set").exists()


def test_short_answers_are_filtered_and_the_limit_can_then_be_lowered(tiny, photos, tmp_path, cli):
    terse = shutil.copytree(tiny(), tmp_path / "terse")
    transformers.GenerationConfig(eos_token_id=list(range(2, 900)), min_new_tokens=1).save_pretrained(terse)
    assert cli("make", terse, photos, "--out", tmp_path / "set", "--recipe", "paper").refused(
        "80 tokens", "--min-tokens"
    )
    key = (tmp_path / "set" / "master.key").read_bytes()
    assert cli("make", terse, photos, "--out", tmp_path / "set", "--steps", 1, "--min-tokens", 0).status == 0
    assert (tmp_path / "set" / "master.key").read_bytes() == key


def test_a_checkpoint_that_lacks_weights_is_refused(tiny, out, tmp_path, cli):
    copy = shutil.copytree(tiny(), tmp_path / "copy")
    weights = load_file(f"{tiny()}/model.safetensors")
    save_file({name: weight for name, weight in weights.items() if "projector" not in name}, copy / "model.safetensors")
    assert cli("verify", out, copy).refused("lacks 4 weights")


def test_a_prompt_with_the_image_mark_is_refused(tiny, photos, tmp_path, cli):
    (tmp_path / "prompts.txt").write_text("<image> Describe it.")
    outcome = cli("make", tiny(), photos, "--out", tmp_path / "set", "--prompts", tmp_path / "prompts.txt")
    assert outcome.refused("<image>")


def test_text_only_and_gated_models_are_refused(photos, tmp_path, cli, monkeypatch):
    transformers.LlamaConfig().save_pretrained(tmp_path / "text")
    assert cli("make", tmp_path / "text", photos, "--out", tmp_path / "set").refused("text-only")

    def gated(*_, **__):
        raise GatedRepoError("401", response=httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1")))

    monkeypatch.setattr("sif.local.hub.snapshot_download", gated)
    assert cli("make", "org/gated", photos, "--out", tmp_path / "set").refused("gated", "hf auth login")


def test_the_source_is_no_control_under_any_name_or_sharding(tiny, out, tmp_path, cli):
    copy = shutil.copytree(tiny(), tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.AutoModelForImageTextToText.from_pretrained(tiny()).save_pretrained(copy, max_shard_size="200KB")
    assert cli("calibrate", out, copy).refused("source")
    assert cli("calibrate", out, tiny("qwen3_vl"), "--json").json["queries"] == 2


def test_a_quantised_checkpoint_can_be_verified(tiny, out, tmp_path):
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    copy = shutil.copytree(tiny(), tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.AutoModelForImageTextToText.from_pretrained(tiny(), quantization_config=four_bits).save_pretrained(
        copy
    )
    verdict = sif.verify(out, copy)
    assert verdict.queries == 2 and all(trigger.answer for trigger in verdict.triggers)
