"""What the faults are done to: one saltgate, with a proxy before each of its stores."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bench.gateway import LOCAL_LOGIN
from faults.load import MINION, Client, Load
from faults.proxy import Proxy
from faults.replica import Replica
from lab.etcd import Etcd
from lab.host import LOOPBACK
from lab.postgres import Postgres
from lab.salt import Salt
from lab.service import Service

# The master has its key, and it never runs.
ABSENT_MINION = "web9"
MOST_CALLS = 16


@dataclass
class Rig:
    salt: Salt
    replica: Replica
    load: Load
    dice: random.Random
    # `postgres`, and `etcd` where that is the store.
    services: dict[str, Service]
    proxies: dict[str, Proxy]
    store: str


def impatient_salt() -> Salt:
    return Salt(minions=[MINION], master_config={"timeout": 3, "gather_job_timeout": 3})


def load_on(port: int, replica: Replica, effects: Path, seed: int) -> Load:
    """The load of two users: the master's `admin`, and the local one, who alone may post returns."""
    local = Client(port, replica.api.another().post("/v1/login", LOCAL_LOGIN)["token"])
    return Load([Client(port, replica.api.token), local], local, effects, seed)


@contextlib.contextmanager
def rig_on(store: str, binary: Path, salt: Salt, postgres: Postgres, seed: int) -> Iterator[Rig]:
    keys = "master/etc/salt/pki/master/minions"
    salt.write(f"{keys}/{ABSENT_MINION}", (salt.root / keys / MINION).read_text())
    with contextlib.ExitStack() as stack:
        services: dict[str, Service] = {"postgres": postgres}
        proxies = {"postgres": stack.enter_context(contextlib.closing(Proxy(postgres.port)))}
        database = postgres.fresh_database().replace(f":{postgres.port}/", f":{proxies['postgres'].port}/")
        flags = [f"--max-calls-per-user={MOST_CALLS}"]
        if store == "etcd":
            etcd = services["etcd"] = stack.enter_context(Etcd())
            proxy = Proxy(urlsplit(etcd.endpoints[0]).port or 0)
            proxies["etcd"] = stack.enter_context(contextlib.closing(proxy))
            flags.append(f"--returner=etcd://{LOOPBACK}:{proxy.port}")
        replica = stack.enter_context(Replica(binary, database, salt, 0, flags))
        load = load_on(replica.api.port, replica, salt.root / f"effects-{store}", seed)
        yield Rig(salt, replica, load, random.Random(f"{seed} {store}"), services, proxies, store)
