"""The choice of device and precision, on pretended GPUs."""

import logging
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from sif.errors import InputError, SifError
from sif.local import devices
from sif.local.devices import Placement, best_device, place
from sif.local.vlm import VLM

GPU = torch.device("cuda")
SEVEN_B = SimpleNamespace(hidden_size=4096, num_hidden_layers=32), 7 * 10**9


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count, gigabytes, bfloat16=True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(devices, "free_memory", lambda _: gigabytes * 10**9)
        monkeypatch.setattr(devices, "_has_bfloat16", lambda _: bfloat16)

    monkeypatch.delenv("SIF_DEVICE", raising=False)
    monkeypatch.delenv("SIF_PRECISION", raising=False)
    return pretend


@pytest.mark.parametrize(
    ("count", "gigabytes", "where"),
    [(2, 40, GPU), (2, 20, "balanced"), (2, 12, "balanced"), (1, 20, GPU)],
    ids=["all fits", "only the weights fit", "nothing fits", "no other GPU"],
)
def test_a_model_is_sharded_if_its_weights_and_activations_crowd_one_gpu(gpus, count, gigabytes, where):
    gpus(count, gigabytes)
    assert place(*SEVEN_B) == Placement(torch.bfloat16, where)


@pytest.mark.parametrize(("gigabytes", "dtype"), [(80, torch.float32), (32, torch.bfloat16)])
def test_an_old_gpu_never_gets_float16_unasked(gpus, gigabytes, dtype):
    gpus(1, gigabytes, bfloat16=False)
    assert place(*SEVEN_B).dtype == dtype


def test_the_device_and_the_precision_can_be_chosen(gpus, monkeypatch):
    gpus(2, 12)
    monkeypatch.setenv("SIF_DEVICE", "cuda:1")
    monkeypatch.setenv("SIF_PRECISION", "float16")
    assert place(*SEVEN_B) == Placement(torch.float16, torch.device("cuda:1"))
    monkeypatch.setenv("SIF_PRECISION", "half")
    with pytest.raises(InputError, match="SIF_PRECISION is half: choose from bfloat16"):
        place(*SEVEN_B)
    gpus(0, 12)
    monkeypatch.setenv("SIF_DEVICE", "cuda")
    with pytest.raises(InputError, match=r"CUDA.*choose from cpu"):
        best_device()


def test_both_are_shown_and_an_unused_gpu_is_warned_of(gpus, tiny, monkeypatch, caplog):
    gpus(0, 12)
    monkeypatch.setattr(devices.shutil, "which", lambda program: program)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    caplog.set_level(logging.INFO, "sif")
    VLM.load(tiny())
    assert "runs on cpu in float32" in caplog.text and "built without CUDA" in caplog.text
    caplog.clear()
    monkeypatch.setenv("SIF_DEVICE", "cpu")
    monkeypatch.setenv("SIF_PRECISION", "bfloat16")
    assert VLM.load(tiny()).describe() == "cpu in bfloat16" and "CUDA" not in caplog.text


def test_a_model_that_overflows_in_float16_is_refused(copy, tiny, monkeypatch):
    path = copy() / "model.safetensors"
    save_file({name: weight * (1e3 if "mlp" in name else 1) for name, weight in load_file(path).items()}, path)
    monkeypatch.setenv("SIF_PRECISION", "float16")
    assert VLM.load(tiny()).model.dtype == torch.float16
    with pytest.raises(InputError, match="overflows in float16"):
        VLM.load(str(path.parent))


def test_a_model_larger_than_main_memory_is_refused_before_it_is_read(gpus, tiny):
    gpus(0, 1e-5)
    with pytest.raises(SifError, match="GB of memory"):
        VLM.load(tiny())
