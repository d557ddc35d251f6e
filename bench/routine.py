"""Schedules and webhooks."""

import asyncio
import contextlib
import json
import re
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bench.gateway import SQLITE, Gateway, lines
from bench.measure import check, medians, timed, wait_for_quiet
from bench.rig import Rig
from bench.table import Row, mib, ms, number
from lab.host import LOOPBACK, free_port, wait_until

ALLOW = [f"--webhook-allow={LOOPBACK}/32"]
IDLE_SECONDS = 20


def _put(gateway: Gateway, path: str, body: object) -> None:
    gateway.api.another().request("PUT", path, json.dumps(body).encode(), 201)


def schedules(rig: Rig) -> Iterator[Row]:
    count = rig.size(10_000, 20)
    call = {"tgt": "minion1", "fun": "test.ping"}
    with rig.gateway() as gateway, rig.gateway() as empty:

        def save(name: object, cron: str) -> None:
            _put(gateway, f"/v1/actions/a{name}", {"call": call, "schedule": {"cron": cron}})

        later = (datetime.now(UTC).hour + 12) % 24
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda own: save(own, f"{own % 60} {later} * * *"), range(count)))
        before = [own.processor_time() for own in (gateway, empty)]
        time.sleep(IDLE_SECONDS)
        idle, bare = (
            (own.processor_time() - then) / IDLE_SECONDS
            for own, then in zip((gateway, empty), before, strict=True)
        )
        due = [f"-due{own}" for own in range(20)]
        for name in due:
            save(name, "* * * * *")

        def lateness(name: str) -> float | None:
            run = gateway.api.another().get(f"/v1/actions/a{name}").get("last_run", {})
            if run.get("outcome") != "started":
                return None
            return (datetime.fromisoformat(run["at"]) - datetime.fromisoformat(run["due_at"])).total_seconds()

        time.sleep(62 - time.time() % 60)
        late = [lateness(name) for name in due]
        check(None not in late, late)
        latest = max(own or 0 for own in late)
    yield Row(
        f"idle with {count:,} schedules",
        f"{idle:.2%} of a core",
        f"with none {bare:.2%}",
        "under 1%",
        idle < 0.01,
    )
    yield Row(
        f"the latest start of {len(due)} runs that are due at once, among those",
        ms(latest),
        "",
        "1 s",
        latest <= 1,
    )


class Counting(asyncio.Protocol):
    """Answers 204 to each request, and notes its `webhook-id`."""

    def __init__(self, ids: set[bytes]) -> None:
        self.ids = ids
        self.unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.unread += data
        head, has_head, body = self.unread.partition(b"\r\n\r\n")
        fields = dict(re.findall(rb"(content-length|webhook-id): (\S+)", head))
        if has_head and len(body) == int(fields[b"content-length"]):
            self.ids.add(fields[b"webhook-id"])
            self.unread = b""
            self.transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")


@contextlib.contextmanager
def _receiver(ids: set[bytes]) -> Iterator[str]:
    loop = asyncio.new_event_loop()
    port = free_port()
    server = loop.run_until_complete(loop.create_server(lambda: Counting(ids), LOOPBACK, port))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://{LOOPBACK}:{port}/"
    for step in (server.close, loop.stop):
        loop.call_soon_threadsafe(step)


def _store_burst(gateway: Gateway, burst: bytes) -> None:
    with gateway.api.open_stream("/v1/events?tag=end") as stream:
        heard = stream.recv(1 << 16)
        gateway.push(burst + lines([("end", {})]))
        while b'"end"' not in heard:
            heard += stream.recv(1 << 16)
    # Its reply waits until it is stored, and with it all before it.
    gateway.api.another().post("/v1/local", {"tgt": "minion1", "fun": "test.ping"})


def _throughput(rig: Rig) -> Iterator[Row]:
    count = rig.size(20_000, 200)
    hooks = 100
    ids = set[bytes]()
    burst = lines((f"deploy/{own}", {"number": own, "host": "web1"}) for own in range(count))
    with _receiver(ids) as url, contextlib.ExitStack() as stack:
        gateways = {
            name: stack.enter_context(Gateway(rig.binary, rig.postgres.fresh_database(), None, 1, ALLOW))
            for name in ("none", "many", "one")
        }
        for own in range(hooks):
            _put(
                gateways["many"],
                f"/v1/webhooks/w{own}",
                {"url": url, "tags": [f"team{own}/*", f"*/alert{own}"]},
            )
        _put(gateways["one"], "/v1/webhooks/all", {"url": url, "tags": ["deploy/*"]})
        wait_for_quiet()
        taken = medians(
            {name: partial(_store_burst, gateways[name], burst) for name in ("none", "many")}, rig.size(41, 1)
        )
        wait_for_quiet()
        start = time.perf_counter()
        gateways["one"].push(burst)
        wait_until("all deliveries", lambda: len(ids) == count)
        rate = count / (time.perf_counter() - start)
    more = taken["many"] / taken["none"] - 1
    yield Row(
        f"{count:,} events to a receiver on loopback",
        f"{number(rate)} a second",
        "",
        "1,000 a second",
        rate >= 1000,
    )
    yield Row(
        f"storing {count:,} events, under {hooks} webhooks that match none",
        f"{ms(taken['many'])} ({more:+.1%})",
        f"without webhooks {ms(taken['none'])}",
        "under 5% more",
        more < 0.05,
    )


