"""Which minions have an old version of a package, in a large fleet whose lists nearly all differ."""

import contextlib
import hashlib
import io
import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from bench import generated
from bench.gateway import Gateway
from bench.inventory import PATIENCE, BesideFiles, wait_for_grains
from bench.measure import WrongAnswerError, check, medians
from bench.returner import cursor_on
from bench.rig import Rig
from bench.scheduled import ROLES
from bench.store import Store
from bench.table import Row, mib, ms
from lab.host import wait_until

SITE = "north"
PACKAGES = 1000
ROLE_PACKAGES = 60
PATCH_LEVELS = 6
UPDATES_A_LEVEL = 25
# The share of minions that have a few packages of their own, or a few at another version.
DIFFERING = 0.7
LISTS_A_COPY = 500
BELOW = (3, 0, 14)
# By the system's release: the suffix of its versions, and its OpenSSL at the first patch level.
RELEASES = {
    "11": ("deb11u", (1, 1, 1)),
    "12": ("deb12u", (3, 0, 11)),
    "22.04": ("ubuntu1.", (3, 0, 2)),
    "24.04": ("ubuntu3.", (3, 0, 13)),
    "9.4": ("el9_", (3, 0, 7)),
}
SYLLABLES = ("ar", "bus", "cap", "dev", "gd", "krb", "lz", "mount", "net", "pam", "sql", "tls", "xml", "yaml")


def _name(dice: random.Random) -> str:
    stem = "".join(dice.choices(SYLLABLES, k=3))
    return (
        dice.choice(["lib", "lib", "python3-", ""]) + stem + dice.choice(["", "1", "6", "-common", "-data"])
    )


def _version(dice: random.Random, release: str) -> str:
    return f"{dice.randrange(9)}.{dice.randrange(40)}.{dice.randrange(20)}-1.{RELEASES[release][0]}0"


def _openssl(release: str, level: int) -> tuple[int, ...]:
    major, minor, patch = RELEASES[release][1]
    return major, minor, patch + level


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


@cache
def _names() -> list[str]:
    """All that can be installed."""
    dice = random.Random(23)
    return list(dict.fromkeys(_name(dice) for _ in range(20 * PACKAGES)))


