"""A real model as GGUF files, made by llama.cpp's own converter."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

CONVERTER = "convert_hf_to_gguf.py"


def convert(name, folder, long_edge=512):
    """Write model-F16.gguf and mmproj-F16.gguf. The processor's longest edge is that of the example set."""
    converter = Path(shutil.which(CONVERTER)).resolve()
    stored = Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.jinja", "*.safetensors"]))
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for path in stored.iterdir():
            (copy / path.name).symlink_to(path)
        settings_path = copy / "preprocessor_config.json"
        settings = json.loads(settings_path.read_text()) | {"size": {"longest_edge": long_edge}}
        settings_path.unlink()
        settings_path.write_text(json.dumps(settings))
        for stem, options in [("model", []), ("mmproj", ["--mmproj"])]:
            out = folder / f"{stem}-F16.gguf"
            subprocess.run(
                [sys.executable, converter, copy, "--outtype", "f16", "--outfile", out, *options], check=True
            )
    return folder / "model-F16.gguf"
