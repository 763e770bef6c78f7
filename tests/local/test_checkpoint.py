"""Checkpoints as people publish them, and as trainers and broken downloads leave them."""

import hashlib
import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.fakes import picture
from support.tiny import edit_json, save_adapter

import sif
from sif.errors import InputError, SifError
from sif.local.checkpoint import identify, load_checkpoint
from sif.local.vlm import VLM


def logits(vlm):
    return vlm.logits(vlm.encode(["What is it?"], [picture(0)]), vlm.pad([[200, 310, 420]])[0])


def answer(folder):
    vlm = VLM.load(str(folder))
    return vlm.generate(vlm.encode(["What is it?"], [picture(0)]), 12)[0]


def test_the_digest_is_that_of_the_sorted_digests_of_the_tensors(tmp_path):
    save_file({"b": torch.ones(2), "a": torch.zeros(1), "tied": torch.ones(2)}, tmp_path / "model.safetensors")
    each = sorted(hashlib.sha256(data).hexdigest() for data in (b"\0\0\x80\x3f" * 2, b"\0" * 4))
    assert identify(str(tmp_path)) == (None, hashlib.sha256("".join(each).encode()).hexdigest())


@pytest.mark.parametrize("settings", [{}, {"use_dora": True, "modules_to_save": ["multi_modal_projector"]}])
def test_an_adapter_answers_as_peft_does_on_its_base(tiny, tmp_path, settings):
    adapted = save_adapter(tiny(), tmp_path, **settings)
    vlm = VLM.load(str(tmp_path))
    expected = logits(VLM(adapted.get_base_model(), vlm.processor))
    torch.testing.assert_close(logits(vlm), expected, atol=1e-3, rtol=1e-3)
    assert (expected - logits(VLM.load(tiny()))).abs().max() > 0.1
    assert not any("lora" in name for name in vlm.model.state_dict())


def test_an_adapter_with_the_layer_names_of_transformers_4_loads(tiny, tmp_path):
    save_adapter(tiny(), tmp_path)
    expected = logits(VLM.load(str(tmp_path)))
    weights = load_file(tmp_path / "adapter_model.safetensors")
    old = {
        name.replace("model.model.language_model", "model.language_model.model").replace(
            "model.model.vision_tower", "model.vision_tower.vision_model"
        ): weight.clone()
        for name, weight in weights.items()
    }
    assert not old.keys() & weights.keys()
    save_file(old, tmp_path / "adapter_model.safetensors")
    torch.testing.assert_close(logits(VLM.load(str(tmp_path))), expected)


def test_an_adapters_identity_covers_its_base(tiny, tmp_path):
    save_adapter(tiny(), tmp_path)
    first = identify(str(tmp_path))
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path=tiny("llava", 1))
    assert len({first, identify(str(tmp_path)), identify(tiny()), identify(tiny("llava", 1))}) == 4


def test_an_adapter_works_on_a_quantised_base_and_can_be_quantised(tiny, tmp_path):
    save_adapter(tiny(), tmp_path / "adapter")
    base = sif.modify(tiny(), "8bit", tmp_path / "base")
    merged = sif.modify(tmp_path / "adapter", "8bit", tmp_path / "merged")
    adapted = logits(VLM.load(str(tmp_path / "adapter")))
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=str(base))
    errors = [(logits(VLM.load(str(name))) - adapted).norm() for name in (base, merged, tmp_path / "adapter")]
    assert max(errors[1:]) < 0.3 * errors[0]


def test_an_adapter_that_cannot_be_placed_is_refused(tiny, tmp_path):
    save_adapter(tiny(), tmp_path)
    weights = load_file(tmp_path / "adapter_model.safetensors")
    renamed = {name.replace("layers", "blocks"): weight.clone() for name, weight in weights.items()}
    save_file(renamed, tmp_path / "adapter_model.safetensors")
    with pytest.raises(InputError, match=r"does not fit its base.*merge it"):
        load_checkpoint(str(tmp_path))
    for base, words in [("/trainer/base", "base is missing"), (None, "names no base"), (str(tmp_path), "another")]:
        edit_json(tmp_path / "adapter_config.json", base_model_name_or_path=base)
        with pytest.raises(InputError, match=f"{words}.*base_model_name_or_path"):
            load_checkpoint(str(tmp_path))


@pytest.mark.parametrize(
    ("quantisation", "package", "remedy"),
    [
        ({"quant_method": "awq", "bits": 4}, "gptqmodel", "pip install gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "gptqmodel", "pip install gptqmodel optimum"),
        ({"quant_method": "compressed-tensors"}, "compressed_tensors", "pip install compressed-tensors"),
        ({"quant_method": "unheard-of"}, "unheard_of", "server's URL"),
    ],
)
def test_a_quantised_checkpoint_names_the_package_that_it_needs(copy, quantisation, package, remedy):
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    edit_json((folder := copy()) / "config.json", quantization_config=quantisation)
    with pytest.raises(InputError, match=remedy):
        load_checkpoint(str(folder))


def test_an_fp8_checkpoint_answers_like_its_source(copy, tiny):
    folder = copy("qwen3_vl")
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    for name in [name for name in weights if "language_model" in name and name.endswith("_proj.weight")]:
        blocks = weights[name].unflatten(1, (-1, 8)).unflatten(0, (-1, 8))
        scale = blocks.abs().amax((1, 3), keepdim=True) / 448
        weights[name] = (blocks / scale).reshape(weights[name].shape).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = scale[:, 0, :, 0].contiguous()
    save_file(weights, folder / "model.safetensors")
    fp8 = {"quant_method": "fp8", "weight_block_size": [8, 8], "modules_to_not_convert": ["lm_head", "model.visual"]}
    edit_json(folder / "config.json", quantization_config=fp8)
    if torch.cuda.is_available():
        pytest.skip("a GPU's FP8 kernels need blocks of 128")
    source = logits(VLM.load(tiny("qwen3_vl")))
    assert 0 < (logits(VLM.load(str(folder))) - source).norm() < 0.2 * source.norm()


def pickled(folder, cut):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(cut((folder / "pytorch_model.bin").read_bytes()))


def other_vocabulary(folder):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config=text | {"vocab_size": text["vocab_size"] + 8})


