"""python3 -m faults.rolling BINARY

Restarts two replicas in turn behind HAProxy, under load. No call and no job event may be lost.
"""

import contextlib
import http.client
import json
import re
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from faults.checks import check_calls, complain, require
from faults.load import HANGS_AFTER, MINION, POSTED, Client, Load
from faults.replica import Replica, may_mount
from faults.rig import impatient_salt, load_on
from lab.host import LOOPBACK, LabError, free_port, program, wait_until
from lab.postgres import Postgres
from lab.process import Part, listening_on, no_strays
from lab.service import Service

MANUAL = Path(__file__).parent.parent / "docs/operations.md"
RESTARTS = 4
CALLS_BETWEEN = 40
# HAProxy takes a server back after two good checks, a second apart.
RISE_SECONDS = 3


@dataclass
class Haproxy(Service):
    """With the very settings that the manual gives."""

    replicas: list[Replica]

    def prepare(self) -> None:
        self.port, ports = free_port(), (replica.api.port for replica in self.replicas)
        (settings,) = re.findall(r"^defaults\n[^`]*", MANUAL.read_text(), re.MULTILINE)
        settings = re.sub(
            r"(server \w+) \S+:\d+", lambda line: f"{line[1]} {LOOPBACK}:{next(ports)}", settings
        )
        front = f"frontend clients\n    bind {LOOPBACK}:{self.port}\n    default_backend saltgate\n"
        config = self.write("haproxy.cfg", f"global\n    maxconn 256\n{settings}\n{front}")
        argv = [str(program("haproxy")), "-db", "-f", str(config)]
        self.parts["haproxy"] = Part(argv, self.root / "haproxy.log", listening_on(self.port))

    def describe(self) -> dict[str, object]:
        return {"port": self.port}


class Follower:
    """One stream of all job events, resumed with `Last-Event-ID` whenever it ends."""

    def __init__(self, client: Client) -> None:
        self.tags: set[str] = set()
        self.connections = 0
        threading.Thread(target=self._follow, args=(client,), daemon=True).start()
        wait_until("the stream to open", lambda: self.connections)

    def _follow(self, client: Client) -> None:
        resume: dict[str, str] = {}
        path = "/v1/events?tag=salt/job/*&tag=saltgate/job/*"
        while True:
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                contextlib.closing(client.send(path, headers=resume)) as connection,
            ):
                stream, event_id = connection.getresponse(), ""
                self.connections += stream.status == 200
                for name, _, value in (line.decode().partition(": ") for line in stream):
                    if name == "id":
                        event_id = value.strip()
                    elif name == "data":
                        self.tags.add(json.loads(value)["tag"])
                        resume = {"Last-Event-ID": event_id} if event_id else resume
            time.sleep(0.5)  # Events go by meanwhile.


def tags_of(load: Load) -> set[str]:
    calls = ["salt/job/{}/new", f"salt/job/{{}}/ret/{MINION}", "saltgate/job/{}/end"]
    posts = ["salt/job/{}/ret/edge1", "saltgate/job/{}/end"]
    wanted = ((call, posts if call.route == POSTED else calls) for call in load.calls)
    return {tag.format(jid) for call, tags in wanted for jid in call.jids for tag in tags}


def let_calls_pass(load: Load) -> None:
    enough = len(load.calls) + CALLS_BETWEEN
    wait_until("more calls", lambda: len(load.calls) >= enough, HANGS_AFTER)


def roll(replicas: list[Replica], load: Load) -> None:
    follower = Follower(load.poster)
    with load.running():
        let_calls_pass(load)
        for turn in range(RESTARTS):
            replicas[turn % 2].stop()
            replicas[turn % 2].start()
            time.sleep(RISE_SECONDS)
            let_calls_pass(load)
    wait_until("the clients to finish", lambda: all(call.is_done for call in load.calls), HANGS_AFTER)
    complain(
        [f"not taken at once: {call}" for call in load.calls if set(call.answers) - {"200", "201", "202"}]
    )
    check_calls(load, load.calls)
    complain(load.complaints)
    ran = set(load.effects.read_text().split())
    complain([f"did not run: {call}" for call in load.calls if call.route != POSTED and call.name not in ran])
    with contextlib.suppress(LabError):
        wait_until("the last events", lambda: tags_of(load) <= follower.tags, HANGS_AFTER)
    complain([f"the stream missed {tag}" for tag in sorted(tags_of(load) - follower.tags)])
    require("saltgate/stream/gap" not in follower.tags, "the stream was told of a gap")
    require(follower.connections > 2, "the stream was hardly ever resumed")
    print(f"{len(load.calls)} calls, {len(tags_of(load))} events, {follower.connections - 1} resumptions")


def main(binary: Path) -> None:
    may_mount()
    with no_strays(), impatient_salt() as salt, Postgres() as postgres, contextlib.ExitStack() as stack:
        database, flags = postgres.fresh_database(), [f"--secret-file={salt.root}/secret"]
        replicas = [stack.enter_context(Replica(binary, database, salt, 0, flags)) for _ in range(2)]
        proxy = stack.enter_context(Haproxy(replicas))
        roll(replicas, load_on(proxy.port, replicas[0], salt.root / "effects", seed=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
