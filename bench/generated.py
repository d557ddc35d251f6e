"""A master's key folder and grains cache for a fleet that does not exist, and its highstates."""

import random
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack

from bench.scheduled import ROLES

KEYS = "etc/salt/pki/master/minions"
CACHE = "var/cache/salt/master"
SYSTEMS = (
    ("Debian", "Debian", "11", "bullseye"),
    ("Debian", "Debian", "12", "bookworm"),
    ("Debian", "Debian", "12", "bookworm"),
    ("Ubuntu", "Debian", "22.04", "jammy"),
    ("Ubuntu", "Debian", "24.04", "noble"),
    ("Rocky", "RedHat", "9.4", "Blue Onyx"),
)
CPU_FLAGS = [f"{family}_{feature}" for family in ("avx512", "sse", "amx", "vmx") for feature in range(40)]


def minion_id(site: str, number: int) -> str:
    return f"{ROLES[number % len(ROLES)]}{number:06}.{site}.example.com"


def _network(dice: random.Random) -> dict[str, Any]:
    ipv4 = f"10.{dice.randrange(256)}.{dice.randrange(256)}.{dice.randrange(256)}"
    ipv6 = "fe80::" + dice.randbytes(8).hex(":", 2)
    return {
        "ipv4": [ipv4, "127.0.0.1"],
        "ipv6": ["::1", ipv6],
        "fqdn_ip4": [ipv4],
        "fqdn_ip6": [],
        "ip4_gw": ipv4.rpartition(".")[0] + ".1",
        "ip_interfaces": {"lo": ["127.0.0.1", "::1"], "eth0": [ipv4, ipv6]},
        "ip4_interfaces": {"lo": ["127.0.0.1"], "eth0": [ipv4]},
        "ip6_interfaces": {"lo": ["::1"], "eth0": [ipv6]},
        "hwaddr_interfaces": {"lo": "00:00:00:00:00:00", "eth0": dice.randbytes(6).hex(":")},
    }


def release(site: str, number: int) -> str:
    """The grain `osrelease`."""
    return random.Random(f"{site} {number}").choice(SYSTEMS)[2]


def grains(site: str, number: int) -> dict[str, Any]:
    """About 5 KB in 75 grains. A quarter of the grains are the minion's alone, as on a real host."""
    dice, name = random.Random(f"{site} {number}"), minion_id(site, number)
    system, family, release, codename = dice.choice(SYSTEMS)
    model, salt = dice.randrange(12), dice.choice(["3006.9", "3007.1", "3008.4"])
    return {
        **dict.fromkeys(["id", "fqdn", "localhost"], name),
        **dict.fromkeys(["host", "nodename"], name.partition(".")[0]),
        **_network(dice),
        "machine_id": dice.randbytes(16).hex(),
        "uuid": str(uuid.UUID(bytes=dice.randbytes(16))),
        "serialnumber": dice.randbytes(8).hex().upper(),
        "server_id": dice.randrange(1 << 31),
        "pid": dice.randrange(400, 1 << 20),
        "mem_total": dice.choice([4, 8, 16, 64]) * 1024 - dice.randrange(300),
        "domain": f"{site}.example.com",
        "dns": {"nameservers": ["10.0.0.2", "10.0.0.3"], "search": [f"{site}.example.com"], "options": []},
        "role": ROLES[number % len(ROLES)],
        "rack": f"{site}-{dice.randrange(200)}",
        **dict.fromkeys(["os", "osfullname", "lsb_distrib_id"], system),
        **dict.fromkeys(["osrelease", "lsb_distrib_release"], release),
        **dict.fromkeys(["oscodename", "lsb_distrib_codename"], codename),
        "os_family": family,
        "osfinger": f"{system}-{release}",
        "osrelease_info": [int(part) for part in release.split(".")],
        "kernel": "Linux",
        "kernelrelease": f"6.1.0-{dice.randrange(30)}-amd64",
        "kernelparams": [["root", f"UUID={uuid.UUID(bytes=dice.randbytes(16))}"], ["ro", None]],
        "cpu_model": f"Intel(R) Xeon(R) Gold 6{model}48 CPU @ 2.50GHz",
        "cpu_flags": CPU_FLAGS[model:],
        "num_cpus": dice.choice([2, 4, 8, 32]),
        "disks": [f"nvme{disk}n1" for disk in range(dice.randint(1, 4))],
        "saltversion": salt,
        "pythonpath": [f"/opt/saltstack/salt-{salt}/lib/python3.11/{part}" for part in range(8)],
        "systemd": {"version": "252", "features": " ".join(f"+FEATURE{feature}" for feature in range(38))},
        **{f"setting_{setting}": f"a value that many hosts share, {setting % 5}" for setting in range(31)},
    }


def write_master(root: Path, site: str, minions: int, key: str) -> None:
    """In Salt 3008's layout, below a master's `root_dir`."""
    for folder in (KEYS, f"{CACHE}/grains"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number in range(minions):
        name = minion_id(site, number)
        (root / KEYS / name).write_text(key)
        (root / CACHE / f"grains/{name}.p").write_bytes(msgpack.packb(grains(site, number)))


def highstate(minion: str, states: int, failing: set[int]) -> dict[str, object]:
    return {
        f"file_|-config{n}_|-/etc/app/{n}.conf_|-managed": {
            "name": f"/etc/app/{n}.conf",
            "result": n not in failing,
            "comment": f"File /etc/app/{n}.conf on {minion} is in the correct state",
            "changes": {},
            "duration": 1.25 + n,
            "__run_num__": n,
            "__sls__": "app",
        }
        for n in range(states)
    }


def highstates(site: str, minions: int, jid: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The events of one job on a whole site. A tenth of the minions fail some of 20 states."""
    dice, names = random.Random(site), [minion_id(site, number) for number in range(minions)]
    load = {"jid": jid, "fun": "state.apply", "user": "root"}
    yield f"salt/job/{jid}/new", {**load, "arg": [], "tgt": "*", "minions": names}
    for name in names:
        failing = set(dice.sample(range(20), dice.randint(1, 3))) if dice.random() < 0.1 else set()
        outcome = {"return": highstate(name, 20, failing), "retcode": 2 * bool(failing)}
        yield f"salt/job/{jid}/ret/{name}", {**load, "id": name, **outcome}
