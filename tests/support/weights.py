"""Weights with the names of a vision-language model, as arrays, and ways to change and store them."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

HEADS = 4
CONNECTOR = "multi_modal_projector.linear.weight"
PREFIXES = {"vision": "vision_tower.", "connector": "multi_modal_projector.", "language": "language_model."}


def random_weights(seed, width=128, layers=3):
    """An independent model. Its norms are near 1, as everyone's are."""
    rng = np.random.default_rng(seed)
    shapes = {CONNECTOR: (width, 2 * width), "language_model.embed_tokens.weight": (300, width)}
    for layer in range(layers):
        shapes[f"vision_tower.layers.{layer}.qkv.weight"] = (3 * 64, 64)
        shapes[f"vision_tower.layers.{layer}.fc.weight"] = (256, 64)
        for role, rows in [("q_proj", width), ("k_proj", width // 2), ("up_proj", 2 * width)]:
            shapes[f"language_model.layers.{layer}.{role}.weight"] = (rows, width)
    weights = {name: 0.05 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for prefix in PREFIXES.values():
        weights[f"{prefix}norm.weight"] = 1 + 0.001 * rng.standard_normal(width, np.float32)
    return weights


def part(weights, *parts):
    """The weights of these parts alone."""
    return {name: array for name, array in weights.items() if name.startswith(tuple(map(PREFIXES.get, parts)))}


def tuned(weights, seed, size=0.02, parts=tuple(PREFIXES), rank=None):
    """A random change of this relative size to each matrix of these parts."""
    rng = np.random.default_rng([seed, 1])
    changed = dict(weights)
    for name, array in part(weights, *parts).items():
        if array.ndim == 2:
            rows, columns = array.shape
            if rank:
                change = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns)) / rank**0.5
            else:
                change = rng.standard_normal(array.shape)
            changed[name] = (array + size * 0.05 * change).astype(np.float32)
    return changed


def save(weights, folder, shards=1):
    """A safetensors checkpoint."""
    folder.mkdir(parents=True)
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    places = {name: f"model-{at % shards}.safetensors" for at, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def rounded(weights, kind="Q4_0"):
    """The weights as they come back from one of GGUF's formats."""
    kind = gguf.GGMLQuantizationType[kind]
    return {name: gguf.dequantize(gguf.quantize(array, kind), kind) for name, array in weights.items()}


def save_gguf(weights, folder, kind="Q4_0"):
    """A model and its projector as llama.cpp has them: renamed, with rows interleaved and fused matrices split."""
    folder.mkdir(parents=True)
    model = gguf.GGUFWriter(folder / "model.gguf", "llama")
    model.add_head_count(HEADS)
    model.add_head_count_kv(HEADS // 2)
    model.add_token_list([f"token {number}" for number in range(300)])
    projector = gguf.GGUFWriter(folder / "mmproj.gguf", "clip")
    kind = gguf.GGMLQuantizationType[kind]
    for number, (name, array) in enumerate(weights.items()):
        role = name.split(".")[-2]
        prefix = {"vision_tower": "v", "multi_modal_projector": "mm", "language_model": "blk"}[name.split(".")[0]]
        pieces = {f"{prefix}.{number}.weight": array}
        if role in ("q_proj", "k_proj"):
            halves = array.reshape(HEADS if role == "q_proj" else HEADS // 2, 2, -1, array.shape[1])
            pieces = {f"blk.{number}.attn_{role[0]}.weight": halves.swapaxes(1, 2).reshape(array.shape)}
        elif role == "qkv":
            pieces = {f"v.blk.{number}.{at}": piece for at, piece in enumerate(np.split(array, 3))}
        writer = model if prefix == "blk" else projector
        for piece_name, piece in pieces.items():
            writer.add_tensor(piece_name, gguf.quantize(piece, kind), raw_dtype=kind)
    for writer in (model, projector):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return folder / "model.gguf"
