"""python3 -m faults.history BINARY [--seed N] [--rounds N]

Kills the gateways and Postgres while returns are stored, converted and removed: on two replicas with
Postgres, and then on one gateway with SQLite. A kill that misses its phase does not count, and is repeated.
"""

import argparse
import contextlib
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from bench.gateway import SQLITE, Gateway
from bench.store import Store
from faults.checks import BrokenPromiseError, require
from faults.load import HANGS_AFTER, Client
from faults.returns import JID, Writers, check_jobs, has_replayed
from lab.host import LabError, wait_until
from lab.postgres import Postgres
from lab.process import no_strays
from lab.service import Service

TRIES = 8
# The seconds between two writes during retention.
PACE = 0.15
PACKING, READING = "packed returns", "answers in jobs"
# Every return here is larger.
LARGE = 1000
# Retention removes 500 jobs in a step. Each of these doubles when a kill has missed for lack of it.
KEEP_SECONDS = 8
OVERDUE_JOBS = 4000
SHARED = ("packed_values", "layouts", "pieces", "changes")


@dataclass
class Trial:
    gateways: list[Gateway]
    postgres: Postgres
    seed: int
    rounds: int

    def __post_init__(self) -> None:
        self.store, self.dice = Store(self.gateways[0]), random.Random(self.seed)
        self.clients = [Client(own.api.port, self.gateways[0].api.token) for own in self.gateways]
        self.writers = Writers(self.gateways, self.clients[0], self.seed)
        self.keep, self.overdue_jobs = math.inf, OVERDUE_JOBS
        # Jobs from before this were due under an earlier `--keep-jobs`.
        self.kept_since = 0.0
        # Either replica may be the one that converts or removes, so those kills take both.
        self.victims: dict[str, list[Service]] = {"saltgate": [*self.gateways]}
        self.victims |= {} if self.store.is_sqlite else {"Postgres": [self.postgres]}

    def hit(self, phase: str, victim: str, kill: Callable[[], bool]) -> None:
        """`kill` tells whether it fell into the phase."""
        for _ in range(self.rounds):
            tries = next((count for count in range(1, TRIES + 1) if kill()), None)
            require(tries, f"on {self.store.name}, {TRIES} kills of {victim} all missed {phase}")
            note = f"on {self.store.name}: killed {victim} during {phase}, at try {tries}"
            print(time.strftime("%T", time.gmtime()), note, flush=True)

    @contextlib.contextmanager
    def killed(self, services: list[Service]) -> Iterator[None]:
        """Meanwhile the database can be read, and no gateway changes it."""
        for service in services:
            service.freeze()
        for service in services:
            service.kill()
        if self.postgres in services:
            for gateway in self.gateways:
                gateway.freeze()
            self.postgres.start()
        try:
            yield
        finally:
            for gateway in self.gateways:
                gateway.thaw()
                gateway.part.spawn()
            for gateway in self.gateways:
                gateway.start()

    def await_store(self) -> None:
        for client in self.clients:
            wait_until("the spool to be replayed", partial(has_replayed, client), HANGS_AFTER)

    def check(self) -> set[str]:
        jobs = [job for job in list(self.writers.acknowledged) if job.began_at > self.kept_since]
        self.await_store()
        return {job.jid for job in check_jobs(self.store, self.clients, jobs, self.keep)}

    def _let_writes_happen(self) -> None:
        enough = len(self.writers.acknowledged) + 2 * len(self.gateways)
        wait_until("more writes", lambda: len(self.writers.acknowledged) >= enough, HANGS_AFTER)

    def _cuts_off_a_write(self, gateway: Gateway) -> bool:
        before = self.writers.cut_off[gateway.api.port]
        with self.writers.running(0):
            self._let_writes_happen()
            time.sleep(self.dice.uniform(0, 0.3))
            gateway.kill()
            gateway.start()
        return self.writers.cut_off[gateway.api.port] > before

    def _fills_a_spool(self) -> bool:
        def spooled() -> int:
            return sum(own.stat().st_size for g in self.gateways for own in g.root.glob("data/spool/*.spool"))

        with self.writers.running(0):
            self._let_writes_happen()
            time.sleep(self.dice.uniform(0, 0.3))
            self.postgres.kill()
            time.sleep(0.3)
            is_hit = spooled() > LARGE
            self.postgres.start()
        return is_hit

    def ingest(self) -> None:
        for gateway in self.gateways:
            self.hit("ingest", "saltgate", partial(self._cuts_off_a_write, gateway))
        if not self.store.is_sqlite:
            self.hit("ingest", "Postgres", self._fills_a_spool)
        self.check()

    def _whole(self) -> int:
        """How many large rows are not packed."""
        rows = "SELECT 1 FROM {} WHERE packed IS NULL AND length(CAST({} AS TEXT)) > " + str(LARGE)
        events = rows.format("stored_events", "data") + " AND tag LIKE 'salt/job/%/ret/%'"
        return self.store.count(f"({rows.format('stored_returns', 'value')} UNION ALL {events}) AS whole")

    def _converting(self) -> list[str]:
        return self.store.column("SELECT name FROM conversions")

    def _unpack(self) -> None:
        """Adds to the history, and leaves it all as the migrations leave that of an earlier release."""
        # Enough for several steps, each of which packs 4 MiB or reads 100 jobs.
        for _ in range(4):
            self.writers.push(self.gateways[0], self.writers.long_lists(3 << 20))
            for _ in range(25):
                self.writers.post(self.gateways[-1])
        self.await_store()
        for gateway in self.gateways:
            gateway.stop()
        returns = self.store.count("stored_returns")
        emptied = "".join(f"DELETE FROM {table};" for table in (*SHARED, "change_names"))
        self.store.execute(f"""
            UPDATE stored_returns SET packed = NULL, packed_size = NULL, value = (
                SELECT value FROM returns WHERE jid = stored_returns.jid AND minion = stored_returns.minion);
            UPDATE stored_events SET packed = NULL, packed_size = NULL, data = (
                SELECT data FROM events WHERE id = stored_events.id);
            {emptied}
            DELETE FROM work WHERE kind = 'conversion';
            INSERT INTO conversions (name) VALUES ('{PACKING}'), ('{READING}');
            INSERT INTO work (kind, id, epoch, due_at) VALUES ('conversion', 'history', 0, 0)""")
        if self.store.is_sqlite:
            self.store.forbid_shrinking()
        require(self._whole() >= 2 * returns, "the rows were not made whole")
        for gateway in self.gateways:
            gateway.part.spawn()

    def _await_conversion(self) -> None:
        wait_until("the conversion to end", lambda: not self._converting(), 2 * HANGS_AFTER)
        require(not (whole := self._whole()), f"on {self.store.name}, the conversion left {whole} rows whole")

    def _interrupts_conversion(self, part: str, services: list[Service]) -> bool:
        if part not in self._converting():
            self._await_conversion()
            self.check()
            self._unpack()
        position = f"SELECT coalesce(position, 'none') FROM conversions WHERE name = '{PACKING}'"
        before = self.store.column(position) if part == PACKING else None

        def is_under_way() -> bool:
            now = self.store.column(position)
            return not now or (part == PACKING and now != before)

        wait_until("the conversion to go on", is_under_way, 2 * HANGS_AFTER)
        time.sleep(self.dice.uniform(0, 0.2))
        with self.killed(services):
            return part in self._converting()

    def conversion(self) -> None:
        self._unpack()
        with self.writers.running(1):
            for part in (PACKING, READING):
                for victim, services in self.victims.items():
                    self.hit(
                        f"the conversion ({part})",
                        victim,
                        partial(self._interrupts_conversion, part, services),
                    )
            self._await_conversion()
        self.check()

    def _add_overdue_jobs(self) -> str:
        """Copies of a new job's rows, from long ago. Gives the jobs' table with their condition."""
        self.writers.post(self.gateways[0])
        newest = "SELECT max(jid) FROM jobs WHERE total = 1 AND ended_at IS NOT NULL AND origin = 'minion'"
        day = datetime.now(UTC) - timedelta(days=2)
        prefix = day.strftime(JID)[:14]
        script = f"""CREATE TEMPORARY TABLE copies AS
            WITH RECURSIVE numbers (n) AS (
                SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {self.overdue_jobs})
            SELECT '{prefix}' || (100000 + n) AS copy, ({newest}) AS original FROM numbers;"""
        for table, key in (("stored_returns", ""), ("packed_values", ""), ("stored_events", "id")):
            new_id = ", id = substr(id, 1, 16) || substr(copy, 5)" if key else ""
            only = "AND packed IS NOT NULL" if key else ""
            script += f"""
                CREATE TEMPORARY TABLE old_{table} AS
                SELECT own.*, copy FROM copies JOIN {table} AS own ON jid = original {only};
                UPDATE old_{table} SET jid = copy{new_id};
                ALTER TABLE old_{table} DROP COLUMN copy;
                INSERT INTO {table} SELECT * FROM old_{table};"""
        kept = "authority, total, succeeded, failed, cancelled, client, origin, fun, master, load"
        self.store.execute(f"""{script}
            INSERT INTO jobs (jid, ended_at, {kept})
            SELECT copy, '{day.isoformat()}', {kept} FROM copies JOIN jobs ON jid = original""")
        return f"jobs WHERE jid LIKE '{prefix}%'"

    def _interrupts_retention(self, services: list[Service]) -> bool:
        """It counts if a sweep was half done, and returns from before the kill were there to be checked."""
        self._let_writes_happen()
        overdue, share = self._add_overdue_jobs(), self.dice.uniform(0.6, 1)
        wait_until("a sweep", lambda: self.store.count(overdue) < share * self.overdue_jobs, HANGS_AFTER)
        earlier = {job.jid for job in list(self.writers.acknowledged)}
        with self.killed(services):
            left = self.store.count(overdue)
        is_checked = self.check() & earlier
        wait_until("the sweep to go on", lambda: not self.store.count(overdue), HANGS_AFTER)
        if not left:
            self.overdue_jobs *= 2
        if not is_checked:
            self._keep_jobs(2 * self.keep)
        return bool(left and is_checked)

    def _keep_jobs(self, seconds: float) -> None:
        for gateway in self.gateways:
            gateway.stop()
        self.kept_since, self.keep = max(self.kept_since, time.time() - self.keep), seconds
        for gateway in self.gateways:
            gateway.part.env = {**gateway.part.env, "SALTGATE_KEEP_JOBS": f"{seconds}s"}
            gateway.start()

    def retention(self) -> None:
        self._keep_jobs(KEEP_SECONDS)
        with self.writers.running(PACE):
            for victim, services in self.victims.items():
                self.hit("retention", victim, partial(self._interrupts_retention, services))
        self.check()
        self._keep_jobs(1)
        # A post that was cut off may have left a running job, which retention must keep.
        tables = ("jobs WHERE ended_at IS NOT NULL", "stored_returns", *SHARED)
        with contextlib.suppress(LabError):
            wait_until("all to expire", lambda: not any(map(self.store.count, tables)), HANGS_AFTER)
        left = {table: count for table in tables if (count := self.store.count(table))}
        require(not left, f"on {self.store.name}, rows are left after all has expired: {left}")


def run_trials(binary: Path, seed: int, rounds: int) -> None:
    with no_strays(), Postgres() as postgres:
        for database, replicas in ((postgres.fresh_database(), 2), (SQLITE, 1)):
            with contextlib.ExitStack() as stack:
                flags = [f"--secret-file={postgres.root}/secret"]
                gateways = [
                    stack.enter_context(Gateway(binary, database, None, 1, flags)) for _ in range(replicas)
                ]
                trial = Trial(gateways, postgres, seed, rounds)
                try:
                    trial.ingest()
                    trial.conversion()
                    trial.retention()
                except Exception:
                    for gateway in gateways:
                        print(f"== saltgate\n{gateway.part.log.read_text(errors='replace')[-4000:]}")
                    raise
                returns = sum(len(job.returns) for job in trial.writers.acknowledged)
                print(f"on {trial.store.name}: none of {returns} acknowledged returns was harmed")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m faults.history", description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 16))
    parser.add_argument("--rounds", type=int, default=1, help="how often each part is killed in each phase")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}")
    run_trials(arguments.binary.resolve(), arguments.seed, arguments.rounds)


if __name__ == "__main__":
    try:
        main()
    except (BrokenPromiseError, LabError) as error:
        sys.exit(f"FAILED: {error}")
