"""Calls and job look-ups, and the memory of a server at rest."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.api import Api
from bench.bare import Bare
from bench.measure import check, kernel_figure, listed, medians, timed, wrk
from bench.rig import BARE, MINION, PEERS, Peer, Rig
from bench.table import Row, mib, ms, number, times
from lab.process import Part

PING = {"tgt": MINION, "fun": "test.ping"}


def lowstate_ping(api: Api) -> None:
    answer = api.lowstate(client="local", **PING)
    check(answer == {MINION: True}, answer)


def native_ping(api: Api) -> str:
    job = api.post("/v1/local", PING)
    check(job["results"][MINION]["return"] is True, job)
    return str(job["jid"])


def _race(
    rig: Rig,
    rounds: int,
    bare_call: Callable[[Bare], object],
    lowstate_call: Callable[[Api], object],
    native_call: tuple[str, Callable[[Api], object]],
) -> tuple[dict[str, float], dict[str, float]]:
    """Median times by saltgate's route, and by peer."""
    with rig.peers() as peers, rig.bare() as bare:
        theirs = {peer.name: partial(lowstate_call, peer.api) for peer in peers}
        slow = medians(theirs, rig.size(21, 2), partial(_alone, {p.name: p.part for p in peers}, bare))
    # One call differs from the next by more than the target allows, so this pair needs many rounds.
    with rig.gateway(on_salt=True) as gateway, rig.bare() as bare:
        ours = {
            "/": partial(lowstate_call, gateway.api),
            native_call[0]: partial(native_call[1], gateway.api),
        }
        alone = partial(_alone, dict.fromkeys(ours, gateway.part), bare)
        taken = medians(ours | {BARE: partial(bare_call, bare)}, rounds, alone)
    return {route: taken[route] for route in ours}, {BARE: taken[BARE], **slow}


@contextlib.contextmanager
def _alone(servers: Mapping[str, Part], bare: Bare, contender: str) -> Iterator[None]:
    """Freeze the other servers, which would read this call's events on the cores that it needs."""
    others = {id(part): part for part in servers.values() if part is not servers.get(contender)}.values()
    for part in others:
        part.freeze()
    bare.catch_up()
    yield
    for part in others:
        part.thaw()
    time.sleep(0.15)  # The minion finishes, and the thawed catch up.


def ping(rig: Rig) -> Iterator[Row]:
    ours, theirs = _race(
        rig, rig.size(201, 2), lambda bare: bare.ping(MINION), lowstate_ping, ("/v1/local", native_ping)
    )
    for route, median in ours.items():
        over = median / theirs[BARE] - 1
        measure, target = f"sync `test.ping` on `{route}`, median", "within 5% of the bare protocol"
        yield Row(measure, f"{ms(median)} ({over:+.1%})", listed(theirs, ms), target, over <= 0.05)


def submit(rig: Rig) -> Iterator[Row]:
    ours, theirs = _race(
        rig,
        rig.size(61, 2),
        lambda bare: bare.submit(MINION, "test.ping"),
        lambda api: api.lowstate(client="local_async", **PING)["jid"],
        ("/v1/local/async", lambda api: api.post("/v1/local/async", PING, 202)["jid"]),
    )
    for route, median in ours.items():
        over = median - theirs[BARE]
        measure, target = f"async submit on `{route}`, median", "within 3 ms of the bare protocol"
        yield Row(measure, f"{ms(median)} ({over * 1e3:+.1f} ms)", listed(theirs, ms), target, over <= 0.003)


def lookup(rig: Rig) -> Iterator[Row]:
    def look_up(api: Api) -> None:
        answer = api.lowstate(client="runner", fun="jobs.lookup_jid", jid=jid)
        check(answer == {MINION: True}, answer)

    @contextlib.contextmanager
    def at_rest(_: str) -> Iterator[None]:
        time.sleep(0.3)  # A peer's runner is still exiting when its answer arrives.
        yield

    with rig.peers() as peers, rig.gateway(on_salt=True) as gateway:
        jid = native_ping(gateway.api)
        apis = {"saltgate": gateway.api} | {peer.name: peer.api for peer in peers}
        taken = medians({name: partial(look_up, api) for name, api in apis.items()}, rig.size(7, 1), at_rest)
    ours = taken.pop("saltgate")
    ratio = min(taken.values()) / ours
    figure = f"{ms(ours)} ({times(ratio)} as fast)"
    yield Row("`jobs.lookup_jid`, median", figure, listed(taken, ms), "200 times as fast", ratio >= 200)


def job_reads(rig: Rig) -> Iterator[Row]:
    connections = rig.size(16, 2)

    def read(api: Api) -> None:
        answer = api.get(f"/jobs/{jid}")
        check(MINION in str(answer["return"]), answer)

    def peer_rate(peer: Peer) -> float:
        # Too slow for wrk, which would not count what is under way when its time is up.
        with ThreadPoolExecutor(connections) as pool:
            apis = [peer.api.another() for _ in range(connections)]
            return connections / timed(lambda: list(pool.map(read, apis)))

    with rig.gateway(on_salt=True) as gateway:
        jid = native_ping(gateway.api)
        read(gateway.api)
        ours = wrk(f"{gateway.api.url}/jobs/{jid}", gateway.api.token, connections, rig.size(5, 1))
    theirs = {}
    for server in PEERS:
        with rig.peers(server) as [peer]:
            read(peer.api)
            theirs[peer.name] = peer_rate(peer)
    ratio = ours / max(theirs.values())
    yield Row(
        f"`GET /jobs/{{jid}}` a second, {connections} connections",
        f"{number(ours)} ({times(ratio)} as many)",
        listed(theirs, number),
        "10,000 times as many",
        ratio >= 10_000,
    )


def embedded_calls(rig: Rig) -> Iterator[Row]:
    with rig.gateway() as gateway:
        script = gateway.write(
            "call.lua",
            """wrk.method = "POST"
            wrk.headers["Content-Type"] = "application/json"
            wrk.body = '{"tgt": "minion1", "fun": "test.ping"}'""",
        )
        rate = wrk(f"{gateway.api.url}/v1/local", gateway.api.token, 64, rig.size(10, 1), script)
        failed = gateway.api.another().get("/v1/jobs?status=failed")["items"]
        check(not failed, failed)
    measure = "sync calls a second, embedded, 64 connections, stored in Postgres"
    yield Row(measure, number(rate), "", "3,000", rate >= 3000)


def memory(rig: Rig) -> Iterator[Row]:
    with rig.peers() as peers, rig.gateway(on_salt=True) as gateway:
        servers = [Peer("saltgate", gateway.api, gateway.part), *peers]
        for server in servers:
            lowstate_ping(server.api)
        time.sleep(2)
        sizes = {server.name: kernel_figure(server.part.pids(), "smaps_rollup", "Pss") for server in servers}
    ours = sizes.pop("saltgate")
    share = ours / min(sizes.values())
    measure = "memory (PSS), idle after a login and a call"
    yield Row(measure, f"{mib(ours)} ({share:.0%})", listed(sizes, mib), "half or less", share <= 0.5)
