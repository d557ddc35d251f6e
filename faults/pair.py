"""Two replicas of one master, for the suites that kill or freeze each part in turn."""

import argparse
import contextlib
import http.client
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench.gateway import LOCAL_LOGIN, SQLITE
from faults.checks import require
from faults.load import HANGS_AFTER, RETRY_AFTER, Client, Reply
from faults.replica import Replica, may_mount
from lab.postgres import Postgres
from lab.process import no_strays
from lab.salt import Salt
from lab.service import Service

# The longer outage of a replica ends in a takeover, and the shorter one does not.
SHORT = 1
LONG = 9


def kill(service: Service, part: str, seconds: float) -> None:
    service.kill(part)
    time.sleep(seconds)
    service.start(part)


def freeze(replica: Replica, seconds: float) -> None:
    replica.freeze()
    time.sleep(seconds)
    replica.thaw()


@dataclass
class Pair:
    replicas: list[Replica]
    clients: list[Client]
    postgres: Postgres
    salt: Salt
    seed: int
    rounds: int

    @property
    def is_on_sqlite(self) -> bool:
        return self.replicas[0].database == SQLITE

    def outages(self, dice: random.Random) -> list[Callable[[], None]]:
        """Of each gateway, and of Postgres."""
        outages: list[Callable[[], None]] = []
        for replica in self.replicas:
            outages.append(partial(kill, replica, "saltgate", dice.choice([SHORT, LONG])))
            outages.append(partial(freeze, replica, LONG))
        return outages if self.is_on_sqlite else [*outages, partial(kill, self.postgres, "postgres", 3)]

    def break_each(self, let_work_happen: Callable[[], object], *, with_master: bool) -> None:
        dice = random.Random(self.seed)
        for _ in range(self.rounds):
            outages = self.outages(dice) + ([partial(kill, self.salt, "master", 2)] if with_master else [])
            for outage in dice.sample(outages, len(outages)):
                let_work_happen()
                time.sleep(dice.uniform(0, 1))
                outage()
        let_work_happen()

    def on_each_database(self, flags: Sequence[str] = ()) -> Iterator["Pair"]:
        """Itself, and then one gateway on SQLite beside the same master."""
        yield self
        for replica in self.replicas:
            replica.kill()
        with Replica(self.replicas[0].binary, SQLITE, self.salt, 0, list(flags)) as gateway:
            client = Client(gateway.api.port, gateway.api.another().post("/v1/login", LOCAL_LOGIN)["token"])
            yield replace(self, replicas=[gateway], clients=[client])

    def insist(
        self, path: str, body: object = None, headers: dict[str, str] | None = None, method: str = ""
    ) -> Reply:
        """Ask any replica, until one neither refuses nor hangs up."""
        deadline = time.monotonic() + HANGS_AFTER
        while True:
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                reply = random.choice(self.clients).ask(path, body, headers, method)
                if not reply.is_refusal:
                    return reply
            require(time.monotonic() < deadline, f"no replica takes {path}")
            time.sleep(RETRY_AFTER)

    def count_in_logs(self, text: str) -> int:
        return sum(replica.part.log.read_text().count(text) for replica in self.replicas)


@contextlib.contextmanager
def pair(suite: str, description: str | None, minions: list[str], *flags: str) -> Iterator[Pair]:
    """Reads the command line, and starts it all."""
    parser = argparse.ArgumentParser(prog=f"python3 -m faults.{suite}", description=description)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 16))
    parser.add_argument("--rounds", type=int, default=1, help="how often each part is killed")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}")
    may_mount()
    salt = Salt(minions=minions, master_config={"timeout": 5, "gather_job_timeout": 5})
    with no_strays(), Postgres() as postgres, salt, contextlib.ExitStack() as stack:
        database, shared = postgres.fresh_database(), [f"--secret-file={postgres.root}/secret", *flags]
        replicas = [
            stack.enter_context(Replica(arguments.binary.resolve(), database, salt, 0, shared)) for _ in "12"
        ]
        token = replicas[0].api.another().post("/v1/login", LOCAL_LOGIN)["token"]
        clients = [Client(replica.api.port, token) for replica in replicas]
        yield Pair(replicas, clients, postgres, salt, arguments.seed, arguments.rounds)
