"""python3 -m faults.spec BINARY [SCHEMATHESIS_FLAG…]

Runs schemathesis on a gateway with the embedded engine, as a user who can do no harm to this machine.
"""

import os
import subprocess
import sys
from pathlib import Path

from bench.gateway import LOCAL_LOGIN, Gateway
from faults.receiver import Receiver
from lab.host import LOOPBACK, program
from lab.postgres import Postgres
from lab.process import no_strays

PERMISSIONS = (
    r"test\.(ping|echo|arg)$",
    "@returns",
    "@events",
    "@jobs",
    "{'@saltgate': [admin, approve, audit, 'run.*']}",
)
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
# Those that end the session, and the streams that never end.
LEFT_OUT = r"^(\w+ (/v1)?/logout|GET (/v1)?/events|GET /ws.*)$"


def add_user(gateway: Gateway) -> str:
    """Give its token."""
    login = {**LOCAL_LOGIN, "username": "schemathesis"}
    add = [str(gateway.binary), "user", "add", login["username"], f"--database={gateway.database}"]
    password = {"SALTGATE_NEW_PASSWORD": login["password"]}
    subprocess.run(
        [*add, *(f"--perms={entry}" for entry in PERMISSIONS)], env=os.environ | password, check=True
    )
    return str(gateway.api.post("/v1/login", login)["token"])


def main(binary: Path, flags: list[str]) -> int:
    receiver, allow = Receiver(), [f"--webhook-allow={LOOPBACK}/32"]
    with (
        no_strays(),
        Postgres() as postgres,
        Gateway(binary, postgres.fresh_database(), None, 2, allow) as gateway,
    ):
        settings = [
            f"--header=Authorization: Bearer {add_user(gateway)}",
            f"--checks={','.join(CHECKS)}",
            f"--exclude-name-regex={LEFT_OUT}",
            "--suppress-health-check=all",
            "--max-redirects=0",
            "--request-timeout=120",
        ]
        hooks = {
            "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("spec_hooks.py")),
            "RECEIVER": receiver.url,
        }
        command = [str(program("schemathesis")), "run", f"{gateway.api.url}/openapi.yaml", *settings, *flags]
        return subprocess.run(command, cwd=gateway.root, env=os.environ | hooks).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
