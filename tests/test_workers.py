"""`make` on a real local Ray, with two CPU workers."""

import ipaddress
import pickle

import psutil
from fakes import MASTER_KEY, save_photos

import sif
from sif.commands.workers import Workers
from sif.evidence.fingerprints import FingerprintSet

OPTIONS = {"steps": 2, "min_tokens": 0, "batch": 1, "settings": {"answer_tokens": 8, "extra_rounds": 0}}


def test_a_killed_worker_loses_and_doubles_no_trigger(tiny, tmp_path, monkeypatch, caplog):
    photos, key = save_photos(tmp_path / "photos", 6), tmp_path / "key"
    key.write_bytes(MASTER_KEY)
    sent, listening, killed, send = [], [], [], Workers._send

    def watched(crew, worker, job, number, items):
        sent.append(pickle.dumps((job, items)))
        send(crew, worker, job, number, items)
        if getattr(items[0], "index", None) == 2 and not killed:
            family = psutil.Process().children(recursive=True)
            listening.extend(
                each.laddr.ip for process in family for each in process.net_connections() if each.status == "LISTEN"
            )
            assert not any(
                "dashboard.py" in " ".join(process.cmdline()) and "--modules-to-load" not in " ".join(process.cmdline())
                for process in family
            )
            killed.append(next(process for process in family if process.pid == pids[worker]))
            killed[0].kill()

    pids, hire = {}, Workers._hire

    def hired(crew):
        hire(crew)
        worker = crew.hired[-1]
        pids[worker] = crew.ray.get(worker.__ray_call__.remote(lambda _: __import__("os").getpid()))

    monkeypatch.setattr(Workers, "_send", watched)
    monkeypatch.setattr(Workers, "_hire", hired)
    sif.make(tiny(), photos, tmp_path / "spread", key=key, workers=2, **OPTIONS)
    sif.make(tiny(), photos, tmp_path / "alone", key=key, **OPTIONS)

    spread, alone = (FingerprintSet.open(tmp_path / name) for name in ("spread", "alone"))
    assert killed and "worker was lost" in caplog.text and len(spread.triggers) == 6
    assert [(each.photo, each.prompt) for each in spread.triggers] == [
        (each.photo, each.prompt) for each in alone.triggers
    ]
    keys = [spread.key(each.index, each.photo_digest) for each in spread.triggers]
    assert max(sum(key in message for key in keys) for message in sent) == 1
    assert not any(MASTER_KEY in message or str(tmp_path).encode() in message for message in sent)
    addresses = [ipaddress.ip_address(address) for address in listening]
    assert addresses and all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses)


def test_bad_hiring_is_refused(tiny, photos, tmp_path, cli):
    command = "make", tiny(), photos, "--out", tmp_path / "set"
    assert cli(*command, "--workers", 0).refused("--workers")
    assert cli(*command, "--workers", 2, "--recipe", "instruction").refused("one model")
