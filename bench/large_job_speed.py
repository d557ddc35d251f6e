"""The time that a highstate on very many minions takes to store and to read, beside an earlier release."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bench.baseline import RELEASE
from bench.gateway import Gateway, lines
from bench.measure import check, timed
from bench.rig import Rig
from bench.scheduled import Fleet, Run
from bench.store import Store
from bench.table import Row, ms, times

# Their return is 100 KB.
STATES = 306
COMPARED = 20


def _store(rig: Rig, gateway: Gateway, runs: list[Run]) -> tuple[str, float]:
    jid = datetime.now(UTC).strftime("%Y%m%d%H%M%S%f")
    load = {"jid": jid, "fun": "state.apply", "user": "root", "arg": [], "tgt": "*", "tgt_type": "glob"}
    new = lines([(f"salt/job/{jid}/new", load | {"minions": [run.minion for run in runs]})])
    pushed = [new, *(run.line(jid) for run in runs)]
    rig.settle()
    return jid, timed(partial(Store(gateway).fill, pushed, len(runs)))


def _forget(rig: Rig, gateway: Gateway) -> None:
    """So that the next read is from the store."""
    gateway.stop()
    gateway.start()
    rig.settle()


def _read(gateway: Gateway, jid: str, runs: list[Run]) -> float:
    chunks: list[bytes] = []
    taken = timed(lambda: chunks.extend(gateway.api.chunks(f"/v1/jobs/{jid}")))
    text = b"".join(chunks)
    check(text.count(b'"__run_num__"') == len(runs) * STATES, "states are missing")
    for run in runs[:: max(len(runs) // COMPARED, 1)]:
        key = f'"{run.minion}":'.encode()
        start = text.index(key) + len(key)
        result, _ = json.JSONDecoder().raw_decode(text[start : start + 2 * len(run.value)].decode())
        check(result["return"] == json.loads(run.value), f"the return of {run.minion} differs")
    return taken


def _show(gateway: Gateway, jid: str, runs: list[Run]) -> float:
    settings = {"HOME": str(gateway.root), "SALTGATE_URL": gateway.api.url}
    settings["SALTGATE_TOKEN"] = gateway.api.token
    shown = gateway.root / "shown"
    with shown.open("wb") as output:
        start = time.perf_counter()
        done = subprocess.run(
            [gateway.binary, "jobs", jid], env=settings, stdout=output, stderr=subprocess.PIPE
        )
        taken = time.perf_counter() - start
    check(done.returncode == any(run.retcode for run in runs), (done.returncode, done.stderr))
    summary = shown.read_text().splitlines()[-1]
    states = sum(run.value.count('"__run_num__"') for run in runs)
    minions, *counts = map(int, re.findall(r"\d+", summary))
    check(summary.startswith("states on all") and (minions, sum(counts)) == (len(runs), states), summary)
    return taken


def _times(rig: Rig, binary: Path, large: list[Run], small: list[Run]) -> list[float]:
    with Gateway(binary, rig.postgres.fresh_database(), None, 1) as gateway:
        jid, storing = _store(rig, gateway, large)
        _forget(rig, gateway)
        reading = _read(gateway, jid, large)
    rig.postgres.drop_database(gateway.database)
    with Gateway(binary, rig.postgres.fresh_database(), None, 1) as gateway:
        (jid, _), showing = _store(rig, gateway, small), []
        for _ in range(rig.size(3, 1)):
            _forget(rig, gateway)
            showing.append(_show(gateway, jid, small))
    rig.postgres.drop_database(gateway.database)
    return [storing, reading, statistics.median(showing)]


def large_job_speed(rig: Rig) -> Iterator[Row]:
    baseline = rig.baseline
    large = list(Fleet(rig.size(10_000, 60), seed=13, states=STATES).runs(1))
    small = list(Fleet(rig.size(3000, 30), seed=17).runs(1))
    measures = [
        f"a job of {len(large):,} returns of 100 KB: storing it",
        "the same: reading it whole on `/v1`",
        f"`saltgate jobs JID` for a highstate on {len(small):,} minions",
    ]
    now, then = (_times(rig, binary, large, small) for binary in (rig.binary, baseline))
    for measure, ours, theirs in zip(measures, now, then, strict=True):
        figures = f"{ms(ours)} ({times(theirs / ours)} as fast)"
        yield Row(measure, figures, f"release {RELEASE} {ms(theirs)}", "a fifth", 5 * ours <= theirs)
