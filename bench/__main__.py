"""Measures saltgate beside its peers, and rewrites the table in docs/performance.md."""

import argparse
import contextlib
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import (
    calls,
    deploys,
    fleet,
    highstates,
    history,
    history_queries,
    inventory,
    large_job,
    large_job_speed,
    logins,
    masters,
    packages,
    returner,
    rollouts,
    routine,
    rules,
    stacks,
    streams,
    table,
    work,
)
from bench.baseline import RELEASE
from bench.rig import Rig
from bench.table import Row
from lab.host import program, run
from lab.process import no_strays
from lab.salt import VERSIONS

PROJECT = Path(__file__).resolve().parent.parent
# Those that leave Postgres with work to do come last.
BENCHMARKS: list[Callable[[Rig], Iterator[Row]]] = [
    calls.ping,
    calls.submit,
    calls.lookup,
    masters.masters,
    calls.job_reads,
    calls.memory,
    work.idle,
    logins.wrong_passwords,
    rules.rules,
    rollouts.waves,
    deploys.turns,
    stacks.stack_chain,
    streams.fan_out,
    streams.open_streams,
    streams.churn,
    streams.socket_fan_out,
    stacks.large_stack,
    fleet.fleet,
    fleet.embedded_fleet,
    rollouts.large_rollout,
    deploys.shared_rule,
    work.wave_cost,
    work.waiting,
    calls.embedded_calls,
    inventory.preview,
    inventory.inventory,
    routine.schedules,
    routine.webhooks,
    highstates.return_size,
    highstates.highstate_ingest,
    returner.returner,
    history.job_pages,
    history_queries.history_queries,
    packages.packages,
    large_job_speed.large_job_speed,
    large_job.large_job,
]
BY_NAME = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", metavar="NAME,…", default=",".join(BY_NAME), help=", ".join(BY_NAME))
    parser.add_argument("--binary", type=Path, help="measure this binary, not a new release build")
    parser.add_argument("--baseline", type=Path, help=f"a release build of {RELEASE}; default: one made once")
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, to try a benchmark; leaves the docs"
    )
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",")
    if unknown := set(arguments.only) - set(BY_NAME):
        parser.error(f"no benchmark is called {', '.join(unknown)}; there are {', '.join(BY_NAME)}")
    return arguments


def release_build() -> Path:
    print("building saltgate", file=sys.stderr)
    run([program("cargo"), "build", "--release", "--locked", "--target-dir=target"], PROJECT)
    return PROJECT / "target/release/saltgate"


def measure(rig: Rig, name: str) -> list[Row]:
    start = time.monotonic()
    rows = list(BY_NAME[name](rig))
    print(*(row.line(name) for row in rows), sep="\n")
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return rows


def main() -> None:
    arguments = parse_arguments()
    binary = arguments.binary.resolve() if arguments.binary else release_build()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    measured, broken = {}, []
    with no_strays(), contextlib.ExitStack() as services:
        rig = Rig(binary, arguments.quick, services, arguments.baseline)
        for name in arguments.only:
            try:
                measured[name] = measure(rig, name)
            except Exception:
                # One that breaks must not cost the figures of the others, nor keep its old ones.
                traceback.print_exc()
                broken.append(name)
                measured[name] = [Row("did not run to its end", "", "", "", False)]
    if not arguments.quick:
        postgres = run([program("postgres"), "--version"]).split()[2]
        setting = f"Measured on {table.hardware()}, with Salt {VERSIONS[0]} and Postgres {postgres}."
        table.rewrite(PROJECT / "docs/performance.md", list(BY_NAME), measured, setting)
    if broken:
        sys.exit(f"these benchmarks broke: {', '.join(broken)}")


if __name__ == "__main__":
    main()
