"""Tell whether a service runs a copy of your open-weights vision-language model.

Each command is one function here. They load on first use, so that `sif --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sif.errors import InputError, SifError

if TYPE_CHECKING:
    from sif.asking.access import Access
    from sif.commands.audit import audit
    from sif.commands.calibrate import calibrate
    from sif.commands.demo import demo
    from sif.commands.export import export
    from sif.commands.make import make
    from sif.commands.modify import modify
    from sif.commands.report import report
    from sif.commands.seal import seal
    from sif.commands.stress import stress
    from sif.commands.verify import verify

__all__ = [
    "Access",
    "InputError",
    "SifError",
    "audit",
    "calibrate",
    "demo",
    "export",
    "make",
    "modify",
    "report",
    "seal",
    "stress",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sif' has no attribute {name!r}")
    return getattr(import_module("sif.asking.access" if name == "Access" else f"sif.commands.{name}"), name)
