import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sif import InputError, SifError, files
from sif.files import check_new_folder, check_writable, whole_folder, write_whole


def tree(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def save(folder):
    with whole_folder(folder) as partial:
        for name in ("config", "weights"):
            (partial / name).write_text(name)


def killed_in(code, folder):
    program = f"import os, pathlib; from sif.files import *; out = pathlib.Path({str(folder)!r})\n{code}"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9


def test_an_empty_folder_is_filled_and_never_replaced(tmp_path, monkeypatch):
    """As a mount point must be, and any folder on Windows."""
    mount = tmp_path / "mount"
    (mount / "lost+found").mkdir(parents=True)
    monkeypatch.chdir(mount)
    check_new_folder(Path())
    with whole_folder(Path()) as partial:
        assert partial.is_relative_to(mount) and tree(tmp_path)[0] == "mount"
        (partial / "weights").touch()
    assert tree(Path()) == ["lost+found", "weights"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(tmp_path, exists):
    if exists:
        (tmp_path / "disk").mkdir()
        (tmp_path / "real").touch()
    (tmp_path / "link").symlink_to("disk")
    (tmp_path / "page").symlink_to("real")
    save(tmp_path / "link")
    write_whole(tmp_path / "page", b"new")
    assert tree(tmp_path / "disk") == ["config", "weights"] and (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "link").is_symlink() and (tmp_path / "page").is_symlink()


def test_a_bad_place_is_refused_before_the_work(tmp_path):
    save(tmp_path / "model")
    for taken in ("model", "model/config"):
        with pytest.raises(InputError, match="never overwritten"):
            check_new_folder(tmp_path / taken)
    for check in (check_new_folder, check_writable):
        with pytest.raises(NotADirectoryError, match="config/below"):
            check(tmp_path / "model" / "config" / "below")
        check(tmp_path / "new")
    with pytest.raises(SifError, match="GB free"):
        check_new_folder(tmp_path / "new", size=10**18)
    assert tree(tmp_path) == ["model", "model/config", "model/weights"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_rerun_clears_what_a_kill_left(tmp_path, exists):
    if exists:
        (tmp_path / "model").mkdir()
    killed_in("with whole_folder(out) as partial: (partial / 'half').touch(); os._exit(9)", tmp_path / "model")
    assert any(name.endswith("half") for name in tree(tmp_path)) and not files.visible_entries(tmp_path / "model")
    save(tmp_path / "model")
    assert tree(tmp_path) == ["model", "model/config", "model/weights"]


def test_a_rerun_clears_a_partial_file(tmp_path):
    killed_in("os.fsync = lambda _: os._exit(9); write_whole(out, b'secret')", tmp_path / "page")
    assert len(tree(tmp_path)) == 1
    write_whole(tmp_path / "page", b"whole")
    assert tree(tmp_path) == ["page"]


def test_a_write_outlasts_another_process_clearing_up(tmp_path, monkeypatch):
    def clear_up(_):
        monkeypatch.undo()
        next(tmp_path.iterdir()).unlink()

    monkeypatch.setattr(os, "fsync", clear_up)
    write_whole(tmp_path / "page", b"whole")
    assert (tmp_path / "page").read_bytes() == b"whole"


def test_a_second_writer_leaves_the_first_alone(tmp_path):
    with whole_folder(tmp_path / "model") as partial:
        (partial / "weights").touch()
        with pytest.raises(InputError, match="Another sif"):
            check_new_folder(tmp_path / "model")
    assert tree(tmp_path) == ["model", "model/weights"]


def test_finished_work_is_kept_if_its_place_was_taken(tmp_path):
    with pytest.raises(InputError, match="move the result from"), whole_folder(tmp_path / "model") as partial:
        (partial / "weights").write_text("ours")
        write_whole(tmp_path / "model" / "weights", b"theirs")
    assert (tmp_path / "model" / "weights").read_text() == "theirs"
    (tmp_path / "model" / "weights").unlink()
    with pytest.raises(InputError, match="not empty"):
        check_new_folder(tmp_path / "model")
    assert tree(tmp_path) == ["model", "model/weights"] and (tmp_path / "model" / "weights").read_text() == "ours"


def test_a_librarys_own_error_for_a_full_disk_names_the_folder(tmp_path):
    resource = pytest.importorskip("resource")
    safetensors = pytest.importorskip("safetensors.numpy")
    import numpy as np

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as failure, whole_folder(tmp_path / "model") as partial:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            safetensors.save_file({"weight": np.zeros(100_000)}, partial / "model.safetensors")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(tmp_path / "model"))
    assert not tree(tmp_path)
