"""Names of models, against a hub that is a folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.utils import filter_repo_objects
from support.tiny import edit_json, save_adapter

from sif.errors import InputError
from sif.local.checkpoint import identify, load_checkpoint, read_config
from sif.local.hub import HubName, locate

COMMITS = {None: "a" * 40, "v1": "b" * 40}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder of a repository at a revision, which a test fills."""

    def published(repository, revision=None):
        return tmp_path / "hub" / repository / COMMITS.get(revision, revision)

    def snapshot_download(repository, revision, allow_patterns, ignore_patterns):
        remote = published(repository, revision)
        if not remote.exists():
            raise RevisionNotFoundError("404", response=httpx.Response(404, request=httpx.Request("GET", "/")))
        cached = tmp_path / "cache" / repository / remote.name
        names = [path.relative_to(remote).as_posix() for path in remote.rglob("*") if path.is_file()]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns):
            (cached / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(remote / name, cached / name)
        return str(cached)

    monkeypatch.setattr("sif.local.hub.snapshot_download", snapshot_download)
    return published


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("org/model", ("org/model", "", None)),
        ("org/model@refs/pr/3", ("org/model", "", "refs/pr/3")),
        ("org/model/runs/step-5/@v1", ("org/model", "runs/step-5", "v1")),
    ],
)
def test_a_name_holds_a_subfolder_and_a_revision(name, parts):
    assert HubName.parse(name) == HubName(*parts)


def test_a_revision_and_a_subfolder_name_their_own_weights(hub, tiny):
    shutil.copytree(tiny(), hub("org/model"))
    shutil.copytree(tiny("llava", 1), hub("org/model", "v1"))
    shutil.copytree(tiny("smolvlm"), hub("org/model", "v1") / "step[5]")
    assert identify("org/model") == (COMMITS[None], identify(tiny())[1])
    assert identify("org/model@v1") == (COMMITS["v1"], identify(tiny("llava", 1))[1])
    assert identify("org/model/step[5]@v1") == (COMMITS["v1"], identify(tiny("smolvlm"))[1])
    assert load_checkpoint("org/model/step[5]@v1")[0].config.model_type == "smolvlm"
    with pytest.raises(InputError, match="no revision v2"):
        locate("org/model@v2")
    with pytest.raises(InputError, match="no model in a folder step6"):
        locate("org/model/step6")


def test_only_the_weights_that_load_are_downloaded_and_only_when_asked_for(hub, tiny):
    model, processor = load_checkpoint(tiny())
    model.save_pretrained(hub("org/model"), max_shard_size="300KB")
    processor.save_pretrained(hub("org/model"))
    for spare in ("consolidated.safetensors", "pytorch_model.bin", "model.gguf"):
        (hub("org/model") / spare).write_bytes(b"the same weights again")
    read_config("org/model")
    assert {path.suffix for path in locate("org/model").folder.iterdir()} == {".json", ".jinja"}
    files = locate("org/model", weights=True)
    large = {path for path in files.folder.iterdir() if path.suffix not in (".json", ".jinja")}
    assert large == set(files.weights) and len(large) > 1


def test_an_adapter_on_the_hub_finds_its_base_at_its_revision(hub, tiny, tmp_path):
    shutil.copytree(tiny(), hub("org/base", "v1"))
    save_adapter(tiny(), tmp_path / "adapter")
    shutil.copytree(tmp_path / "adapter", hub("other/lora"))
    edit_json(hub("other/lora") / "adapter_config.json", base_model_name_or_path="org/base", revision="v1")
    assert identify("other/lora")[1] == identify(str(tmp_path / "adapter"))[1]


def test_a_hub_adapter_beside_merged_weights_is_applied_once(hub, tiny):
    adapted = save_adapter(tiny(), hub("other/tuned"))
    merged = adapted.merge_and_unload()
    merged.save_pretrained(hub("other/tuned"))
    torch.testing.assert_close(load_checkpoint("other/tuned")[0].cpu().state_dict(), merged.state_dict())


def test_a_gguf_is_no_source_and_the_remedy_is_named(hub, tiny, tmp_path):
    hub("org/model-GGUF").mkdir(parents=True)
    for folder in (tmp_path, hub("org/model-GGUF")):
        (folder / "model.gguf").write_bytes(b"GGUF")
    shutil.copytree(tiny(), hub("org/with-config"), ignore=shutil.ignore_patterns("*.safetensors"))
    for name in (tmp_path / "model.gguf", tmp_path, "org/model-GGUF", "org/with-config"):
        with pytest.raises(InputError, match=r"GGUF.*converted from"):
            load_checkpoint(str(name))


def test_a_cached_model_loads_offline(tiny, tmp_path, monkeypatch):
    repository = tmp_path / "models--org--model"
    shutil.copytree(tiny(), repository / "snapshots" / COMMITS[None])
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMITS[None])
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert identify("org/model") == (COMMITS[None], identify(tiny())[1])
    with pytest.raises(InputError, match="Cannot load org/other"):
        locate("org/other")


def test_a_folder_may_have_an_at_sign_in_its_name(copy):
    folder = copy(name="model@v1")
    assert locate(str(folder)).weights == [Path(folder, "model.safetensors")]


def test_names_resolve_without_torch():
    code = "import sys, sif.local.hub; sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
