"""The space that scheduled highstates take, and how fast they are stored."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.gateway import lines
from bench.measure import check, timed
from bench.returner import through_pgjsonb
from bench.rig import MINION, Rig
from bench.scheduled import PROGRAMS, Fleet, Run, compact
from bench.store import Store
from bench.table import Row, number, times

MOST_BYTES = 4000
READ_BACK = 20
# The first real run makes every file, and the second is the first that finds them.
FIRST_RUNS = 2


def _check_stored(store: Store, runs: list[Run]) -> None:
    """Those are all of their minions' runs. Some are read back."""
    api = store.gateway.api.another()
    check(api.get("/v1/changes?limit=1")["items"], "no change is stored")
    for minion in sorted({run.minion for run in runs})[:READ_BACK]:
        jids = store.column(f"SELECT jid FROM stored_returns WHERE minion = '{minion}' ORDER BY jid")
        sent = [json.loads(run.value) for run in runs if run.minion == minion]
        read = [api.get(f"/v1/jobs/{jid}")["results"][minion]["return"] for jid in jids]
        check(read == sent, f"the returns of {minion} do not read back equal")


def _size_row(store: Store, what: str, runs: list[Run], growth: int) -> Row:
    each, own = growth / len(runs), statistics.mean(len(run.value) for run in runs)
    return Row(
        f"bytes for each of {len(runs):,} {what}, on {store.name}",
        f"{each:,.0f} ({each / own:.1%})",
        f"the return's own JSON {own:,.0f}",
        f"{MOST_BYTES:,}",
        each <= MOST_BYTES,
    )


def _tree(programs: int) -> str:
    """Ten states for each program, and a command that always runs."""
    states: dict[str, object] = {}
    for index in range(programs):
        name = f"{PROGRAMS[index % len(PROGRAMS)]}{index}"
        folder = f"$LAB/managed/{name}"
        for path in (folder, f"{folder}/conf.d"):
            states[path] = {"file.directory": [{"makedirs": True}, {"mode": "0755"}]}
        for file in range(6):
            settings = [{"name": f"{folder}/conf.d/{file}.conf"}, {"contents": f"limit {file}"}]
            states[f"{name}_config_{file}"] = {"file.managed": [*settings, {"require": [{"file": folder}]}]}
        link = [{"name": f"{folder}/current"}, {"target": f"{folder}/conf.d"}]
        states[f"{name}_link"] = {"file.symlink": link}
        reload = [{"name": f"echo reload {name}"}, {"onchanges": [{"file": f"{name}_config_0"}]}]
        states[f"{name}_reload"] = {"cmd.run": reload}
    states["heartbeat"] = {"cmd.run": [{"name": "date +%s.%N"}]}
    return "#!json\n" + json.dumps(states)


def _real_runs(rig: Rig, count: int) -> list[Any]:
    """The data of their events, from the master's bus."""
    programs, recorded = rig.size(30, 3), []
    rig.salt.write("states/top.sls", {"base": {MINION: ["tree"]}})
    rig.salt.write("states/tree.sls", _tree(programs))
    with rig.bare() as bare:
        for _ in range(count):
            _, data = bare.next_event(f"salt/job/{bare.submit(MINION, 'state.apply')}/ret/{MINION}".__eq__)
            check(data["retcode"] == 0 and len(data["return"]) == 10 * programs + 1, data)
            recorded.append(data)
    return recorded


def return_size(rig: Rig) -> Iterator[Row]:
    runs = list(Fleet(rig.size(320, 16), seed=7).runs(rig.size(12, 3)))
    for database in rig.databases():
        with rig.gateway(database=database) as gateway:
            store = Store(gateway)
            empty = store.size()
            store.fill([run.line() for run in runs], len(runs))
            _check_stored(store, runs)
            yield _size_row(store, "scheduled highstates", runs, store.size() - empty)

    recorded = _real_runs(rig, FIRST_RUNS + rig.size(40, 3))
    real = [Run(MINION, compact(data["return"]), 0) for data in recorded]
    pushed = [lines([(f"salt/job/req/ret/{MINION}", data | {"jid": "req"})]) for data in recorded]
    # In an empty database, so few runs would fit into the first page of each index.
    others = [run.line() for run in runs[:400]]
    for database in rig.databases():
        with rig.gateway(database=database) as gateway:
            store = Store(gateway)
            store.fill(others + pushed[:FIRST_RUNS], len(others) + FIRST_RUNS)
            gateway.api.another().get("/v1/changes?limit=1")  # It waits for the changes to be stored.
            before = store.size()
            for count, line in enumerate(pushed[FIRST_RUNS:], len(others) + FIRST_RUNS + 1):
                store.fill([line], count)
            _check_stored(store, real)
            what = f"further runs of {len(recorded[0]['return'])} states by a real minion"
            yield _size_row(store, what, real[FIRST_RUNS:], store.size() - before)


def highstate_ingest(rig: Rig) -> Iterator[Row]:
    runs = list(Fleet(rig.size(400, 16), seed=11).runs(rig.size(12, 3)))
    pushed, rates = [run.line() for run in runs], []
    for _ in range(rig.size(3, 1)):
        with rig.gateway() as gateway:
            store = Store(gateway)
            rig.settle()
            rates.append(len(runs) / timed(partial(store.fill, pushed, len(runs))))
            _check_stored(store, runs)
    few = enumerate(runs[: rig.size(300, 10)])
    loads = [run.load(f"{jid:020}") | {"return": json.loads(run.value)} for jid, run in few]
    rig.settle()
    ours, theirs = statistics.median(rates), len(loads) / through_pgjsonb(rig, loads)
    yield Row(
        "scheduled highstates stored a second on Postgres",
        f"{number(ours)} ({times(ours / theirs)})",
        f"`pgjsonb` {number(theirs)}",
        "15 times as many",
        ours >= 15 * theirs,
    )