def _bytes_read(gateway: Gateway) -> int:
    texts = [Path(f"/proc/{pid}/io").read_text() for pid in gateway.part.pids()]
    return sum(int(re.findall(r"rchar: (\d+)", text)[0]) for text in texts)


def _queue(gateway: Gateway, events: list[tuple[str, object]]) -> None:
    def is_queued() -> bool:
        newest = gateway.api.another().get("/v1/webhooks/all/deliveries?limit=1")["items"]
        return bool(newest) and newest[0]["tag"] == events[-1][0]

    gateway.push(lines(events))
    wait_until("the deliveries to be queued", is_queued)


def _read_for_a_small_event(rig: Rig, waiting: int) -> float:
    """On SQLite, where the gateway does all the reading itself. The receiver never answers."""
    small = rig.size(20, 3)
    with (
        socket.create_server((LOOPBACK, 0)) as silent,
        Gateway(rig.binary, SQLITE, None, 1, ALLOW) as gateway,
    ):
        url = f"http://{LOOPBACK}:{silent.getsockname()[1]}/"
        _put(gateway, "/v1/webhooks/all", {"url": url, "tags": ["deploy/*"]})
        large: list[tuple[str, object]] = [(f"deploy/{own}", {"log": "x" * 20_000}) for own in range(waiting)]
        _queue(gateway, [*large, ("deploy/last", {})])
        before = _bytes_read(gateway)
        for own in range(small):
            _queue(gateway, [(f"deploy/small{own}", {})])
        return (_bytes_read(gateway) - before) / small


def _backlog(rig: Rig) -> Iterator[Row]:
    waiting = rig.size(3000, 300)
    behind_many = _read_for_a_small_event(rig, waiting)
    behind_none = _read_for_a_small_event(rig, 0)
    yield Row(
        f"read for each small event, while {waiting:,} deliveries of 20 kB wait",
        mib(behind_many),
        f"with none waiting {mib(behind_none)}",
        "under 1 MiB more",
        behind_many - behind_none < 2**20,
    )


def _slowest_ping_during_a_job(gateway: Gateway, hooks: int) -> float:
    """Until all of the job's returns have been delivered."""
    ids = set[bytes]()
    with _receiver(ids) as url, ThreadPoolExecutor(1) as threads:
        for own in range(hooks):
            hook = {"url": url, "tags": ["salt/job/*/ret/*"], "match": {"fun": "test.echo"}}
            _put(gateway, f"/v1/webhooks/w{own}", hook)

        def run_job() -> None:
            job = gateway.api.another().post(
                "/v1/local", {"tgt": "*", "fun": "test.echo", "arg": ["x" * 1000]}
            )
            check(job["counts"]["succeeded"] == gateway.minions, job["counts"])
            wait_until("all deliveries", lambda: len(ids) == hooks * gateway.minions)

        ping = partial(gateway.api.another().post, "/v1/local", {"tgt": "minion1", "fun": "test.ping"})
        burst = threads.submit(run_job)
        slowest = timed(ping)
        while not burst.done():
            time.sleep(0.02)
            slowest = max(slowest, timed(ping))
        burst.result()
    return slowest


def _burst(rig: Rig) -> Iterator[Row]:
    minions = rig.size(5000, 50)
    hooks = 20
    for store in ("SQLite", "Postgres"):
        slowest = {}
        for count in (0, hooks):
            database = SQLITE if store == "SQLite" else rig.postgres.fresh_database()
            with Gateway(rig.binary, database, None, minions, ALLOW) as gateway:
                slowest[count] = _slowest_ping_during_a_job(gateway, count)
        yield Row(
            f"the slowest other call while {hooks} webhooks carry {minions:,} returns, on {store}",
            ms(slowest[hooks]),
            f"without webhooks {ms(slowest[0])}",
            "1 s",
            slowest[hooks] <= 1,
        )


def webhooks(rig: Rig) -> Iterator[Row]:
    yield from _throughput(rig)
    yield from _backlog(rig)
    yield from _burst(rig)
