"""What the benchmarks run on. The master and Postgres serve the whole run; all else is started afresh."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench import baseline
from bench.api import Api
from bench.bare import Bare
from bench.gateway import SQLITE, Gateway
from bench.measure import wait_for_quiet
from lab.postgres import Postgres
from lab.process import Part
from lab.salt import Salt

MINION = "web1"
BARE = "bare protocol"
# Each of salt-api's servers, and its part in the lab.
PEERS = {"cherrypy": "api", "tornado": "tornado"}


@dataclass
class Peer:
    name: str
    api: Api
    part: Part


@dataclass
class Rig:
    binary: Path
    quick: bool
    services: contextlib.ExitStack
    given_baseline: Path | None = None

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def settle(self) -> None:
        """Wait for an idle machine, unless the figures do not count."""
        if not self.quick:
            wait_for_quiet()

    @cached_property
    def baseline(self) -> Path:
        return self.given_baseline.resolve() if self.given_baseline else baseline.build()

    def databases(self) -> Iterator[str]:
        """An empty one of each kind."""
        yield SQLITE
        yield self.postgres.fresh_database()

    @cached_property
    def postgres(self) -> Postgres:
        return self.services.enter_context(Postgres(fsync=True))

    @cached_property
    def salt(self) -> Salt:
        salt = Salt(minions=[MINION], apis=list(PEERS), master_config={"worker_threads": 5})
        self.services.enter_context(salt).kill(*PEERS.values())
        return salt

    def gateway(self, *, on_salt: bool = False, minions: int = 1, database: str | None = None) -> Gateway:
        """A saltgate to enter with `with`: on the embedded engine and an empty database, unless told."""
        database = database or self.postgres.fresh_database()
        return Gateway(self.binary, database, self.salt if on_salt else None, minions)

    def bare(self) -> contextlib.closing[Bare]:
        return contextlib.closing(Bare(self.salt))

    @contextlib.contextmanager
    def peers(self, *servers: str) -> Iterator[list[Peer]]:
        """salt-api's servers, logged in: those named, or both. Their backlog dies with them."""
        parts = {server: PEERS[server] for server in servers or PEERS}
        self.salt.start(*parts.values())
        try:
            yield [
                Peer(
                    f"rest_{server}", Api(self.salt.api_ports[server]).log_in_to_salt(), self.salt.parts[part]
                )
                for server, part in parts.items()
            ]
        finally:
            self.salt.kill(*parts.values())
