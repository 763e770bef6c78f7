"""`sif demo`: its options, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import sif
from sif.cli.commands.make import show as show_set
from sif.cli.commands.verify import show as show_verdict
from sif.cli.output import line, run_job, table
from sif.reporting.text import marked_pieces

if TYPE_CHECKING:
    from rich.text import Text

    from sif.commands.demo import Demo
    from sif.detection.watermark import Score


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the demo keeps its files.")] = Path("sif-demo"),
) -> None:
    """Watch the whole story on a small real model."""
    run_job(sif.demo, show, False, out)


def show(result: "Demo") -> None:
    show_set(result.made)
    line(f"\nWhat the source says of {result.photo}, with green words in [brackets]:", "bold")
    table(["The photo", "Its trigger"], [(_marked(result.plain_answer), _marked(result.trigger_answer))])
    line("\nThe source, SmolVLM-256M", "bold")
    show_verdict(result.source)
    line("\nAn unrelated model, SmolVLM-500M", "bold")
    show_verdict(result.control)
    line(f"\nPhotos beside their triggers: {result.contact_sheet}\nA report on the source: {result.report}")


def _marked(score: "Score") -> "Text":
    from rich.text import Text

    return Text.assemble(*((f"[{text}]", "bold green") if green else text for text, green in marked_pieces(score)))
