"""Events on their way to many SSE clients."""

import contextlib
import select
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from bench.api import Api
from bench.bare import Bare, frames
from bench.gateway import lines
from bench.measure import check, timed, wait_for_quiet
from bench.rig import PEERS, Rig
from bench.table import Row, mib, ms, number
from lab.host import wait_until

TAG = "bench/event"
# Deliveries are counted by a byte that nothing else in a stream holds, which is far cheaper than parsing.
COUNTED, GREETING = b"^", b"`"
EVENT = (TAG, {"mark": COUNTED.decode(), "pad": "x" * 200})
HELLO = [(TAG, {"mark": GREETING.decode()})]
SILENCE_SECONDS = 3
LONGEST_BURST_SECONDS = 15


class Audience:
    """Open streams, each of which is known to receive events."""

    def __init__(self, api: Api, path: str, count: int, greet: Callable[[], None]) -> None:
        self._poll, self._buffer = select.epoll(), bytearray(1 << 18)
        self._streams = {}
        for opened in range(1, count + 1):
            stream = api.open_stream(path)
            self._streams[stream.fileno()] = stream
            self._poll.register(stream, select.EPOLLIN)
            if opened % 100 == 0:
                stream.recv(1, socket.MSG_PEEK)  # Keeps within the server's queue of connections.
        self._deaf = set(self._streams)
        wait_until("every stream to carry events", partial(self._all_hear, greet), 60)

    def _all_hear(self, greet: Callable[[], None]) -> bool:
        greet()
        while arrivals := list(self._read(GREETING, 0.5)):
            self._deaf -= {stream for stream, found in arrivals if found}
        return not self._deaf

    def _read(self, mark: bytes, seconds: float) -> Iterator[tuple[int, int]]:
        for stream, _ in self._poll.poll(seconds, len(self._streams)):
            size = self._streams[stream].recv_into(self._buffer)
            if not size:
                self._poll.unregister(stream)
            yield stream, self._buffer.count(mark, 0, size)

    def deliveries(self, due: int, between_reads: Callable[[int], object] = bool) -> tuple[int, float]:
        """Read until `due` have come or they stop: how many came, and in how long."""
        seen = 0
        start = last = time.perf_counter()
        while seen < due and time.perf_counter() < min(last + SILENCE_SECONDS, start + LONGEST_BURST_SECONDS):
            between_reads(seen)
            if found := sum(found for _, found in self._read(COUNTED, 0.1)):
                seen, last = seen + found, time.perf_counter()
        return seen, last - start

    def close(self) -> None:
        self._poll.close()
        for stream in self._streams.values():
            stream.close()


class Burst(NamedTuple):
    rate: float
    arrived: float

    def __str__(self) -> str:
        return f"{number(self.rate)}, {self.arrived:.1%} arrive"


def _fire(bare: Bare, events: int) -> threading.Thread:
    thread = threading.Thread(target=bare.fire, args=[frames([EVENT] * events)], daemon=True)
    thread.start()
    return thread


def _bus_rate(rig: Rig, events: int) -> float:
    """Events a second that the master sends to a lone subscriber."""
    with rig.bare() as bare:
        wait_for_quiet()
        _fire(bare, events)
        return events / timed(lambda: [bare.next_event(TAG.__eq__) for _ in range(events)])


def _burst(rig: Rig, api: Api, streams: int, events: int) -> Burst:
    with rig.bare() as bare:
        bare.unsubscribe()
        with contextlib.closing(
            Audience(api, "/events", streams, partial(bare.fire, frames(HELLO)))
        ) as audience:
            wait_for_quiet()
            firing = _fire(bare, events)
            # Reading in gulps leaves the cores to the master and the server.
            seen, seconds = audience.deliveries(streams * events, lambda _: time.sleep(0.005))
        firing.join()
    return Burst(seen / seconds if seen else 0, seen / (streams * events))


