"""Tell whether a service runs a copy of your open-weights vision-language model.

Each command is one function here. They load on first use, so that `sif --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sif.errors import InputError, SifError

if TYPE_CHECKING:
    from sif.commands.audit import audit
    from sif.commands.calibrate import calibrate
    from sif.commands.compare import compare
    from sif.commands.demo import demo
    from sif.commands.export import export
    from sif.commands.guard import guard
    from sif.commands.info import info
    from sif.commands.make import make
    from sif.commands.modify import modify
    from sif.commands.report import report
    from sif.commands.retire import retire
    from sif.commands.scan import scan
    from sif.commands.seal import seal
    from sif.commands.stress import stress
    from sif.commands.verify import verify
    from sif.responders.api.access import Access
    from sif.responders.base import Query, Reply, Responder
    from sif.studies.bench import bench

__all__ = [
    "Access",
    "InputError",
    "Query",
    "Reply",
    "Responder",
    "SifError",
    "audit",
    "bench",
    "calibrate",
    "compare",
    "demo",
    "export",
    "guard",
    "info",
    "make",
    "modify",
    "report",
    "retire",
    "scan",
    "seal",
    "stress",
    "verify",
]

# Where each name is that is not a command's function in `commands/`.
_HOMES = {
    "Access": "responders.api.access",
    "Query": "responders.base",
    "Reply": "responders.base",
    "Responder": "responders.base",
    "bench": "studies.bench",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sif' has no attribute {name!r}")
    home = _HOMES.get(name, f"commands.{name}")
    return getattr(import_module(f"sif.{home}"), name)
