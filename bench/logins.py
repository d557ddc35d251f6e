"""What failing logins cost those who are logged in."""

import collections
import contextlib
import http.client
import json
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench.api import Api
from bench.calls import native_ping
from bench.measure import check, timed
from bench.rig import Rig
from bench.table import Row, ms, times
from lab.host import LOOPBACK, PATIENCE_SECONDS

RATE = 200


def _send_wrong_passwords(port: int, enough: threading.Event) -> None:
    """At a steady rate, whether or not the earlier ones have been answered."""
    start = time.perf_counter()
    attempts: list[http.client.HTTPConnection] = []
    while not enough.wait(max(0, start + len(attempts) / RATE - time.perf_counter())):
        login = {"username": f"user{len(attempts) % 50}", "password": "wrong", "eauth": "file"}
        attempts.append(http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS))
        attempts[-1].request(
            "POST", "/v1/login", json.dumps(login).encode(), {"Content-Type": "application/json"}
        )
    rate = len(attempts) / (time.perf_counter() - start)
    check(rate >= RATE * 0.95, f"only {rate:.0f} logins a second were sent")
    statuses = collections.Counter(attempt.getresponse().status for attempt in attempts)
    check(set(statuses) <= {401, 429, 503}, statuses)


@contextlib.contextmanager
def _wrong_passwords(port: int) -> Iterator[None]:
    enough = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(_send_wrong_passwords, port, enough)
        try:
            yield
        finally:
            enough.set()
        sender.result()


def _pings(api: Api, count: int) -> Iterator[float]:
    for _ in range(count):
        time.sleep(0.1)
        yield timed(lambda: native_ping(api))


def wrong_passwords(rig: Rig) -> Iterator[Row]:
    quiet: list[float] = []
    busy: list[float] = []
    with rig.gateway(on_salt=True) as gateway:
        for _ in range(rig.size(2, 1)):
            quiet += _pings(gateway.api.another(), rig.size(11, 3))
            with _wrong_passwords(gateway.api.port):
                busy += _pings(gateway.api.another(), rig.size(11, 3))
    usual, median = statistics.median(quiet), statistics.median(busy)
    yield Row(
        f"sync `test.ping` while {RATE} wrong passwords a second arrive, median",
        f"{ms(median)} ({times(median / usual)}); slowest {ms(max(busy))}",
        f"without them {ms(usual)}",
        "twice at most",
        median <= 2 * usual,
    )
