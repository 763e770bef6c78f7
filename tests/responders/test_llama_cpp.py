import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from support import gguf, llama_server
from support.llama_server import save_gguf

from sif import InputError, SifError
from sif.commands.demo import SOURCE
from sif.responders.asking import answers_to
from sif.responders.base import Query
from sif.responders.llama_cpp import find_gguf, is_gguf, served
from sif.store.sets import FingerprintSet
from sif.verification.asking import query_for

QUERY = Query(0, "Describe it.", b"image")
RELEASE = ("m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "m-Q8_0.gguf", "mmproj-m-Q8_0.gguf", "mmproj-m-f16.gguf", "imatrix.gguf")
SPLIT = ("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "mmproj-F16.gguf")


@pytest.fixture
def model(tmp_path, monkeypatch):
    llama_server.install(tmp_path / "bin", monkeypatch)
    return save_gguf(tmp_path / "model", "m.gguf", "mmproj.gguf")


def names(files):
    return [path.name for path in (*files.shards, files.projector)]


def test_a_file_or_a_quantisation_is_found_with_its_projector(tmp_path):
    save_gguf(tmp_path, *RELEASE)
    for name in (tmp_path / "m-Q4_K_M.gguf", f"{tmp_path}:q4_k_m"):
        assert is_gguf(name) and names(find_gguf(name)) == ["m-Q4_K_M.gguf", "mmproj-m-f16.gguf"]
    for name in (tmp_path, f"{tmp_path}:Q4_0"):
        with pytest.raises(InputError, match="Q4_K_M, Q4_K_S, Q8_0: choose one"):
            find_gguf(name)


def test_a_split_model_is_found_whole(tmp_path):
    save_gguf(tmp_path, *SPLIT)
    for name in (tmp_path, tmp_path / "Q8_0", tmp_path / SPLIT[1]):
        assert names(find_gguf(name)) == [Path(path).name for path in SPLIT]
    (tmp_path / SPLIT[1]).unlink()
    with pytest.raises(InputError, match="missing"):
        find_gguf(tmp_path)


def test_another_models_projector_is_never_taken(tmp_path):
    save_gguf(tmp_path, "a-Q8_0.gguf", "b-Q8_0.gguf", "mmproj-b-f16.gguf")
    with pytest.raises(InputError, match="which projector"):
        find_gguf(tmp_path / "a-Q8_0.gguf")
    save_gguf(tmp_path, "a.mmproj-Q8_0.gguf")
    assert find_gguf(tmp_path / "a-Q8_0.gguf").projector.name == "a.mmproj-Q8_0.gguf"


def test_a_checkpoint_is_no_gguf_even_with_one_beside_it(tmp_path):
    save_gguf(tmp_path, "m-Q8_0.gguf")
    assert is_gguf(tmp_path)
    (tmp_path / "model.safetensors").touch()
    assert not is_gguf(tmp_path) and is_gguf(f"{tmp_path}:Q8_0") and not is_gguf("http://127.0.0.1/m.gguf")


def test_a_repository_gives_only_the_chosen_files(tmp_path, monkeypatch):
    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in RELEASE], sha="abc")
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: listing)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, path, **__: save_gguf(tmp_path, path) / path)
    assert is_gguf("org/release")
    for name in ("org/release:Q8_0", "org/release/m-Q8_0.gguf", "org/release@v1:Q8_0"):
        assert find_gguf(name).revision == "abc"
        assert sorted(path.name for path in tmp_path.iterdir()) == ["m-Q8_0.gguf", "mmproj-m-f16.gguf"]


def test_offline_the_cache_decides(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    cached = tmp_path / "models--org--release"
    save_gguf(cached / "snapshots" / ("a" * 40), "m-Q8_0.gguf", "mmproj-f16.gguf")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("a" * 40)
    assert is_gguf("org/release") and not is_gguf("org/ordinary")
    assert names(find_gguf("org/release")) == ["m-Q8_0.gguf", "mmproj-f16.gguf"]


def test_a_model_is_served_behind_a_key_and_known_by_content(model, tmp_path):
    with served(model) as (who, responder):
        assert answers_to(responder, [QUERY]) == ["An answer."]
        assert httpx.post(responder.url, json={}, trust_env=False).status_code == 401
    assert responder.url.host == "127.0.0.1" and who.kind == "model"
    with pytest.raises(httpx.ConnectError):
        httpx.get(responder.url, trust_env=False)
    assert find_gguf(shutil.copytree(model, tmp_path / "moved")).digest() == who.weights
    assert find_gguf(save_gguf(model, "mmproj.gguf", text="changed")).digest() != who.weights


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda model: (model / "mmproj.gguf").unlink(), "no projector"),
        (lambda model: (model / "m.gguf").write_text("version https"), "git lfs pull"),
        (lambda model: save_gguf(model, "m.gguf", text="broken"), "unknown architecture"),
        (lambda model: save_gguf(model, "m.gguf", text="crash"), "stopped.*out of memory"),
        (lambda _: os.environ.update(PATH=""), "install llama.cpp"),
    ],
)
def test_a_failure_names_its_cause(model, spoil, words):
    spoil(model)
    with pytest.raises(SifError, match=words), served(model) as (_, responder):
        answers_to(responder, [QUERY])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_server_ends_with_the_process_that_started_it(model, stop):
    script = (
        "import signal, sys; from sif.responders.llama_cpp import served\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a shell's background job ignores it
        "with served(sys.argv[1]): print('torch' in sys.modules, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        assert owner.stdout.readline() == b"False\n"
        _tether, server = psutil.Process(owner.pid).children(recursive=True)
        owner.send_signal(stop)
        server.wait(30)


@pytest.mark.real
@pytest.mark.skipif(
    not (shutil.which("llama-server") and shutil.which(gguf.CONVERTER)),
    reason=f"needs llama-server and {gguf.CONVERTER} on the path: see .ci/install-llama-cpp",
)
def test_a_real_conversion_hits_through_llama_cpp(example_set, tmp_path):
    fingerprints = FingerprintSet.open(example_set)
    with served(gguf.convert(SOURCE, tmp_path)) as (_, responder):
        texts = answers_to(responder, [query_for(fingerprints, index) for index in range(2)])
    assert [score.hit for score in fingerprints.detector().score(texts)] == [True, True]