@cache
def _usual(release: str, role: int, level: int) -> dict[str, str]:
    """The list of a system in a role, at a patch level. The systems share most names."""
    dice, of_role = random.Random(release), random.Random(role)
    names = dice.sample(_names()[: PACKAGES * 6 // 5], PACKAGES - ROLE_PACKAGES - 1)
    versions = {name: _version(dice, release) for name in names}
    for update in range(1, level + 1):
        versions |= {name: f"{versions[name][:-1]}{update}" for name in dice.sample(names, UPDATES_A_LEVEL)}
    for name in of_role.sample(_names()[2 * PACKAGES : 3 * PACKAGES], ROLE_PACKAGES):
        versions[name] = _version(of_role, release)
    versions["openssl"] = f"{_dotted(_openssl(release, level))}-1.{RELEASES[release][0]}{level}"
    return {name: f'"{name}":"{version}"' for name, version in sorted(versions.items())}


def _list(number: int) -> tuple[str, str | None]:
    """A minion's packages as JSON, and its version of OpenSSL if that is too old."""
    dice, release = random.Random(number), generated.release(SITE, number)
    level = dice.randrange(PATCH_LEVELS)
    entries = dict(_usual(release, number % len(ROLES), level))
    for _ in range(dice.randint(2, 6) if dice.random() < DIFFERING else 0):
        name = dice.choice(_names()[: dice.choice([PACKAGES, 6 * PACKAGES])])
        entries[name] = f'"{name}":"{_version(random.Random(f"{name} {dice.randrange(3)}"), release)}"'
    old = entries["openssl"].split('"')[3] if _openssl(release, level) < BELOW else None
    return f"{{{','.join(sorted(entries.values()))}}}", old


def _fill(store: Store, minions: int) -> dict[str, str]:
    """Gives the minions that have an old OpenSSL, each with its version."""

    def copy(table: str, rows: list[str]) -> None:
        with cursor_on(store.gateway.database) as cursor:
            cursor.copy_expert(f"COPY {table} FROM STDIN", io.StringIO("".join(rows)), size=1 << 20)

    old, known, owners, now = dict[str, str](), set(), [], time.time_ns() // 1000
    with ThreadPoolExecutor(2) as pool:
        copies = []
        for first in range(0, minions, LISTS_A_COPY):
            lists = []
            for number in range(first, min(first + LISTS_A_COPY, minions)):
                (text, version), name = _list(number), generated.minion_id(SITE, number)
                digest = hashlib.sha256(text.encode()).hexdigest()
                lists += [] if digest in known else [f"{digest}\t{text}\n"]
                known.add(digest)
                owners.append(f"{number + 1}\t{now}\t{SITE}\t{name}\t{digest}\t{{}}\n")
                old |= {name: version} if version else {}
            copies.append(pool.submit(copy, "package_lists (digest, packages)", lists))
            if len(copies) > 2:
                copies.pop(0).result()
        for rest in copies:
            rest.result()
    copy("minion_packages (serial, listed_at, master, minion, list, edits)", owners)
    store.execute(f"UPDATE minion_packages_serial SET last = {minions}")
    store.execute("VACUUM ANALYZE")
    return old


def _has_lists(gateway: Gateway) -> bool:
    time.sleep(0.2)
    with contextlib.suppress(WrongAnswerError):  # It may refuse while it loads them.
        return bool(gateway.api.another().get("/v1/packages?name=openssl&limit=1")["unknown"] == 0)
    return False


def _start(gateway: Gateway, minions: int, *, with_lists: bool) -> float:
    start = time.perf_counter()
    gateway.start()
    wait_until("the census", lambda: "keys and grains" in gateway.part.output(), PATIENCE)
    wait_for_grains(gateway, minions)
    if with_lists:
        wait_until("the lists of packages", partial(_has_lists, gateway), PATIENCE)
    return time.perf_counter() - start


def packages(rig: Rig) -> Iterator[Row]:
    minions, flags = rig.size(100_000, 400), [f"--master-name={SITE}"]
    counts = f"/v1/packages?name=openssl&below={_dotted(BELOW)}"
    page = f"/v1/minions?package=openssl&below={_dotted(BELOW)}"
    with BesideFiles(rig.binary, rig.postgres.fresh_database(), None, minions, flags, SITE) as gateway:
        wait_for_grains(gateway, minions)
        rig.settle()
        gateway.stop()
        bare_start = _start(gateway, minions, with_lists=False)
        rig.settle()
        bare_memory = gateway.memory()
        gateway.stop()
        old = _fill(Store(gateway), minions)
        lists = Store(gateway).count("package_lists")
        start = _start(gateway, minions, with_lists=True)
        rig.settle()

        api = gateway.api.another()
        counted, listed = api.get(counts), api.get(page)
        check({own["version"]: own["count"] for own in counted["items"]} == Counter(old.values()), counted)
        check([own["id"] for own in listed["items"]] == sorted(old)[:100], listed)
        check(listed["total"] == len(old), listed["total"])
        taken = medians({path: partial(api.get, path) for path in (counts, page)}, rig.size(21, 2))
        memory, peak = gateway.memory(), gateway.peak_memory()
    rig.postgres.drop_database(gateway.database)
    fleet = f"{minions:,} minions with {lists:,} different lists of {PACKAGES:,} packages"
    for path, seconds in taken.items():
        yield Row(
            f"`{path}`: {fleet if path == counts else 'the same'}", ms(seconds), "", "100 ms", seconds <= 0.1
        )
    yield Row(
        "the same: memory (RSS), and the time from a start until all is loaded",
        f"{mib(memory - bare_memory)} more; at most {mib(peak)} in all; {start:.1f} s",
        f"without packages {mib(bare_memory)}; {bare_start:.1f} s",
        "100 MiB more",
        memory - bare_memory <= 100 << 20,
    )
