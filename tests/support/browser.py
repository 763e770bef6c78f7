"""Headless Chromium, for the pages that sif writes."""

import os
import shutil
import subprocess

import pytest

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")


def chromium(page, option):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *FLAGS, *as_root, f"--user-data-dir={page.with_name('.profile')}", option, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def rendered(page):
    """The page's DOM, after any script has run."""
    return chromium(page, "--dump-dom")
