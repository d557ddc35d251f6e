"""The memory that a highstate takes whose returns are a gigabyte together."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import generated
from bench.api import Api
from bench.bare import frames
from bench.fleet import accepted_keys
from bench.measure import check
from bench.rig import Rig
from bench.table import Row, mib
from lab.host import wait_until

# Their return is 100 KB.
STATES = 455
RETURN_BYTES = 100_000
READERS = 2
# The master holds in its memory what saltgate has not read yet.
AHEAD = 500


def _read(api: Api, path: str, at_least: int) -> None:
    size = sum(map(len, api.chunks(path)))
    check(size >= at_least, (path, size))


def _page(api: Api, path: str, at_least: int) -> None:
    count, query, api = 0, "?limit=100", api.another()
    while query:
        page = api.get(path + query)
        count += len(page["items"])
        query = f"?limit=100&cursor={page['next']}" if page["next"] else ""
    check(count >= at_least, (path, count))


def _run(rig: Rig, api: Api, names: list[str]) -> str:
    call = {"tgt": "minion*", "fun": "state.apply", "timeout": 3600}
    jid = str(api.another().post("/v1/local/async", call, 202)["jid"])

    def has_taken(count: int) -> bool:
        return bool(api.another().get(f"/v1/jobs/{jid}?results=false")["counts"]["succeeded"] >= count)

    with rig.bare() as bare:
        bare.unsubscribe()
        for number, name in enumerate(names):
            data = {
                "id": name,
                "jid": jid,
                "fun": "state.apply",
                "user": "admin",
                "cmd": "_return",
                "retcode": 0,
            }
            states = generated.highstate(name, STATES, set())
            bare.fire(frames([(f"salt/job/{jid}/ret/{name}", {**data, "return": states})]))
            if number % 100 == 0:
                wait_until("saltgate to follow", partial(has_taken, number - AHEAD))
        wait_until("the last return", partial(has_taken, len(names)))
    return jid


def large_job(rig: Rig) -> Iterator[Row]:
    names = [f"minion{number}" for number in range(rig.size(10_000, 150))]
    with accepted_keys(rig, names), rig.gateway(on_salt=True) as gateway, ThreadPoolExecutor(READERS) as pool:
        api, size, jids = gateway.api, len(names) * RETURN_BYTES, list[str]()
        check(api.another().get("/v1/fleet")["total"] > len(names), "the keys are not known")
        time.sleep(3)
        idle = gateway.memory()

        def measured(what: str, work: Callable[[], object]) -> Row:
            gateway.forget_peak_memory()
            start = time.perf_counter()
            work()
            seconds, memory = time.perf_counter() - start, gateway.peak_memory() - idle
            return Row(what, f"{mib(memory)}, in {seconds:.0f} s", "", "under 150 MiB", memory < 150 << 20)

        def at_once(*readers: Callable[[], None]) -> Callable[[], object]:
            return lambda: [done.result() for done in [pool.submit(reader) for reader in readers]]

        running = f"peak memory above idle, {len(names):,} returns of 100 KB: running the job"
        yield measured(running, lambda: jids.append(_run(rig, api, names)))
        job = f"/v1/jobs/{jids[0]}"
        whole = [partial(_read, api, path, size) for path in (job, job.removeprefix("/v1"))]
        yield measured("the same: reading it whole on `/v1` and on `/jobs/{jid}` at once", at_once(*whole))
        paged = [partial(_page, api, f"{job}/{part}", len(names)) for part in ("results", "events")]
        yield measured("the same: paging its results and its events at once", at_once(*paged))
