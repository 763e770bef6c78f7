"""The many ways in which a model fails to load, each as one line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from huggingface_hub.errors import GatedRepoError
from transformers.quantizers import AutoHfQuantizer

from sif.errors import InputError, SifError, first_line
from sif.files import is_disk_full
from sif.local.batches import is_out_of_memory
from sif.local.hub import ModelFiles

LFS_POINTER = b"version https://git-lfs"
# transformers names them too, but one at a time, and only after the download.
QUANTISER_PACKAGES = {
    "awq": ["gptqmodel"],
    "gptq": ["gptqmodel", "optimum"],
    "compressed-tensors": ["compressed-tensors"],
}
SERVE_IT = "serve it, and give sif the server's URL"


@contextmanager
def loading(name: str, remedy: str = "name a hub id or a model's folder") -> Iterator[None]:
    """For a block in which other libraries read a model's files. What they raise for a bad file has no one class."""
    try:
        with redirect_stdout(sys.stderr):  # some print as they load, and standard output is for results
            yield
    except SifError:
        raise
    except Exception as error:
        if is_disk_full(error):
            raise
        raise _explained(error, name, remedy) from error


def check_weight_files(files: ModelFiles) -> None:
    """Refuse the folders that an unfinished clone or download leaves."""
    paths = [path for path in (*files.weights, files.adapter_weights) if path]
    if not paths:
        raise no_weights(files.name)
    for path in paths:
        if not path.exists():
            raise InputError(f"{files.name} lacks {path.name}: finish its download.")
        if _is_lfs_pointer(path):
            raise InputError(f"{path} is a Git LFS pointer, not weights: run `git lfs pull` in its folder.")


def check_quantisation(name: str, config: Any) -> None:
    """Refuse what no installed package can read. transformers takes the weights of an unknown method for plain ones."""
    quantisation = getattr(config, "quantization_config", None)
    if not quantisation:
        return
    method = quantisation.get("quant_method")
    with loading(name):
        if not AutoHfQuantizer.supports_quant_method(quantisation):
            raise InputError(f"{name} is quantised by {method}, which transformers cannot load: {SERVE_IT}.")
    packages = QUANTISER_PACKAGES.get(method, [])
    if not all(find_spec(package.replace("-", "_")) for package in packages):
        raise InputError(f"{name} is quantised by {method}: run `pip install {' '.join(packages)}` to load it.")


def no_weights(name: str) -> InputError:
    """For a folder or a repository without a model in the format of transformers."""
    return InputError(
        f"Cannot load {name} (it lacks config.json, or safetensors or .bin weights): name the "
        "model's own folder or, for a GGUF, the checkpoint that it was converted from."
    )


def _explained(error: Exception, name: str, remedy: str) -> SifError:
    cause = first_line(error)
    if is_out_of_memory(error):
        return SifError(f"Out of memory while loading {name}: free the GPU, add another, or set SIF_DEVICE=cpu.")
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return InputError(f"{name} is gated: accept its terms on its hub page, then run `hf auth login`.")
    if "trust_remote_code" in str(error):
        return InputError(f"{name} needs its own code, which sif never runs: name its -hf version, or {SERVE_IT}.")
    if "does not recognize this architecture" in str(error):
        return InputError(f"transformers does not know the architecture of {name}: upgrade it, or {SERVE_IT}.")
    if isinstance(error, ImportError):
        return InputError(f"{name} needs another package ({cause}): install it.")
    return InputError(f"Cannot load {name} ({cause}): {remedy}.")


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(LFS_POINTER)) == LFS_POINTER
