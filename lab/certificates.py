"""A throwaway certificate authority."""

from pathlib import Path

from lab.host import LOOPBACK, program, run


def make_certificates(folder: Path, names: str = f"IP:{LOOPBACK},DNS:localhost") -> None:
    """Write `ca.pem`, and `server.pem` with `server.key` for `names`."""
    new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    authority = "-subj /CN=lab-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"
    server = (
        "-subj /CN=lab -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
    )
    for subject in (authority, server):
        run([program("openssl"), *new.split(), *subject.split()], cwd=folder)
