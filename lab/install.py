"""Installs what the tests and the benchmarks need and the machine lacks. A second run does nothing."""

import fcntl
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from lab import programs, salt
from lab.host import CACHE, LabError, program, run

PROJECT = Path(__file__).resolve().parent.parent
# pepper imports `pkg_resources`, which later versions of setuptools lack.
BESIDE_SALT = ["salt-pepper==0.7.6", "setuptools<81", "psycopg2-binary", "cherrypy"]
TOOLS = ["ruff==0.17.8", "mypy==2.5.0", "schemathesis==4.32.5", "openapi-python-client==0.29.1"]
LIBRARIES = ["standardwebhooks==1.0.0"]
# Starting Salt is most of what the tests cost. Its loaders go through each file in a `__pycache__`, so
# bytecode goes elsewhere, and is compiled on first use. Collecting garbage less often speeds up imports.
STARTUP = (
    "import gc, sys; gc.set_threshold(50_000); "
    "sys.pycache_prefix = {bytecode!r}; sys.dont_write_bytecode = False\n"
)


def once(stamp: Path, wanted: str, what: str, install: Callable[[], object]) -> None:
    """Install unless the stamp, which is written last, says that just this is there."""
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {what}")
        install()
        stamp.write_text(wanted)


def python_environment(folder: Path, requirements: list[str]) -> Path:
    """Gives the folder of its packages."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    # A distribution's Python is built with optimisations, which one from pyenv is not.
    system = Path("/usr/bin", name)
    run([system if system.exists() else sys.executable, "-m", "venv", "--clear", "--without-pip", folder])
    pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run([*pip, "install", "--quiet", "--no-compile", *requirements])
    packages = folder / "lib" / name / "site-packages"
    (packages / "lab.pth").write_text(STARTUP.format(bytecode=str(folder / "bytecode")))
    return packages


def salt_environment(version: str) -> None:
    folder, requirements = salt.environment(version), [f"salt=={version}", *BESIDE_SALT]

    def install() -> None:
        # Each of Salt's loaders reads the record of every package, to look for entry points.
        for record in python_environment(folder, requirements).glob("*.dist-info"):
            if not (record / "entry_points.txt").exists():
                shutil.rmtree(record)

    once(folder / "installed", f"{requirements} {STARTUP}", " ".join(requirements), install)


def tools() -> None:
    install = partial(python_environment, CACHE / "tools", TOOLS + LIBRARIES)
    once(CACHE / "tools/installed", f"{TOOLS + LIBRARIES} {STARTUP}", " ".join(TOOLS), install)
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
        steps += [pool.submit(salt_environment, version) for version in salt.VERSIONS]
        try:
            for step in steps:
                step.result()
        except LabError as error:
            sys.exit(f"setup: {error}")


if __name__ == "__main__":
    main()
