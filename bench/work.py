"""The cost of work that waits, of a wave in a large fleet, and of an idle gateway."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench.gateway import Gateway
from bench.measure import check, wait_for_quiet
from bench.rig import Rig
from bench.table import Row, mib, ms, number, times
from lab.host import wait_until

PING = {"tgt": "*", "fun": "test.ping"}


def _loopback_bytes_a_second(seconds: int) -> float:
    """In the quietest of three periods: the fleet is still storing what the rollouts' pings have shown."""
    counter = Path("/sys/class/net/lo/statistics/rx_bytes")
    counts = [int(counter.read_text())]
    for _ in range(3):
        time.sleep(seconds)
        counts.append(int(counter.read_text()))
    return min(later - earlier for earlier, later in itertools.pairwise(counts)) / seconds


def waiting(rig: Rig) -> Iterator[Row]:
    minions = rig.size(10_000, 100)
    rollouts = rig.size(50, 2)
    quiet = rig.size(20, 1)
    tomorrow = {"batch": 100, "not_before": (datetime.now(UTC) + timedelta(days=1)).isoformat()}
    with rig.gateway(minions=minions) as gateway:

        def add(count: int, **fields: object) -> None:
            for _ in range(count):
                job = gateway.api.another().post("/v1/local/async", PING | tomorrow | fields, 202)
                check(job["phase"] == "scheduled", job)
            time.sleep(quiet)

        add(rollouts // 5 + 1)
        before = gateway.memory()
        add(rollouts)
        each = max(gateway.memory() - before, 0) / rollouts
        without = _loopback_bytes_a_second(quiet)
        add(rig.size(10, 1), fun="test.echo", arg=["x" * 900_000])
        with_them = _loopback_bytes_a_second(quiet)
    measure = f"memory for each of {rollouts} rollouts that wait, on {minions:,} minions"
    yield Row(measure, mib(each), "", "under 0.25 MiB", each < 0.25 * 2**20)
    yield Row(
        "an idle gateway's traffic with Postgres, with ten more that have arguments of 900 kB",
        f"{with_them / 1024:.1f} KiB a second",
        f"without them {without / 1024:.1f} KiB",
        "under 1 KiB more",
        with_them - without < 1024,
    )


def _processor_time_of_a_wave(rig: Rig, minions: int, waves: int) -> float:
    with rig.gateway(minions=minions) as gateway:

        def after(wave: int) -> tuple[int, float]:
            """Postgres is asked, since a look at the job would cost the gateway time of its own."""

            def sent() -> int:
                return int(rig.postgres.sql(gateway.database, "SELECT count(*) FROM rollout_ledger")) // 5

            wait_until("the waves to go out", lambda: sent() >= wave, 300)
            return sent(), gateway.processor_time()

        job = "/v1/jobs/" + gateway.api.post("/v1/local/async", PING | {"batch": [5]}, 202)["jid"]
        # The ping before the waves gives the fleet news of every minion, which is no cost of theirs.
        gateway.api.post(f"{job}/pause", {})
        wait_for_quiet()
        gateway.api.another().post(f"{job}/resume", {})
        first, began = after(after(0)[0] + waves // 10)
        last, ended = after(first + waves)
        check(last * 5 < minions, "the rollout has ended before the second look")
        return (ended - began) / (last - first)


def wave_cost(rig: Rig) -> Iterator[Row]:
    few = rig.size(5_000, 2_000)
    waves = rig.size(600, 10)
    small, large = (_processor_time_of_a_wave(rig, minions, waves) for minions in (few, few * 10))
    ratio = large / max(small, 1e-6)
    measure = f"processor time for a wave of five: {few:,}, then {few * 10:,} embedded minions"
    yield Row(
        measure, f"{ms(small)}, then {ms(large)} ({times(ratio)})", "", "1.5 times at most", ratio <= 1.5
    )


def idle(rig: Rig) -> Iterator[Row]:
    seconds = rig.size(60, 2)
    database = rig.postgres.fresh_database()
    name = database.rpartition("/")[2]
    count = f"SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = '{name}'"
    secret = [f"--secret-file={rig.postgres.root}/{name}.secret"]
    with contextlib.ExitStack() as stack:
        for replicas in ("one replica", "each of two"):
            stack.enter_context(Gateway(rig.binary, database, rig.salt, 0, secret))
            # Postgres counts a connection's transactions up to ten seconds late.
            time.sleep(seconds / 4)
            before = int(rig.postgres.sql(rig.postgres.url(), count))
            time.sleep(seconds)
            rate = (int(rig.postgres.sql(rig.postgres.url(), count)) - before) / seconds
            rate /= 1 if replicas == "one replica" else 2
            yield Row(
                f"transactions a second on Postgres, {replicas}", number(rate), "", "5 at most", rate <= 5
            )
