"""Recheck a run as a third party, from its folder alone."""

from pathlib import Path

from cryptography.x509 import Certificate, load_pem_x509_certificates

from sif.errors import InputError
from sif.files import StrPath, read_bytes
from sif.store.runs import Run
from sif.verification.auditing import Audit, audit_run

MAX_CERTIFICATE_BYTES = 1 << 24


def audit(run: StrPath, *, seal: str | None = None, tsa_cert: StrPath | None = None) -> Audit:
    """Recompute the verdict on the terms of the run's seal. `seal` is the digest that was published.

    A changed or missing file raises `InputError`. Whatever else is wrong is listed in `problems`.
    """
    return audit_run(Run.open(run), seal, _certificates(Path(tsa_cert)) if tsa_cert else [])


def _certificates(path: Path) -> list[Certificate]:
    try:
        return load_pem_x509_certificates(read_bytes(path, MAX_CERTIFICATE_BYTES))
    except ValueError:
        raise InputError(f"{path} holds no certificate: give the authority's root certificate, in PEM.") from None
