"""Each format against the library that writes it, and files that break theirs."""

import json
import shutil
import struct
import subprocess
import sys

import bitsandbytes as bnb
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from support.tiny import FAMILIES
from support.weights import part, random_weights, save, save_gguf, tuned
from transformers import AutoModelForImageTextToText

import sif
from sif.weights.checkpoints import open_checkpoint

SOURCE = random_weights(0)
BITSANDBYTES = [("nf4", False), ("nf4", True), ("fp4", False), ("int8", False)]


@torch.compiler.set_stance("force_eager")  # bitsandbytes would compile for a minute
def save_bitsandbytes(weights, folder, kind, nested=False):
    """Returns the weights as bitsandbytes reads them back."""
    stored = {}
    restored = dict(weights)
    for name, array in weights.items():
        stored[name] = tensor = torch.from_numpy(array)
        if array.ndim == 2 and kind == "int8":
            stored[name], maxima, _ = bnb.functional.int8_vectorwise_quant(tensor.half())
            stored[name.removesuffix("weight") + "SCB"] = maxima
            restored[name] = bnb.functional.int8_vectorwise_dequant(stored[name], maxima).numpy()
        elif array.ndim == 2:
            stored[name], state = bnb.functional.quantize_4bit(tensor, quant_type=kind, compress_statistics=nested)
            stored |= {f"{name}.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
            restored[name] = bnb.functional.dequantize_4bit(stored[name], state).numpy()
    folder.mkdir()
    save_file(stored, folder / "model.safetensors")
    return restored


def save_adapter(base, folder, seed=0, **settings):
    """Returns the adapted model. Its change is not zero, as a new adapter's is."""
    torch.manual_seed(seed)
    config = LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | settings)
    adapted = get_peft_model(AutoModelForImageTextToText.from_pretrained(base), config)
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, adapted.parameters()):
            weight += 0.02 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize(("kind", "nested"), BITSANDBYTES)
def test_rows_are_dequantised_as_bitsandbytes_does(tmp_path, kind, nested):
    weights = {"odd.weight": np.random.default_rng(0).standard_normal((512, 47), np.float32)}
    restored = save_bitsandbytes(weights, tmp_path / "model", kind, nested)["odd.weight"]
    (matrix,) = open_checkpoint(str(tmp_path / "model")).matrices
    for start, stop in [(0, 512), (3, 4), (341, 400)]:
        np.testing.assert_allclose(matrix.read_rows(start, stop), restored[start:stop], atol=1e-4)


@pytest.mark.parametrize(("kind", "nested"), BITSANDBYTES)
def test_a_source_tuned_on_a_quantised_base_convicts_no_sibling(compare, tmp_path, kind, nested):
    start = save_bitsandbytes(SOURCE, tmp_path / "quantised", kind, nested)
    source, sibling = (tuned(start, seed, size=0.002, rank=4) for seed in (1, 2))
    for suspect in (sibling, tmp_path / "quantised"):
        result = compare(source, suspect, SOURCE)
        assert result.finding == "shared base" and "QLoRA" in result.notes[0]


@pytest.mark.parametrize("change", ["4bit", "8bit", "prune", "noise"])
def test_the_copies_that_modify_saves_are_related(tiny, tmp_path, change):
    result = sif.compare(tiny(), sif.modify(tiny(), change, tmp_path / "copy"))
    assert result.finding == "related"
    assert all(each.matched == 1 and each.similarity > 0.99 for each in result.parts)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in FAMILIES),
        ("llava", {"use_dora": True}),
        ("llava", {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"up_proj": 20}}),
        ("llava", {"target_modules": ["embed_tokens", "lm_head"], "modules_to_save": ["multi_modal_projector"]}),
    ],
)
@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_is_added_as_peft_merges_it(tiny, tmp_path, family, settings):
    save_adapter(tiny(family), tmp_path / "adapter", **settings).merge_and_unload().save_pretrained(tmp_path / "merged")
    ours, theirs = (open_checkpoint(str(tmp_path / name)).matrices for name in ("adapter", "merged"))
    for matrix, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(matrix.read_rows(2, matrix.rows), expected.read_rows(2, matrix.rows), atol=1e-5)
    assert sif.compare(tmp_path / "merged", tmp_path / "adapter", base=tiny(family)).finding == "related"


