"""Breaks each part of a running saltgate under load. docs/testing.md says what is checked."""

import argparse
import contextlib
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from faults import history
from faults.checks import BACK_WITHIN, BrokenPromiseError, check_calls, complain, require, seconds_until_back
from faults.kinds import KINDS, Kind
from faults.load import HANGS_AFTER
from faults.replica import may_mount
from faults.rig import Rig, impatient_salt, rig_on
from lab.host import LabError, run, wait_until
from lab.postgres import Postgres
from lab.process import no_strays, reap

PROJECT = Path(__file__).parent.parent
STORES = ("postgres", "etcd")
HISTORY_ROUNDS = 5


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="default: a new one")
    parser.add_argument("--faults", type=int, default=100, help="how many, each kind first (default: 100)")
    parser.add_argument("--binary", type=Path, help="default: a release build, made now")
    parser.add_argument("--short", action="store_true", help="each kind once, with no limit on recovery")
    parser.add_argument("--only", action="append", choices=[kind.name for kind in KINDS], help="this kind")
    parser.add_argument("--store", choices=STORES, help="only the faults that the seed gives this store")
    parser.add_argument("--history", action="store_true", help="only the kills of faults.history")
    return parser.parse_args()


def draw(kinds: list[Kind], count: int, dice: random.Random) -> dict[str, list[Kind]]:
    """The faults for each store."""
    drawn = dice.sample(kinds, len(kinds)) + dice.choices(kinds, [kind.weight for kind in kinds], k=count)
    plan: dict[str, list[Kind]] = {store: [] for store in STORES}
    for kind in drawn[:count]:
        plan["etcd" if "etcd" in kind.name else dice.choices(STORES, [3, 2])[0]].append(kind)
    return plan


def inflict(rig: Rig, kinds: list[Kind]) -> Iterator[float]:
    """Give, for each fault, how long the service took to come back."""
    load = rig.load
    with load.running():
        # With no call made, every check below would pass.
        wait_until("the load to run a command", load.effects.read_text, HANGS_AFTER)
        for kind in kinds:
            print(f"{time.strftime('%T', time.gmtime())} on {rig.store}: {kind.name}", end="", flush=True)
            kind.do(rig)
            back = seconds_until_back(load)
            print(f"; back in {back:.1f} s", flush=True)
            # A call whose client still waits is checked after a later fault.
            with load.resting_after(BACK_WITHIN):
                check_calls(load, [call for call in load.unchecked if call.is_done])
            reap()
            yield back
    wait_until("the clients to finish", lambda: all(call.is_done for call in load.calls), HANGS_AFTER)
    check_calls(load, list(load.unchecked))
    # Once more, from a saltgate that has nothing in memory.
    rig.replica.kill()
    rig.replica.start()
    check_calls(load, load.calls)
    print(f"on {rig.store}: {len(load.calls)} calls, {len(load.effects.read_text().split())} commands run")
    complain(load.complaints)


@contextlib.contextmanager
def log_kept_on_failure(rig: Rig) -> Iterator[None]:
    try:
        yield
    except Exception:
        kept = PROJECT / "target/faults.log"
        kept.parent.mkdir(exist_ok=True)
        parts = rig.replica.parts | rig.salt.parts
        kept.write_text(
            "".join(f"== {name}\n{part.log.read_text(errors='replace')}" for name, part in parts.items())
        )
        print(f"\nthe logs of saltgate and Salt are in {kept}")
        raise


def main() -> None:
    asked = arguments()
    if not asked.binary:
        run(["cargo", "build", "--release", "--locked"], cwd=PROJECT)
    binary = (asked.binary or PROJECT / "target/release/saltgate").resolve()
    kinds = [kind for kind in KINDS if not asked.only or kind.name in asked.only]
    plan = draw(kinds, len(kinds) if asked.short else asked.faults, random.Random(asked.seed))
    print(f"seed {asked.seed}")
    may_mount()
    if asked.history or not (asked.short or asked.only or asked.store):
        history.run_trials(binary, asked.seed, 1 if asked.short else HISTORY_ROUNDS)
    if asked.history:
        return
    recoveries: list[float] = []
    with no_strays(), impatient_salt() as salt, Postgres() as postgres:
        for store in filter(plan.get, [asked.store] if asked.store else STORES):
            with rig_on(store, binary, salt, postgres, asked.seed) as rig, log_kept_on_failure(rig):
                if not rig.replica.has_own_disk:
                    print("no tmpfs can be mounted, so a limit on file sizes stands in for a full disk")
                recoveries += inflict(rig, plan[store])
    slowest = max(recoveries, default=0)
    require(asked.short or slowest <= BACK_WITHIN, f"the service took {slowest:.1f} s to come back")
    print(f"{len(recoveries)} faults did no harm; the slowest recovery took {slowest:.1f} s")


if __name__ == "__main__":
    try:
        main()
    except (BrokenPromiseError, LabError) as error:
        sys.exit(f"FAILED: {error}")
