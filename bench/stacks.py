"""Stacks: large ones on the embedded engine, and a chain on a real minion."""

import contextlib
import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench.api import Api
from bench.measure import check, growth, listed, medians
from bench.rig import BARE, MINION, Rig
from bench.table import Row, ms
from lab.host import PATIENCE_SECONDS

STEPS = 10
_names = (f"stack{number}" for number in itertools.count())


def _resources(minion: str, count: int, width: int) -> dict[str, object]:
    """`width` chains, side by side."""
    call = {"client": "local", "tgt": minion, "fun": "test.ping"}
    return {
        f"step{step}": {"create": call, "depends_on": [f"step{step - width}"] if step >= width else []}
        for step in range(count)
    }


def _create(api: Api, resources: dict[str, object]) -> tuple[float, float]:
    """How long until the create was answered, and until the stack was complete."""
    name, api = next(_names), api.another()
    body = json.dumps({"name": name, "template": {"resources": resources}}).encode()
    with api.open_stream(f"/v1/events?tag=saltgate/stack/{name}") as stream, stream.makefile("rb") as events:
        stream.settimeout(PATIENCE_SECONDS)
        check(b" 200 " in events.readline(), "the event stream was refused")
        start = time.time()
        api.request("POST", "/v1/stacks", body, 202)
        last = next(line for line in events if b"CREATE_COMPLETE" in line or b"CREATE_FAILED" in line)
        check(b"CREATE_FAILED" not in last, last)
        return api.answered_at - start, time.time() - start


def large_stack(rig: Rig) -> Iterator[Row]:
    few = rig.size(100, 10)
    small, large = [], []
    with rig.gateway() as gateway:
        for _ in range(rig.size(3, 1)):
            small.append(_create(gateway.api, _resources("minion1", few, 10)))
            large.append(_create(gateway.api, _resources("minion1", few * 10, 10)))
    answer = statistics.median(answered for answered, _ in large)
    yield Row(f"a create of {few * 10:,} resources is answered", ms(answer), "", "100 ms", answer <= 0.1)
    totals = [statistics.median(complete for _, complete in runs) for runs in (small, large)]
    yield growth(f"{few:,}, then {few * 10:,} resources are complete", totals[0], totals[1], ms)


def stack_chain(rig: Rig) -> Iterator[Row]:
    step = [{"name": "test.ping"}, {"tgt": MINION}]
    orchestration = {
        f"step{n}": {"salt.function": [*step, {"require": [f"step{n - 1}"] if n else []}]}
        for n in range(STEPS)
    }
    rig.salt.write("states/chain.sls", orchestration)

    def orchestrate() -> None:
        outcome = bare.runner("state.orchestrate", "chain")
        check(outcome["retcode"] == 0 and [*map(len, outcome["data"].values())] == [STEPS], outcome)

    @contextlib.contextmanager
    def alone(contender: str) -> Iterator[None]:
        time.sleep(0.3)
        bare.catch_up()
        if contender != "saltgate":
            gateway.freeze()
        yield
        gateway.thaw()

    with rig.gateway(on_salt=True) as gateway, rig.bare() as bare:
        contenders: dict[str, Callable[[], object]] = {
            "saltgate": partial(_create, gateway.api, _resources(MINION, STEPS, 1)),
            BARE: lambda: [bare.ping(MINION) for _ in range(STEPS)],
        }
        taken = medians(contenders, rig.size(21, 1), alone)
        taken |= medians({"`state.orchestrate`": orchestrate}, rig.size(3, 1), alone)
    ours = taken.pop("saltgate")
    over = ours / taken[BARE] - 1
    measure, target = f"a chain of {STEPS} steps on a real minion, median", "within 10% of the bare protocol"
    yield Row(measure, f"{ms(ours)} ({over:+.1%})", listed(taken, ms), target, over <= 0.1)
