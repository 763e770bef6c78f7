"""The one real path: the base install, from a wheel and without torch, against `transformers serve`."""

import json
import shutil
import socket
import subprocess
import sys
import time
import venv
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from transformers import AutoModelForImageTextToText, AutoProcessor

from sif.commands.demo import CONTROL, SOURCE

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def base_sif(tmp_path_factory):
    """Runs `sif` from a base install, outside the checkout."""
    folder = tmp_path_factory.mktemp("base")
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, Path(__file__).parent.parent], check=True)
    subprocess.run([*pip, "--python", folder / "bin" / "python", "install", *folder.glob("*.whl")], check=True)
    assert not list(folder.glob("lib/*/site-packages/torch*"))
    return lambda *arguments: subprocess.run(
        [folder / "bin" / "sif", *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )


@contextmanager
def served(name, folder):
    """The model at one tile, on loopback."""
    AutoModelForImageTextToText.from_pretrained(name).save_pretrained(folder)
    AutoProcessor.from_pretrained(name, do_image_splitting=False, size={"longest_edge": 512}).save_pretrained(folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        folder,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                try:
                    httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                    break
                except httpx.TransportError:
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            shutil.rmtree(folder)


@pytest.mark.parametrize(("name", "expected"), [(SOURCE, "derived"), (CONTROL, "no evidence")])
def test_a_real_server_gets_its_verdict(base_sif, example_set, tmp_path, name, expected):
    copy, run = shutil.copytree(example_set, tmp_path / "set"), tmp_path / "run"
    with served(name, tmp_path / "model") as url:
        done = base_sif("verify", copy, url, "--model", tmp_path / "model", "--concurrency", 1, "--out", run, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["verdict"] == expected
    assert json.loads(base_sif("audit", run, "--json").stdout)["verdict"] == expected
    assert base_sif("report", run, "--out", tmp_path / "report.html").returncode == 0


def test_commands_that_need_torch_name_their_extra(base_sif, example_set):
    for arguments in (
        ["demo"],
        ["make", "a", "b", "--out", "c"],
        ["verify", example_set, SOURCE],
        ["stress", example_set],
    ):
        done = base_sif(*arguments)
        assert done.returncode == 2 and "sif-vlm[local]" in done.stderr.splitlines()[-1]