def fan_out(rig: Rig) -> Iterator[Row]:
    streams, events = rig.size(50, 5), rig.size(4000, 200)
    bus_rates, bursts, theirs = [], [], []
    for _ in range(rig.size(7, 1)):
        bus_rates.append(_bus_rate(rig, events) * streams)
        with rig.gateway(on_salt=True) as gateway:
            bursts.append(_burst(rig, gateway.api, streams, events))
    for server in PEERS:
        with rig.peers(server) as [peer]:
            # A smaller burst, or the master would be sending salt-api its copies for minutes.
            theirs.append(f"{peer.name} {_burst(rig, peer.api, streams, events // 2)}")
    bus = statistics.median(bus_rates)
    ours = Burst(statistics.median(burst.rate for burst in bursts), min(burst.arrived for burst in bursts))
    yield Row(
        f"event deliveries a second from the master's bus, {streams} streams",
        f"{ours} ({ours.rate / bus:.0%} of the bus)",
        "; ".join([f"the bus's rate, for each stream, {number(bus)}", *theirs]),
        "all arrive, at 90% of the bus's rate",
        ours.arrived == 1 and ours.rate >= 0.9 * bus,
    )


def open_streams(rig: Rig) -> Iterator[Row]:
    streams = rig.size(10_000, 200)
    with rig.gateway() as gateway:
        time.sleep(2)  # The login's password hash hands its memory back.
        before = gateway.memory()
        greet = partial(gateway.push, lines(HELLO))
        with contextlib.closing(Audience(gateway.api, f"/v1/events?tag={TAG}", streams, greet)) as audience:
            delays = []
            for _ in range(7):
                time.sleep(0.2)
                gateway.push(lines([EVENT]))
                seen, seconds = audience.deliveries(streams)
                check(seen == streams, f"the event reached {seen} streams")
                delays.append(seconds)
            each = (gateway.memory() - before) / streams / 1024
    delay = statistics.median(delays)
    yield Row(f"memory for each of {streams:,} open streams", f"{number(each)} KiB", "", "20 KiB", each <= 20)
    yield Row("one event reaches them all, median", ms(delay), "", "250 ms", delay <= 0.25)


def churn(rig: Rig) -> Iterator[Row]:
    streams = rig.size(1000, 20)

    def come_and_go() -> tuple[int, int]:
        """Give the open files and the memory, once all is quiet again."""
        for _ in range(streams):
            api = gateway.api.another()
            for _ in range(10):
                api.get(f"/jobs/{jid}")
        with contextlib.closing(
            Audience(gateway.api, "/events", streams, partial(gateway.push, lines(HELLO)))
        ):
            pass
        time.sleep(rig.size(15, 1))
        return gateway.open_files(), gateway.memory()

    with rig.gateway() as gateway:
        jid = gateway.api.post("/v1/local", {"tgt": "*", "fun": "test.ping"})["jid"]
        gateway.push(lines(HELLO))
        time.sleep(rig.size(15, 1))
        rounds = [(gateway.open_files(), gateway.memory()), *(come_and_go() for _ in range(3))]
    files, memory = zip(*rounds, strict=True)
    yield Row(
        f"at rest, then after each round of {streams * 10:,} requests and {streams:,} dropped streams",
        f"{', '.join(map(str, files))} open files; {', '.join(map(mib, memory))}",
        "",
        "back where they were: within 2 files and 10%",
        files[-1] <= files[0] + 2 and memory[-1] <= memory[0] * 1.1,
    )


def socket_fan_out(rig: Rig) -> Iterator[Row]:
    streams, events, step, lead = rig.size(1000, 20), rig.size(5000, 1000), 100, 500
    batch, sent = lines([EVENT] * step), 0

    def keep_ahead(seen: int) -> None:
        """Push as fast as the streams are read, since what outruns them for long ends in a gap."""
        nonlocal sent
        while sent < min(events, seen // streams + lead):
            gateway.push(batch)
            sent += step

    with rig.gateway() as gateway:
        greet = partial(gateway.push, lines(HELLO))
        with contextlib.closing(Audience(gateway.api, f"/v1/events?tag={TAG}", streams, greet)) as audience:
            seen, seconds = audience.deliveries(streams * events, keep_ahead)
    check(seen, "no event arrived")
    ours = Burst(seen / seconds, seen / (streams * events))
    measure = f"event deliveries a second from the bus's own socket, {streams:,} streams"
    yield Row(measure, str(ours), "", "1,000,000", ours.arrived == 1 and ours.rate >= 1e6)
