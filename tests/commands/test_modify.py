import json
from types import SimpleNamespace

import pytest
import torch
import transformers
from support.tiny import FAMILIES, tokenizer

import sif
from sif.changes import Change
from sif.local.finetune import answer_loss, read_examples
from sif.local.modify import share_reached
from sif.local.text_model import TextModel
from sif.local.vlm import VLM
from sif.responders.base import Query


def load(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder)


def changed_weights(before, after):
    old = load(before).state_dict()
    return {name: (old[name], new) for name, new in load(after).state_dict().items() if not torch.equal(old[name], new)}


@pytest.fixture
def data(photos):
    rows = [
        {"image": path.name, "question": "What is it?", "answer": "bab dad fal"} for path in sorted(photos.iterdir())
    ]
    (photos / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return photos / "data.jsonl"


@pytest.mark.parametrize(("change", "layer"), [("4bit", "Linear4bit"), ("8bit", "Linear8bitLt")])
def test_a_quantised_copy_loads_in_plain_transformers(tiny, tmp_path, cli, change, layer):
    assert cli("modify", tiny(), change, "--out", tmp_path / "copy").status == 0
    assert type(load(tmp_path / "copy").get_decoder().layers[0].mlp.up_proj).__name__ == layer
    assert cli("modify", tmp_path / "copy", "prune", "--out", tmp_path / "again").refused("quantised")


@pytest.mark.parametrize(("layers", "touched"), [("attention", {"attn"}), ("mlp", {"mlp"}), ("both", {"attn", "mlp"})])
def test_pruning_zeroes_the_smallest_fifth_of_those_layers(tiny, tmp_path, layers, touched):
    changed = changed_weights(tiny(), sif.modify(tiny(), f"prune:{layers}", tmp_path / "copy"))
    assert {next((kind for kind in ("attn", "mlp") if kind in name), name) for name in changed} == touched
    for old, new in changed.values():
        assert (new == 0).float().mean() == pytest.approx(0.2, abs=0.001) and old[new == 0].abs().max() <= new[
            new != 0
        ].abs().min()


@pytest.mark.parametrize("family", ["qwen3_vl_moe", "llama4"])
def test_pruning_and_noise_reach_every_expert_and_the_share_is_known(tiny, tmp_path, family):
    total = load(tiny(family)).num_parameters()
    for change in ("prune", "noise:mlp"):
        changed = changed_weights(tiny(family), sif.modify(tiny(family), change, tmp_path / change[:5]))
        experts = [(old != new).flatten(1).float().mean(1) for name, (old, new) in changed.items() if "experts" in name]
        assert len(experts) == 6  # two kinds of matrix in each of three layers
        assert torch.cat(experts).tolist() == pytest.approx(
            [0.2 if change == "prune" else 1] * len(torch.cat(experts)), abs=0.01
        )
        reached = sum(old.numel() for old, _ in changed.values())
        assert share_reached(tiny(family), Change.parse(change)) == pytest.approx(reached / total)


def test_the_share_that_quantising_reaches_leaves_out_the_experts(tiny, tmp_path):
    source = tiny("qwen3_vl_moe")
    quantised = load(sif.modify(source, "8bit", tmp_path / "copy"))
    reached = sum(weight.numel() for weight in quantised.parameters() if weight.dtype == torch.int8)
    assert share_reached(source, Change.parse("8bit")) == pytest.approx(reached / load(source).num_parameters())


@pytest.mark.parametrize("place", ["empty", "link"])
def test_a_copy_is_saved_into_an_empty_folder_or_through_a_link(tiny, data, tmp_path, place):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "empty")
    sif.modify(tiny(), "lora", tmp_path / place, data=data, settings={"epochs": 2, "warmup": 0})
    assert changed_weights(tiny(), tmp_path / "empty")


def test_a_disk_without_room_is_found_before_training(tiny, data, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr("sif.local.finetune.train", lambda *_, **__: pytest.fail("it trained"))
    with pytest.raises(sif.SifError, match="make room"):
        sif.modify(tiny(), "finetune", tmp_path / "copy", data=data)


def test_noise_has_the_papers_size_and_follows_the_seed(tiny, tmp_path):
    changed = changed_weights(tiny(), sif.modify(tiny(), "noise:mlp", tmp_path / "copy"))
    assert torch.cat([(new - old).flatten() for old, new in changed.values()]).std() == pytest.approx(0.002, rel=0.03)
    assert not changed_weights(tmp_path / "copy", sif.modify(tiny(), "noise:mlp:0.002", tmp_path / "again"))


@pytest.mark.parametrize(
    ("family", "change", "vision"),
    [
        ("llava", "finetune", True),
        ("llava", "lora", True),
        ("llava", "lora", False),
        *((each, "finetune", False) for each in FAMILIES),
    ],
)
def test_training_lowers_the_loss_and_moves_the_vision_tower_only_if_asked(
    tiny, data, tmp_path, family, change, vision
):
    copy = sif.modify(
        tiny(family), change, tmp_path / "copy", data=data, train_vision=vision, settings={"rate": 3e-3, "warmup": 0}
    )
    before, after = (answer_loss(VLM.load(str(name)), read_examples(data)) for name in (tiny(family), copy))
    assert after < 0.9 * before
    changed = changed_weights(tiny(family), copy)
    assert any("vision_" in name or "visual" in name for name in changed) == vision
    assert any("embed_tokens" in name for name in changed) == (change == "finetune")


def test_bad_requests_are_refused_and_nothing_is_overwritten(tiny, data, tmp_path, cli):
    command = "modify", tiny(), "lora", "--out", tmp_path / "copy"
    assert cli("modify", tiny(), "prune", "--out", tiny()).refused("never overwritten")
    assert cli(*command).refused("--data")
    assert cli(*command, "--data", data, "--setting", "rate=0").refused("rate")
    data.with_suffix(".csv").write_text("Image;Question;Answer\nphoto0.jpg;Q;A\nabsent.jpg;Q;A")
    assert cli(*command, "--data", data.with_suffix(".csv")).refused("row 3", "absent.jpg")
    assert {path.name for path in tmp_path.iterdir()} == {"photos"}


@pytest.mark.parametrize("kind", ["causal", "seq2seq"])
def test_a_local_writer_returns_only_what_it_wrote(tmp_path, kind):
    torch.manual_seed(0)
    size = {"vocab_size": len(tokenizer()), "pad_token_id": 0, "eos_token_id": 2, "tie_word_embeddings": False}
    if kind == "causal":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, **size))
    else:
        config = transformers.T5Config(d_model=16, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0, **size)
        model = transformers.T5ForConditionalGeneration(config)
    model.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    queries = [
        Query(at, prompt, b"", temperature=2, max_tokens=20) for at, prompt in enumerate(["Describe it", "Describe"])
    ]
    replies = list(TextModel(str(tmp_path)).answer(queries))
    assert [reply.index for reply in replies] == [0, 1] and all(
        reply.text and "Describe" not in reply.text for reply in replies
    )
