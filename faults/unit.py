"""python3 -m faults.unit BINARY

Runs saltgate beside a real master under those lines of packaging/saltgate.service that decide what it can
read, write and see. They are made with namespaces, since systemd cannot run everywhere. The master's account
stands for `salt`. As root, saltgate has no capabilities and another group, and the config belongs to another
user.
"""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.api import SALT_LOGIN
from bench.gateway import Gateway
from faults.checks import BrokenPromiseError, require
from lab.host import LabError, wait_until
from lab.postgres import Postgres
from lab.process import descendants, no_strays
from lab.salt import Salt

UNIT = Path(__file__).parent.parent / "packaging/saltgate.service"
NOBODY = 65534
IS_ROOT = os.geteuid() == 0


def setting(name: str) -> list[str]:
    lines = [line.partition("=") for line in UNIT.read_text().splitlines()]
    return [word for key, _, value in lines if key == name for word in value.split()]


def restrictions(salt: Salt, data: Path) -> list[str]:
    """The words that go in front of the command."""
    steps = []
    if setting("ProtectSystem") == ["strict"]:
        # The lab's master has all its files below a folder of its own.
        files = salt.root / "master"
        listed = [Path(f"{files}{path.lstrip('-')}") for path in setting("ReadWritePaths")]
        for path in [data, *filter(Path.exists, listed)]:
            steps.append(["mount", "--bind", str(path), str(path)])
        steps.append(["mount", "--rbind", str(salt.root), str(salt.root)])
        steps.append(["mount", "-o", "remount,bind,ro", str(salt.root)])
    if setting("ProtectProc") == ["invisible"]:
        steps.append(["mount", "-t", "proc", "-o", f"hidepid=invisible,gid={NOBODY - 1}", "proc", "/proc"])
    script = "".join(f"{shlex.join(step)}; " for step in steps) + 'exec "$@"'
    if not IS_ROOT:
        return ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script, "-"]
    groups = "--groups=0" if "root" in setting("SupplementaryGroups") else "--clear-groups"
    drop = ["setpriv", f"--regid={NOBODY}", groups, "--bounding-set=-all", "--inh-caps=-all", "--nnp"]
    return ["unshare", "--mount", "sh", "-ec", script, "-", *drop]


@dataclass
class Restricted(Gateway):
    def prepare(self) -> None:
        super().prepare()
        assert self.salt
        (self.root / "data").mkdir()
        self.part.argv = [*restrictions(self.salt, self.root / "data"), *self.part.argv]


def has_process(jid: str) -> bool:
    def title(pid: int) -> bytes:
        try:
            return Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return b""

    return any(f"jid={jid})".encode() in title(pid) for pid in descendants())


def main(binary: Path) -> None:
    with no_strays(), Salt(minions=[]) as salt, Postgres() as postgres:
        if IS_ROOT:
            os.chown(salt.config_dir / "master", NOBODY - 1, 0)
            (salt.config_dir / "master").chmod(0o640)
        else:
            print("not root: the config's owner and the hiding of processes are not tried")
        with Restricted(binary, postgres.fresh_database(), salt, 0) as gateway:
            api, tokens = gateway.api, salt.root / "master/var/cache/salt/master/tokens"
            jid = api.post("/v1/runner/async", {"fun": "test.sleep", "arg": [600]}, 202)["jid"]
            wait_until("the runner's process", lambda: has_process(jid))
            require(api.another().post(f"/v1/jobs/{jid}/cancel", {})["status"] == "cancelled", "no cancel")
            wait_until("the runner's process to end", lambda: not has_process(jid), 60)

            before = set(tokens.iterdir())
            session = api.another()
            session.token = session.post("/v1/login", SALT_LOGIN)["token"]
            require(set(tokens.iterdir()) > before, "the login made no Salt token")
            session.post("/logout", {})
            wait_until("the Salt token to go", lambda: set(tokens.iterdir()) == before, 60)
            require("is hindered" not in gateway.part.output(), gateway.part.output())
    print("under the unit's restrictions saltgate reads the config, cancels a runner and deletes a token")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).resolve())
    except (BrokenPromiseError, LabError) as error:
        sys.exit(f"FAILED: {error}")
