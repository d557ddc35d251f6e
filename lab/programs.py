"""Installs the programs that the machine lacks: with apt as root, else into the lab's cache."""

import os
import shlex
import sysconfig
from pathlib import Path
from typing import NamedTuple

from lab.host import CACHE, LabError, find_program, run


class Packages(NamedTuple):
    # With those whose files must lie beside the program's, which matters where they are only unpacked.
    debian: str
    conda: str | None


POSTGRES = Packages("postgresql", "postgresql")
PROGRAMS = {
    "initdb": POSTGRES,
    "postgres": POSTGRES,
    "psql": POSTGRES,
    "pg_dump": POSTGRES,
    "sqlite3": Packages("sqlite3", "sqlite"),
    "etcd": Packages("etcd-server", "etcd"),
    "etcdctl": Packages("etcd-client", "etcd"),
    "haproxy": Packages("haproxy", "haproxy"),
    "pgbouncer": Packages("pgbouncer", "pgbouncer"),
    "ssh": Packages("openssh-client", "openssh"),
    "ssh-keygen": Packages("openssh-client", "openssh"),
    "sshd": Packages("openssh-server", "openssh"),
    "faketime": Packages("faketime libfaketime", None),
    "chromium": Packages("chromium chromium-common", None),
    "node": Packages("nodejs", "nodejs"),
    "npm": Packages("npm", "nodejs"),
    "openssl": Packages("openssl", "openssl"),
    "curl": Packages("curl", "curl"),
    "shellcheck": Packages("shellcheck", "shellcheck"),
    "wrk": Packages("wrk", "wrk"),
}
APT_INSTALL = ["install", "--yes", "--no-install-recommends"]


def expose(target: Path, libraries: str = "") -> None:
    """Put a program into the cache's `bin`, where `find_program` looks first."""
    launcher = CACHE / "bin" / target.name
    launcher.parent.mkdir(parents=True, exist_ok=True)
    launcher.unlink(missing_ok=True)
    setting = f"LD_LIBRARY_PATH={shlex.quote(libraries)} " if libraries else ""
    launcher.write_text(f'#!/bin/sh\n{setting}exec {shlex.quote(str(target))} "$@"\n')
    launcher.chmod(0o755)


def install_missing() -> None:
    missing = [name for name in PROGRAMS if not find_program(name)]
    if not missing:
        return
    print(f"installing {', '.join(missing)}")
    if find_program("apt-get"):
        (_install_debs if os.geteuid() == 0 else _unpack_debs)(missing)
    elif find_program("micromamba"):
        _install_conda(missing)
    if still := [name for name in missing if not find_program(name)]:
        raise LabError(f"install {', '.join(still)} by hand, and put each on PATH")


def _debian_packages(names: list[str]) -> list[str]:
    return sorted({package for name in names for package in PROGRAMS[name].debian.split()})


def _install_debs(names: list[str]) -> None:
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-oDPkg::Lock::Timeout=300"]
    run([*apt, "update"])
    run([*apt, *APT_INSTALL, *_debian_packages(names)])


def _unpack_debs(names: list[str]) -> None:
    """Without root, apt can still work out and download what is missing, given folders of its own."""
    state, tree = CACHE / "apt", CACHE / "debs"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    apt = ["apt-get", f"-oDir::State::Lists={state}/lists", f"-oDir::Cache={state}", "-oDebug::NoLocking=1"]
    run([*apt, "update"])
    run([*apt, *APT_INSTALL, "--download-only", "--reinstall", *_debian_packages(names)])
    for deb in (state / "archives").glob("*.deb"):
        run(["dpkg", "--extract", deb, tree])
        deb.unlink()
    arch = sysconfig.get_config_var("MULTIARCH")
    libraries = [f"usr/lib/{arch}", f"lib/{arch}", f"usr/lib/{arch}/pulseaudio"]
    # The real programs come first: what Debian has in usr/bin for these two are scripts with fixed paths.
    places = ["usr/lib/postgresql/*/bin", "usr/lib/chromium", "usr/bin", "usr/sbin"]
    for name in names:
        if found := [path for place in places for path in tree.glob(f"{place}/{name}")]:
            expose(found[0], os.pathsep.join(str(tree / folder) for folder in libraries))


def _install_conda(names: list[str]) -> None:
    for name in names:
        if package := PROGRAMS[name].conda:
            prefix = CACHE / "conda" / package
            if not (prefix / "bin" / name).exists():
                run(["micromamba", "create", "--yes", "--prefix", prefix, "--channel=conda-forge", package])
            expose(prefix / "bin" / name)
