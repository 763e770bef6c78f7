"""The docs' command lines parse, their Python runs, and their links lead somewhere."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from support.fakes import save_photos
from support.mock_server import serving

import sif
from sif.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])
COMMANDS = typer.main.get_command(app).commands
QUICK = {"steps": 1, "min_tokens": 0, "settings": {"answer_tokens": 8, "extra_rounds": 0}}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def options_of(command):
    return {option for parameter in COMMANDS[command].params for option in parameter.opts}


@each_page
def test_command_lines_parse(page):
    script = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|[ /])sif (\w.*)", script, re.M):
        name, *arguments = shlex.split(re.split(r" (?:&&|\||>) ", line)[0], comments=True)
        assert COMMANDS[name].make_context(name, arguments).command.name == name


@each_page
def test_commands_and_options_in_the_text_exist(page):
    mentions = re.findall(r"`sif ([a-z]+)([^`]*)`", prose(page)) + re.findall(r"^#+ sif (\w+)(.*)", prose(page), re.M)
    for name, rest in mentions:
        assert set(re.findall(r"--[a-z-]+", rest)) <= options_of(name), f"sif {name}{rest}"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(command):
    documented = set(re.findall(r"--[a-z-]+", " ".join(page.read_text() for page in PAGES)))
    assert {option for option in options_of(command) if option.startswith("--")} <= documented


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", prose(linked), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.fixture(scope="module")
def workplace(tiny, tmp_path_factory):
    """A folder in which the examples' names are tiny models, photos and a set."""
    folder = tmp_path_factory.mktemp("docs")
    for seed, name in enumerate(["my-org/my-model", "other-org/unrelated-model", "their-org/their-model"]):
        shutil.copytree(tiny("llava", seed), folder / name)
    sif.make(folder / "my-org/my-model", save_photos(folder / "photos", 16), folder / "my-set", count=2, **QUICK)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workplace, tmp_path / "work"))
    monkeypatch.setenv("THEIR_KEY", "sk-0123456789abcdef")
    monkeypatch.setattr(sif, "guard", partial(sif.guard, reference="other-org/unrelated-model"), raising=False)
    names = {"sif": sif, "their_client": SimpleNamespace(describe=lambda image, prompt: "A photo.")}
    with serving(None, lambda request: "A photo.") as server:
        for example in blocks(page, "python"):
            exec(example.replace("https://api.example/v1", server.url), names)
    assert len(names) > 3  # it bound a name of its own
