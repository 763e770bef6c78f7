"""`make` on a real local Ray, with two CPU workers."""

import ipaddress
import os
import pickle
import subprocess
import sys
from contextlib import suppress

import psutil
from support.fakes import MASTER_KEY, save_photos

import sif
from sif.making.ray_executor import LOCAL_RAY, RayExecutor
from sif.store.sets import FingerprintSet

OPTIONS = {"steps": 2, "min_tokens": 0, "batch": 1, "settings": {"answer_tokens": 8, "extra_rounds": 0}}
HEAD = """
import ray, sys
print(ray.init("local", num_cpus=1, include_dashboard=False).address_info["gcs_address"], flush=True)
sys.stdin.read()
print(ray.nodes()[0]["Alive"])
"""


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_a_killed_worker_loses_and_doubles_no_trigger(tiny, tmp_path, monkeypatch, caplog):
    photos, key = save_photos(tmp_path / "photos", 6), tmp_path / "key"
    key.write_bytes(MASTER_KEY)
    sent, sockets, killed, send = [], [], [], RayExecutor._send

    def send_and_kill_once(executor, worker, job, number, items):
        pid = executor.ray.get(worker.__ray_call__.remote(lambda _: os.getpid()))
        sent.append(pickle.dumps((job, items)))
        send(executor, worker, job, number, items)
        if getattr(items[0], "index", None) == 2 and not killed:
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    sockets.extend(process.net_connections())
            killed.append(psutil.Process(pid).kill())

    monkeypatch.setattr(RayExecutor, "_send", send_and_kill_once)
    sif.make(tiny(), photos, tmp_path / "spread", key=key, workers=2, base=tiny("llava", 1), **OPTIONS)
    sif.make(tiny(), photos, tmp_path / "alone", key=key, base=tiny("llava", 1), **OPTIONS)

    spread, alone = (FingerprintSet.open(tmp_path / name) for name in ("spread", "alone"))
    assert killed and "worker was lost" in caplog.text and len(spread.triggers) == 6
    assert [(each.photo, each.prompt) for each in spread.triggers] == [
        (each.photo, each.prompt) for each in alone.triggers
    ]
    assert spread.image(0) == alone.image(0)  # so the workers steer against the base too
    keys = [spread.key(each.index, each.photo_digest) for each in spread.triggers]
    assert max(sum(key in message for key in keys) for message in sent) == 1
    assert not any(MASTER_KEY in message or str(tmp_path).encode() in message for message in sent)
    listening = [each.laddr.ip for each in sockets if each.status == "LISTEN"]
    assert listening and all(map(is_loopback, listening))


def test_an_existing_cluster_is_joined_and_left_running(tiny, photos, tmp_path, monkeypatch):
    for name, value in LOCAL_RAY.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    with subprocess.Popen([sys.executable, "-c", HEAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as head:
        address = head.stdout.readline().decode().strip()
        assert is_loopback(address.rpartition(":")[0])
        monkeypatch.setattr("sif.making.executor.LocalExecutor.map", None)  # this process makes nothing itself
        assert len(sif.make(tiny(), photos, tmp_path / "set", count=2, ray=address, **OPTIONS).triggers) == 2
        assert head.communicate()[0].split()[-1] == b"True"


def test_bad_hiring_is_refused(tiny, photos, tmp_path, cli):
    command = "make", tiny(), photos, "--out", tmp_path / "set"
    assert cli(*command, "--workers", 0).refused("--workers")
    assert cli(*command, "--workers", 2, "--recipe", "instruction").refused("one model")
