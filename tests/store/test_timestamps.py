import shutil
import subprocess

import pytest
from support.fakes import run_with
from support.mock_server import Raw, serving

import sif

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.mark.parametrize(("leaf_name", "middle_name"), [("x" * 60, "x"), ("x", "x" * 60)])
def test_certificates_may_come_in_any_order(fingerprints, tmp_path, leaf_name, middle_name):
    """The leaf comes first, and a long name makes a certificate sort last."""

    def openssl(arguments, data=b""):
        command = ["openssl", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, input=data, capture_output=True, check=True).stdout

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for name in ("root", "other"):
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem")
    openssl(
        f"{new} -subj /CN=middle -keyout middle.key -out middle.pem -CA root.pem -CAkey root.key "
        f"-addext nsComment={middle_name * 3}"
    )
    openssl(
        f"{new} -subj /CN={leaf_name} -keyout leaf.key -out leaf.pem -CA middle.pem -CAkey middle.key "
        "-addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=CA:false"
    )
    (tmp_path / "tsa.cnf").write_text(
        "[tsa]\ndefault_tsa=it\n[it]\nserial=serial\nsigner_cert=leaf.pem\nsigner_key=leaf.key\ncerts=middle.pem\n"
        "signer_digest=sha256\ndefault_policy=1.2.3.4\ndigests=sha256\n"
    )

    def stamp(request):
        return Raw(body=openssl("ts -reply -config tsa.cnf -queryfile /dev/stdin", request.data))

    with serving(None, stamp) as authority:
        sealed = sif.seal(fingerprints.folder, tsa=authority.url)
    run_with(fingerprints, "H" * 9, tmp_path / "run")
    checked = sif.audit(tmp_path / "run", tsa_cert=tmp_path / "root.pem")
    assert not checked.problems and checked.seal.date == sealed.timestamp
    assert "signature" in sif.audit(tmp_path / "run", tsa_cert=tmp_path / "other.pem").problems[0]