@pytest.mark.parametrize("quantised", [False, True])
def test_an_adapter_brings_its_own_base(tiny, tmp_path, quantised):
    base = sif.modify(tiny(), "4bit", tmp_path / "base") if quantised else tiny()
    for seed, name in enumerate(["source", "sibling"]):
        save_adapter(tiny(), tmp_path / name, seed)
        path = tmp_path / name / "adapter_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": str(base)}))
    save_adapter(tiny(), tmp_path / "copy", seed=0).merge_and_unload().save_pretrained(tmp_path / "merged")
    expected = {base: "shared base", tmp_path / "sibling": "shared base", tmp_path / "merged": "related"}
    for suspect, finding in expected.items():
        result = sif.compare(tmp_path / "source", suspect)
        assert (result.finding, result.base) == (finding, str(base))


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0"])
def test_gguf_is_matched_whole(compare, tmp_path, kind):
    source = tuned(SOURCE, 1)
    result = compare(source, save_gguf(source, tmp_path / "gguf", kind), SOURCE)
    assert (result.finding, result.own_change) == ("related", pytest.approx(1, abs=0.05))
    assert all(each.matched == 1 and each.similarity > 0.99 for each in result.parts)


def test_gguf_without_its_projector_says_so(cli, tmp_path):
    model = save_gguf(SOURCE, tmp_path / "gguf")
    (model.parent / "mmproj.gguf").unlink()
    done = cli("compare", save(SOURCE, tmp_path / "source"), model, "--json")
    assert done.json["finding"] == "shared parts" and "no projector" in done.err


def test_comparing_imports_no_torch(tmp_path):
    models = [str(save(SOURCE, tmp_path / "source")), str(save_gguf(SOURCE, tmp_path / "gguf"))]
    program = f"import sif, sys; assert sif.compare(*{models}).finding == 'related'; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def safetensors_of(header, data=bytes(1024)):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, start, stop, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def gguf_of(tensors, fields, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, fields) + rest


ARRAY_FIELD = struct.pack("<Q", 1) + b"a" + struct.pack("<I", 9)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("pytorch_model.bin", b"a pickle", "pickles are never opened"),
        ("model.onnx", b"", "no weights in safetensors or GGUF"),
        ("model.safetensors", b"", "damaged"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "damaged"),
        ("model.safetensors", struct.pack("<Q", 10**5) + b"[" * 10**5, "damaged"),
        ("model.safetensors", safetensors_of({"a": entry([10**6, 10**6], 0, 4 * 10**12)}), "cut short"),
        ("model.safetensors", safetensors_of({"a": entry([10**6, 10**6], 0, 1024)}), "wrong size"),
        ("model.safetensors", safetensors_of({name: entry([16, 16], 0, 1024) for name in "ab"}), "overlap"),
        ("model.safetensors", safetensors_of({"a.qweight": entry([16, 16], 0, 1024, "I32")}), "dequantise it"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "gone.safetensors"}}', "gone.safetensors"),
        ("model.gguf", gguf_of(2**60, 0), "damaged"),
        ("model.gguf", gguf_of(0, 1, ARRAY_FIELD + struct.pack("<IQ", 8, 2**60)), "damaged"),
        ("model.gguf", gguf_of(0, 1, ARRAY_FIELD + struct.pack("<IQ", 9, 1)), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_compared_gets_the_remedy(cli, tmp_path, file, content, words):
    (tmp_path / "suspect").mkdir()
    (tmp_path / "suspect" / file).write_bytes(content)
    assert cli("compare", save(SOURCE, tmp_path / "source"), tmp_path / "suspect").refused(words)


def test_what_is_no_whole_model_gets_the_remedy(cli, tmp_path):
    source = save(SOURCE, tmp_path / "source")
    assert cli("compare", save(part(SOURCE, "language"), tmp_path / "text"), source).refused("has no connector")
    assert cli("compare", source, tmp_path / "nowhere").refused("is not a folder")
    assert cli("compare", source, "http://suspect.invalid/v1").refused("sif verify")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    weights = random_weights(0, width=64, layers=1)
    save(weights, folder / "source")
    save_gguf(weights, folder / "gguf")
    save_bitsandbytes(weights, folder / "4bit", "nf4", nested=True)
    return folder


@given(st.sampled_from(["gguf/mmproj.gguf", "4bit/model.safetensors"]), st.integers(0, 3000), st.binary(max_size=3))
@pytest.mark.filterwarnings("error")
def test_any_damage_to_a_header_gives_a_finding_or_one_line(stored, file, place, junk):
    whole = (stored / file).read_bytes()
    place %= 400 if "gguf" in file else 3001
    shutil.rmtree(stored / "damaged", ignore_errors=True)
    suspect = shutil.copytree((stored / file).parent, stored / "damaged")
    (suspect / (stored / file).name).write_bytes(whole[:place] + junk + whole[place + len(junk) :])
    try:
        assert sif.compare(stored / "source", suspect).finding in ("related", "shared parts")
    except sif.InputError as error:
        assert "\n" not in str(error)
