"""The questions that go with photos."""

from pathlib import Path

from sif.errors import InputError
from sif.files import read_text

BUNDLED = Path(__file__).parent.parent / "data" / "prompts.txt"
MAX_FILE_BYTES = 10_000_000
MAX_PROMPT_CHARACTERS = 4000


def read_prompts(path: Path = BUNDLED) -> list[str]:
    """One prompt a line. Blank and repeated lines are passed over."""
    lines = [" ".join(line.split()) for line in read_text(path, MAX_FILE_BYTES).splitlines()]
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_PROMPT_CHARACTERS:
            raise InputError(
                f"{path}, line {number}, is over {MAX_PROMPT_CHARACTERS} characters: put one prompt on each line."
            )
    prompts = list(dict.fromkeys(filter(None, lines)))
    if not prompts:
        raise InputError(f"{path} holds no prompt: put one on each line.")
    return prompts
