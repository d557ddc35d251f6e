"""The faults. Each breaks something for a few seconds, and returns once all of saltgate's parts are back."""

import contextlib
import random
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import NamedTuple

from bench.api import SALT_LOGIN
from bench.gateway import lines
from faults.checks import require
from faults.load import ASYNC, HANGS_AFTER, Call, Client
from faults.rig import ABSENT_MINION, Rig
from lab.host import connect, wait_until
from lab.service import Service

# What the allocator and the steady load may add to a saltgate whose memory is flat.
FLAT_BYTES = 16 << 20


def hold(rig: Rig) -> None:
    """The longer faults outlast saltgate's time limits on its parts."""
    time.sleep(rig.dice.choice([0.3, 1, 1, 2.5, 2.5, 6]))


def service_of(rig: Rig, part: str) -> tuple[Service, tuple[str, ...]]:
    if part == "master":
        return rig.salt, (part,)
    return (rig.replica if part == "saltgate" else rig.services[part]), ()


def kill(part: str, rig: Rig) -> None:
    service, names = service_of(rig, part)
    rig.load.note_kill(part)
    service.kill(*names)
    rig.load.note_kill(part)
    hold(rig)
    if part == "saltgate":
        rig.replica.part.spawn()  # Its start counts towards the time until the service is back.
    else:
        service.start(*names)
    rig.load.note_kill(part)


def freeze(part: str, rig: Rig) -> None:
    service, names = service_of(rig, part)
    service.freeze(*names)
    hold(rig)
    service.thaw(*names)


def cut(part: str, rig: Rig) -> None:
    proxy = rig.proxies[part]
    before, proxy.cutting = proxy.cuts, random.Random(rig.dice.random())
    hold(rig)
    wait_until("a connection to be cut", lambda: proxy.cuts > before)
    proxy.cutting = None


def stall(part: str, rig: Rig) -> None:
    with ThreadPoolExecutor(16) as clients:  # A burst fills saltgate's pools with connections.
        list(clients.map(rig.load.poster.ask, ["/v1/jobs"] * 32))
    rig.proxies[part].stall()


def hang_up(rig: Rig) -> None:
    before, rig.load.is_hanging_up = len(rig.load.calls), True
    wait_until("clients to hang up", lambda: len(rig.load.calls) > before + 25)
    rig.load.is_hanging_up = False


def step_clock_back(rig: Rig) -> None:
    def is_behind_by(seconds: int) -> bool:
        logged = re.findall(r'"timestamp":"([^"]+)"', rig.replica.part.output()[-2000:])[-1]
        return abs(time.time() - datetime.fromisoformat(logged).timestamp() - seconds) < 1

    step = rig.dice.choice([10, 60, 3600])
    rig.replica.set_clock(-step)
    wait_until("saltgate's clock to step back", lambda: is_behind_by(step), HANGS_AFTER)
    time.sleep(3)  # Then no jid from before the step covers for those after it.
    kill("saltgate", rig)
    rig.replica.part.wait_ready()
    hold(rig)
    rig.replica.set_clock(0)


def fill_disk(rig: Rig) -> None:
    """The disk matters once the store is gone too."""

    def spool_is_full() -> bool:
        return "saltgate_spool_full 1" in rig.load.poster.ask("/metrics").body["text"]

    with rig.replica.full_disk():
        rig.services[rig.store].kill()
        wait_until("the spool to be full", spool_is_full, HANGS_AFTER)
        hold(rig)
    rig.services[rig.store].start()


def kill_with_a_spool(rig: Rig) -> None:
    """What was acknowledged while the store was away is only in the spool when saltgate dies."""
    rig.services[rig.store].kill()
    wait_until("the spool to fill", lambda: any(rig.replica.data.glob("spool/*.spool")), HANGS_AFTER)
    hold(rig)
    rig.load.note_kill("saltgate")
    rig.replica.kill()
    rig.load.note_kill("saltgate")
    rig.services[rig.store].start()
    rig.replica.part.spawn()


def never_read(rig: Rig) -> None:
    """More events than a socket holds go to two streams. The one that reads must get them all."""
    count, tag = 100, f"faults/flood/{time.monotonic_ns()}"
    path = f"/v1/events?tag={tag}"
    with contextlib.ExitStack() as stack:
        deaf, reading = (stack.enter_context(contextlib.closing(rig.load.poster.send(path))) for _ in "12")
        deaf.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        streams = [stack.enter_context(connection.getresponse()) for connection in (deaf, reading)]
        bus = stack.enter_context(connect(str(rig.replica.data / "events.sock")))
        bus.sendall(lines((tag, {"number": number, "text": "x" * 60_000}) for number in range(count)))
        for number in range(count):
            line = next((line for line in streams[1] if line.startswith(b"data:")), b"")
            require(f'"number":{number},'.encode() in line, f"in the place of event {number}: {line[:200]!r}")
        hold(rig)


def overload(rig: Rig) -> None:
    """A third user sends calls that nobody answers, as fast as they are taken or refused.

    The memory check proves that refused calls are not kept: their bodies add up to about twice `FLAT_BYTES`.
    It does not bound the peak during the flood, since it waits for memory to settle first.
    """
    login = {**SALT_LOGIN, "username": "webops", "password": "webops-pw"}
    client = Client(rig.replica.api.port, rig.replica.api.another().post("/v1/login", login)["token"])

    def is_refused(_: int) -> bool:
        call = Call(f"flood-{time.monotonic_ns()}", ASYNC, is_done=True)
        reply = client.ask(ASYNC, {"tgt": ABSENT_MINION, "fun": "test.echo", "arg": ["x" * 30_000]})
        rig.load.hear(call, reply)
        if call.jids:
            rig.load.note(call)
        return reply.is_refusal

    with ThreadPoolExecutor(32) as clients:
        refused = sum(clients.map(is_refused, range(300)))
        warm = rig.replica.memory()
        refused += sum(clients.map(is_refused, range(1200)))
    require(refused, "no call was shed")
    # The calls that were taken may still be on their way to the store, and freed pages go back late.
    what = f"memory to be back near its {warm >> 20} MiB, after {refused} calls were shed"
    wait_until(what, lambda: rig.replica.memory() - warm < FLAT_BYTES, 30)


class Kind(NamedTuple):
    name: str
    do: Callable[[Rig], None]
    # How often it is drawn. A master takes long to start.
    weight: int = 4


KINDS = [
    Kind("kill saltgate", partial(kill, "saltgate"), 8),
    Kind("kill master", partial(kill, "master"), 1),
    *(Kind(f"freeze {part}", partial(freeze, part)) for part in ("saltgate", "master")),
    *(
        Kind(f"{fault.__name__} {part}", partial(fault, part))
        for part in ("postgres", "etcd")
        for fault in (kill, freeze, cut, stall)
    ),
    Kind("hang up", hang_up, 2),
    Kind("step the clock back", step_clock_back),
    Kind("fill the disk", fill_disk),
    Kind("kill with a spool", kill_with_a_spool),
    Kind("never read", never_read, 2),
    Kind("overload", overload, 2),
]
