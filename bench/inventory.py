"""Questions about a large fleet, answered from its masters' generated files."""

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from bench import generated
from bench.gateway import Gateway, lines
from bench.measure import LINEAR, check, medians, timed, wait_for_quiet
from bench.rig import Rig
from bench.table import Row, mib, ms, times
from lab.host import run, wait_until
from lab.process import Part, listening_on
from lab.salt import Salt

SITES = ("north", "east", "south", "west")
TARGET = "G@os:Debian and G@osrelease:11 and not G@role:db"
FILTER = urlencode({"tgt": TARGET, "tgt_type": "compound"})
QUESTIONS = {
    "a filtered page": f"/v1/minions?{FILTER}&health=in_sync&grains=osrelease,ipv4",
    "a count by grain": "/v1/fleet?by=osfinger",
    "the failing states": "/v1/fleet/states",
}
PATIENCE = 900


@dataclass
class BesideFiles(Gateway):
    """Its master is only files, so it never gets ready. `api` is logged in as the local `admin`."""

    site: str = ""

    def prepare(self) -> None:
        super().prepare()
        self.write("etc/master", {"root_dir": "$LAB/master"})
        generated.write_master(self.root / "master", self.site, self.minions, "a key")

    def engine_flag(self) -> str:
        return f"--salt-config={self.root}/etc"

    def is_ready(self, part: Part) -> bool:
        return listening_on(self.api.port)(part)


def _count(gateway: Gateway, path: str) -> int:
    return int(gateway.api.another().get(path)["total"])


def wait_for_grains(gateway: Gateway, minions: int) -> None:
    def has_all() -> bool:
        time.sleep(0.2)
        return _count(gateway, "/v1/fleet?grain=kernel&value=Linux") == minions

    wait_until("the grains", has_all, PATIENCE)


@contextlib.contextmanager
def four_masters(rig: Rig, minions: int) -> Iterator[Gateway]:
    """Gives the first one's replica, once that knows the grains and the health of all."""
    database, each = rig.postgres.fresh_database(), minions // len(SITES)
    with contextlib.ExitStack() as stack:
        replicas = []
        for site in SITES:
            flags = [f"--master-name={site}", f"--secret-file={rig.postgres.root}/secret"]
            replica = stack.enter_context(BesideFiles(rig.binary, database, None, each, flags, site))
            replica.push(
                lines(generated.highstates(site, each, datetime.now(UTC).strftime("%Y%m%d%H%M%S%f")))
            )
            replicas.append(replica)
            known = partial(_knows_all, replicas[0], each * len(replicas))
            wait_until(f"the minions of {site} to be known", known, PATIENCE)
        wait_for_quiet()
        yield replicas[0]


def _knows_all(gateway: Gateway, minions: int) -> bool:
    time.sleep(0.5)
    has_grains = _count(gateway, "/v1/fleet?grain=kernel&value=Linux") == minions
    return has_grains and _count(gateway, "/v1/fleet?health=unknown") == 0


def _ask(rig: Rig, gateway: Gateway) -> dict[str, float]:
    api = gateway.api.another()
    check(all(api.get(path).get("items") or api.get(path)["groups"] for path in QUESTIONS.values()), "empty")
    return medians({name: partial(api.get, path) for name, path in QUESTIONS.items()}, rig.size(21, 2))


def _restart(gateway: Gateway, minions: int) -> Row:
    gateway.stop()
    start = time.perf_counter()
    gateway.start()
    gateway.api.another().get("/v1/jobs?limit=1")
    serves = time.perf_counter() - start
    wait_until("the census", lambda: "keys and grains" in gateway.part.output(), PATIENCE)
    check(_count(gateway, "/v1/fleet") == minions, "the fleet is not whole")
    whole = time.perf_counter() - start
    (census,) = (json.loads(line) for line in gateway.part.output().splitlines() if "keys and grains" in line)
    read = census.get("fields", census)["minions"]
    return Row(
        f"a restart with {minions:,} minions",
        f"serves in {ms(serves)}; has the fleet in {whole:.1f} s, and reads {read} minions' files",
        "",
        "serves within a second, and reads only what changed",
        serves <= 1 and read == 0,
    )


def inventory(rig: Rig) -> Iterator[Row]:
    few = rig.size(10_000, 200)
    with four_masters(rig, few) as gateway:
        small = _ask(rig, gateway)
    with four_masters(rig, few * 10) as gateway:
        for name, large in _ask(rig, gateway).items():
            yield Row(
                f"{name}: {few:,}, then {few * 10:,} minions on four masters",
                f"{ms(small[name])}, then {ms(large)} ({times(large / small[name])})",
                "",
                f"under 100 ms, and {times(LINEAR)} at most",
                large < 0.1 and large <= small[name] * LINEAR,
            )
        # The events and the jobs that told of their health leave memory meanwhile.
        time.sleep(rig.size(35, 0))
        memory = gateway.memory()
        restart = _restart(gateway, few * 10)
        yield restart
        yield Row(
            f"memory (RSS) with {few * 10:,} minions",
            f"{mib(memory)}; at most {mib(gateway.peak_memory())} after a restart",
            "",
            "under 300 MiB",
            max(memory, gateway.peak_memory()) < 300 << 20,
        )


def _preview_by_salt(salt: Salt) -> list[str]:
    command: list[str | Path] = [salt.bin / "salt", "-c", salt.config_dir, "--out=json", "--preview-target"]
    return sorted(json.loads(run([*command, "-C", TARGET])))


def preview(rig: Rig) -> Iterator[Row]:
    minions = rig.size(10_000, 200)
    with Salt(minions=[]) as salt:
        key = run(["openssl", "rsa", "-pubout", "-in", salt.root / "minion.pem"])
        generated.write_master(salt.root / "master", SITES[0], minions, key)
        with Gateway(rig.binary, rig.postgres.fresh_database(), salt, 0) as gateway:
            wait_for_grains(gateway, minions)
            wait_for_quiet()
            listed: list[str] = []

            def by_saltgate() -> None:
                api, cursor = gateway.api.another(), "&cursor="
                listed.clear()
                while cursor:
                    page = api.get(f"/v1/minions?{FILTER}&limit=1000{cursor}")
                    listed.extend(minion["id"] for minion in page["items"])
                    cursor = f"&cursor={page['next']}" if page["next"] else ""

            ours = medians({"saltgate": by_saltgate}, rig.size(21, 2))["saltgate"]
            theirs = sorted(
                timed(lambda: check(_preview_by_salt(salt) == listed, "they differ")) for _ in range(3)
            )[1]
    yield Row(
        f"the {len(listed):,} minions of a compound grain target, out of {minions:,}",
        f"{ms(ours)} ({times(theirs / ours)} as fast)",
        f"`salt --preview-target` {ms(theirs)}",
        "100 times as fast",
        theirs >= 100 * ours,
    )