def lost_shard(folder):
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def own_code(folder):
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: pickled(folder, lambda _: b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda folder: pickled(folder, lambda whole: whole[:100_000]), "download or save it again"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b""), "download or save it again"),
        (other_vocabulary, "config.json that was saved with these weights"),
        (lost_shard, "lacks two.safetensors"),
        (own_code, "its own code"),
        (lambda folder: edit_json(folder / "config.json", model_type="next_year"), "upgrade"),
        (lambda folder: (folder / "processor_config.json").unlink(), "copy the processor's"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer's files"),
    ],
)
def test_a_damaged_checkpoint_gives_one_line_with_the_remedy(copy, damage, words):
    damage(folder := copy())
    with pytest.raises(InputError, match=words) as refusal:
        VLM.load(str(folder))
    assert "\n" not in str(refusal.value)


def test_no_memory_to_load_is_one_line(tiny, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(transformers.AutoModelForImageTextToText, "from_pretrained", full)
    with pytest.raises(SifError, match="Out of memory while loading") as stop:
        load_checkpoint(tiny())
    assert not isinstance(stop.value, InputError)


@pytest.mark.parametrize(
    "settings",
    [
        {"return_dict_in_generate": True, "output_scores": True},
        {"do_sample": True, "num_return_sequences": 2, "num_beams": 2},
        {"use_cache": False, "stop_strings": ["###"], "max_length": 4},
        {"temperature": 0.2, "_from_model_config": False},
    ],
)
def test_a_trainers_generation_settings_change_no_answer_and_are_saved_again(copy, tiny, tmp_path, settings):
    edit_json((folder := copy()) / "generation_config.json", **settings)
    assert answer(folder) == answer(tiny())
    changed = sif.modify(folder, "noise", tmp_path / "changed")
    assert settings.items() <= json.loads((changed / "generation_config.json").read_text()).items()


@pytest.mark.parametrize("known_to", ["tokenizer", "template"])
def test_an_answer_ends_at_an_end_token_that_the_generation_settings_lack(copy, known_to):
    folder = copy()
    vlm = VLM.load(str(folder))
    whole = answer(folder)
    end = vlm.tokenizer.id_to_token(whole[4])
    vlm.processor.tokenizer.add_special_tokens({"eos_token": end} if known_to == "tokenizer" else {"sep_token": end})
    if known_to == "template":
        turn_end = "{% if message['role'] == 'assistant' %}" + end + "{% endif %}"
        vlm.processor.chat_template = vlm.processor.chat_template.replace("{% endfor %}\n", "{% endfor %}" + turn_end)
    vlm.processor.save_pretrained(folder)
    assert answer(folder) == whole[: whole.index(whole[4])]


def test_a_template_that_was_saved_with_the_tokenizer_is_used(copy, tiny):
    folder = copy()
    edit_json(folder / "tokenizer_config.json", chat_template=(folder / "chat_template.jinja").read_text())
    (folder / "chat_template.jinja").unlink()
    assert answer(folder) == answer(tiny())


def test_an_adapter_with_a_whole_processor_uses_its_own(tiny, tmp_path):
    save_adapter(tiny(), tmp_path)
    shutil.copytree(tiny(), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.*", "config.json"))
    template = tmp_path / "chat_template.jinja"
    template.write_text("Tuned. " + template.read_text())
    assert VLM.load(str(tmp_path)).chat.prompt("Hi", image=True).startswith("Tuned. ")


def test_what_a_library_prints_while_loading_stays_off_standard_output(tiny, monkeypatch, capsys):
    load = transformers.AutoModelForImageTextToText.from_pretrained

    def talkative(*args, **kwargs):
        print("a banner")
        return load(*args, **kwargs)

    monkeypatch.setattr(transformers.AutoModelForImageTextToText, "from_pretrained", talkative)
    load_checkpoint(tiny())
    printed = capsys.readouterr()
    assert printed.out == "" and "a banner" in printed.err


def test_mistral_common_does_not_take_the_tokenizers_place(copy, tiny):
    package = pytest.importorskip("mistral_common")
    folder = copy("mistral3")
    shutil.copy(next(Path(package.__file__).parent.glob("data/tekken*.json")), folder / "tekken.json")
    assert type(transformers.AutoTokenizer.from_pretrained(folder)).__name__ == "MistralCommonBackend"
    assert answer(folder) == answer(tiny("mistral3"))


def test_a_folder_with_a_model_and_an_adapter_is_pointed_out(copy, tiny, tmp_path, caplog):
    save_adapter(tiny(), folder := copy())
    assert answer(folder) != answer(tiny()) and "If it is merged already" in caplog.text
    with pytest.raises(InputError, match="both a model and an adapter"):
        sif.modify(folder, "prune", tmp_path / "pruned")


def test_weights_under_a_name_that_the_config_gives_load(copy, tiny):
    folder = copy()
    (folder / "model.safetensors").rename(folder / "own.safetensors")
    edit_json(folder / "config.json", transformers_weights="own.safetensors")
    assert answer(folder) == answer(tiny())
