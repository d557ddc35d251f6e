"""Schedules and webhooks."""

import asyncio
import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bench.gateway import Gateway, lines
from bench.measure import check, medians, wait_for_quiet
from bench.rig import Rig
from bench.table import Row, ms, number
from lab.host import LOOPBACK, free_port, wait_until

ALLOW = [f"--webhook-allow={LOOPBACK}/32"]
IDLE_SECONDS = 20


def _put(gateway: Gateway, path: str, body: object) -> None:
    gateway.api.another().request("PUT", path, json.dumps(body).encode(), 201)


def _cpu_seconds(gateway: Gateway) -> float:
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in gateway.part.pids()]
    return sum(int(own[11]) + int(own[12]) for own in stats) / os.sysconf("SC_CLK_TCK")


def schedules(rig: Rig) -> Iterator[Row]:
    count, call = rig.size(10_000, 20), {"tgt": "minion1", "fun": "test.ping"}
    with rig.gateway() as gateway, rig.gateway() as empty:

        def save(name: object, cron: str) -> None:
            _put(gateway, f"/v1/actions/a{name}", {"call": call, "schedule": {"cron": cron}})

        later = (datetime.now(UTC).hour + 12) % 24
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda own: save(own, f"{own % 60} {later} * * *"), range(count)))
        before = [_cpu_seconds(own) for own in (gateway, empty)]
        time.sleep(IDLE_SECONDS)
        idle, bare = (
            (_cpu_seconds(own) - then) / IDLE_SECONDS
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
        self.ids, self.unread = ids, b""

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
    loop, port = asyncio.new_event_loop(), free_port()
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


def webhooks(rig: Rig) -> Iterator[Row]:
    count, hooks, ids = rig.size(20_000, 200), 100, set[bytes]()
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
