"""Installs what the tests and the benchmarks need and the machine lacks. A second run does nothing."""

import fcntl
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from lab import programs, salt
from lab.host import CACHE, LabError, program, run

PROJECT = Path(__file__).resolve().parent.parent
BESIDE_SALT = ["salt-pepper==0.7.6", "psycopg2-binary", "cherrypy"]
TOOLS = ["ruff==0.17.8", "mypy==2.5.0", "schemathesis==4.32.5", "openapi-python-client==0.29.1"]


def once(stamp: Path, wanted: str, what: str, install: Callable[[], object]) -> None:
    """Install unless the stamp, which is written last, says that just this is there."""
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {what}")
        install()
        stamp.write_text(wanted)


def python_environment(folder: Path, requirements: list[str]) -> None:
    def install() -> None:
        run([sys.executable, "-m", "venv", folder.resolve()])
        run([folder / "bin/python", "-m", "pip", "install", "--quiet", "--compile", *requirements])

    wanted = " ".join(requirements)
    once(folder / "installed", wanted, wanted, install)


def tools() -> None:
    python_environment(CACHE / "tools", TOOLS)
    for requirement in TOOLS:
        programs.expose(CACHE / "tools/bin" / requirement.partition("==")[0])


def programs_and_npm_packages() -> None:
    programs.install_missing()
    for lock in PROJECT.glob("tests/*/package-lock.json"):
        install = partial(run, [program("npm"), "ci", "--no-audit", "--no-fund"], lock.parent)
        what = f"the npm packages of {lock.parent.relative_to(PROJECT)}"
        once(lock.parent / "node_modules/.installed", lock.read_text(), what, install)


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        steps = [pool.submit(programs_and_npm_packages), pool.submit(tools)]
        for version in salt.VERSIONS:
            requirements = [f"salt=={version}", *BESIDE_SALT]
            steps.append(pool.submit(python_environment, salt.environment(version), requirements))
        try:
            for step in steps:
                step.result()
        except LabError as error:
            sys.exit(f"setup: {error}")


if __name__ == "__main__":
    main()
