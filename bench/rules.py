"""What 100 rules add to a call."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench import generated
from bench.gateway import LOCAL_LOGIN, Gateway
from bench.measure import medians, wait_for_quiet
from bench.rig import Rig
from bench.table import Row, ms
from lab.host import run
from lab.salt import Salt

RULES = 100
# None denies the call, so all are tried.
CONDITIONS: dict[str, Callable[[int], dict[str, str]]] = {
    "other functions": lambda number: {"fun": f"module{number}.*", "tgt": "G@role:db"},
    "grains, all tried on its minion": lambda number: {"fun": "test.*", "tgt": f"G@role:other{number}"},
}


@contextlib.contextmanager
def _after_a_pause(_: str) -> Iterator[None]:
    time.sleep(0.25)  # The minion finishes the call before.
    yield


def rules(rig: Rig) -> Iterator[Row]:
    # Rules turn a glob into a list, which the master publishes faster. That would hide their cost.
    minions, call = rig.size(1000, 20), {"tgt": ["web1"], "tgt_type": "list", "fun": "test.ping"}
    with Salt(minions=["web1"]) as salt, contextlib.ExitStack() as stack:
        key = run(["openssl", "rsa", "-pubout", "-in", salt.root / "minion.pem"])
        generated.write_master(salt.root / "master", "north", minions - 1, key)
        gateways = {
            name: stack.enter_context(Gateway(rig.binary, rig.postgres.fresh_database(), salt, 0))
            for name in ["none", *CONDITIONS]
        }
        for name, when in CONDITIONS.items():
            each = [{"name": f"rule{n}", "when": when(n), "then": "deny"} for n in range(RULES)]
            admin = gateways[name].api.another()
            admin.token = admin.post("/v1/login", LOCAL_LOGIN)["token"]
            admin.request("PUT", "/v1/rules", json.dumps({"rules": each}).encode())
        wait_for_quiet()
        submits = {
            name: partial(gateway.api.another().post, "/v1/local/async", call, 202)
            for name, gateway in gateways.items()
        }
        taken = medians(submits, rig.size(151, 2), _after_a_pause)
    for name in CONDITIONS:
        over = taken[name] - taken["none"]
        yield Row(
            f"async submit to one of {minions:,} minions, under {RULES} rules about {name}",
            f"{ms(taken[name])} ({over * 1e3:+.1f} ms)",
            f"without rules {ms(taken['none'])}",
            "under 1 ms more",
            over < 0.001,
        )
