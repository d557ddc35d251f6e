"""A Salt master with its minions and salt-api. The parts are `master`, each minion's id, and `api`,
and where they are asked for, `syndic` and `sshd`.

Logins use the eauth `file`, and a password is the user's name followed by `-pw`. `admin` may do anything,
`webops` may run `test.*` and `grains.*` on `web*`, and `nobody` has no permissions.
"""

import itertools
import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lab.host import CACHE, LOOPBACK, LabError, free_port, program, run, wait_until
from lab.process import Part, listening_on
from lab.service import Service
from lab.sshd import add_sshd

VERSIONS = ("3008.4", "3006.29")
USERS = ("admin", "webops", "nobody")
CLIENTS = "local local_async local_batch local_subset runner runner_async wheel wheel_async"
SYNDIC = "syndic1"
IPC_PORTS = ("tcp_master_pub_port", "tcp_master_pull_port", "tcp_master_publish_pull", "tcp_master_workers")

Config = dict[str, Any]

# A minion's defaults spread a fleet's reconnects over many seconds, which a lab would only wait out.
IMPATIENT_MINION: Config = {
    "acceptance_wait_time": 1,
    "random_reauth_delay": 1,
    "recon_default": 200,
    "recon_max": 1000,
    "recon_randomize": False,
    "master_tries": -1,
}


def environment(version: str) -> Path:
    """The virtual environment that holds this version of Salt."""
    return CACHE / f"salt-{version}"


@dataclass
class Salt(Service):
    version: str = VERSIONS[0]
    minions: list[str] = field(default_factory=lambda: ["web1", "web2", "db1"])
    # `cherrypy` or `tornado`. The first is the part `api`, and has its section in the master's config.
    # A second is a part under its own name.
    apis: list[str] = field(default_factory=list)
    transport: str = "zeromq"
    ipc_mode: str = "ipc"
    master_config: Config = field(default_factory=dict)
    minion_config: dict[str, Config] = field(default_factory=dict)
    # By path in the scratch folder: `states/x.sls`, `pillar/top.sls`, `etc/master.d/x.conf`.
    files: dict[str, str] = field(default_factory=dict)
    # The peers of a cluster each need a loopback address of their own.
    address: str = LOOPBACK
    # The `publish_port` and `ret_port` of a master with `order_masters`, under which to run a syndic.
    syndic_of: Config = field(default_factory=dict)
    # Another lab's folder. A minion takes several masters only if they have one key.
    master_key_from: str = ""
    # By minion, the `ADDRESS:RET_PORT` of one more master.
    second_masters: dict[str, str] = field(default_factory=dict)
    # Names in the roster for an sshd that the lab runs. Nothing listens for one that begins with `dead`.
    ssh_hosts: list[str] = field(default_factory=list)

    def prepare(self) -> None:
        self.bin = environment(self.version) / "bin"
        if not (self.bin / "salt-master").exists():
            raise LabError(f"Salt {self.version} is not in {self.bin.parent}; scripts/setup installs it")
        self.config_dir = self.root / "etc"
        self.api_ports = {api: free_port() for api in self.apis}
        self.config = self._master_config()
        self.write("etc/users", "".join(f"{user}:{user}-pw\n" for user in USERS))
        self.write("states/hello.sls", "hello:\n  test.succeed_with_changes\n")
        self._add_master()
        self._add_minions()
        self._add_apis()
        if self.syndic_of:
            self._add_syndic()
        if self.ssh_hosts:
            add_sshd(self, self.ssh_hosts, self.bin)
        for path, content in self.files.items():
            self.write(path, content)

    def describe(self) -> dict[str, object]:
        return {
            "bin": self.bin,
            "config_dir": self.config_dir,
            "ret_port": self.config["ret_port"],
            "publish_port": self.config["publish_port"],
            "event_pull": self.event_address("pull"),
            "api_urls": [f"http://{LOOPBACK}:{port}" for port in self.api_ports.values()],
        }

    def event_address(self, end: str) -> int | str:
        """The port or path of the `pub` or `pull` end of the master's bus."""
        if self.ipc_mode == "tcp":
            return int(self.config[f"tcp_master_{end}_port"])
        return str(self.root / f"master/var/run/salt/master/master_event_{end}.ipc")

    def start(self, *names: str) -> None:
        survivors = [name for name in self.minions if self.parts[name].running]
        master_was_down = not self.parts["master"].running
        for name in set(self.minions) - set(survivors):
            # Salt takes a killed minion that has yet to be reaped for one that still runs.
            for file in (self.root / name).glob("var/run/*.pid"):
                file.unlink()
        super().start(*names)
        if survivors and master_was_down and self.parts["master"].running:
            # A ping is lost until a minion is back, and a busy minion needs time to answer.
            timeouts = itertools.count(3, 3)
            wait_until(
                "the minions to find the master again", lambda: self._answer(survivors, next(timeouts))
            )

    def _answer(self, minions: list[str], seconds: int) -> bool:
        ping = ["-c", str(self.config_dir), "--out=txt", f"-t{seconds}", "-L", ",".join(minions), "test.ping"]
        done = subprocess.run([self.bin / "salt", *ping], stdin=subprocess.DEVNULL, capture_output=True)
        return done.stdout.count(b": True") == len(minions)

    def _common_config(self, folder: str) -> Config:
        return {
            "root_dir": f"$LAB/{folder}",
            "user": pwd.getpwuid(os.geteuid()).pw_name,
            "transport": self.transport,
            "enable_fqdns_grains": False,
            "enable_gpu_grains": False,
        }

    def _master_config(self) -> Config:
        permissions = {
            "admin": [".*", "@runner", "@wheel", "@jobs"],
            "webops": [{"web*": ["test.*", "grains.*"]}],
        }
        above = self.syndic_of.get("ret_port")
        return {
            **self._common_config("master"),
            **{setting: free_port() for setting in ("publish_port", "ret_port", *IPC_PORTS)},
            "interface": self.address,
            "ipc_mode": self.ipc_mode,
            "worker_threads": 3,
            "auto_accept": True,
            "file_roots": {"base": ["$LAB/states"]},
            "pillar_roots": {"base": ["$LAB/pillar"]},
            "nodegroups": {"frontend": "L@web1,web2"},
            "netapi_enable_clients": CLIENTS.split(),
            "external_auth": {"file": {"^filename": "$LAB/etc/users", **permissions}},
            **({"syndic_master": LOOPBACK, "syndic_master_port": above} if above else {}),
            **self.master_config,
        }

    def _config_with_api(self, api: str) -> Config:
        section = f"rest_{api}"
        host = "host" if api == "cherrypy" else "address"
        listener = {host: LOOPBACK, "port": self.api_ports[api], "disable_ssl": True}
        return {**self.config, section: listener | self.config.get(section, {})}

    def _add_master(self) -> None:
        self.write("etc/master", self._config_with_api(self.apis[0]) if self.apis else self.config)
        if self.master_key_from:
            keys = "master/etc/salt/pki/master"
            (self.root / keys).mkdir(parents=True)
            for name in ("master.pem", "master.pub"):
                shutil.copy(Path(self.master_key_from, keys, name), self.root / keys)
        doors = [
            (self.address, self.config["ret_port"]),
            self.event_address("pub"),
            self.event_address("pull"),
        ]
        self.parts["master"] = Part(
            [self.bin / "salt-master", "-c", self.config_dir],
            self.root / "master.log",
            listening_on(*doors),
        )

    def _add_minions(self) -> None:
        # One key pair for all, accepted beforehand, spares each minion making its own.
        private_key = run([program("openssl"), "genrsa", "-traditional", "2048"])
        public_key = run([program("openssl"), "rsa", "-pubout", "-in", self.write("minion.pem", private_key)])
        for name in self.minions:
            self.write(f"{name}/etc/salt/pki/minion/minion.pem", private_key).chmod(0o400)
            self.write(f"{name}/etc/salt/pki/minion/minion.pub", public_key)
            self.write(f"master/etc/salt/pki/master/minions/{name}", public_key.strip())
            config = {
                **self._common_config(name),
                **IMPATIENT_MINION,
                "id": name,
                "master": self.address,
                "master_port": self.config["ret_port"],
                "publish_port": self.config["publish_port"],
                "sock_dir": "/run",  # Below root_dir; a socket's path has little room.
                "log_level": "info",
                "grains": {"role": name.rstrip("0123456789")},
                **self._both_masters(name),
                **self.minion_config.get(name, {}),
            }
            self.parts[name] = Part(
                [self.bin / "salt-minion", "-c", self.write(f"{name}/etc/minion", config).parent],
                self.root / f"{name}.log",
                lambda part: "Minion is ready to receive requests" in part.output(),
            )

    def _both_masters(self, minion: str) -> Config:
        if minion not in self.second_masters:
            return {}
        masters = [self.second_masters[minion], f"{self.address}:{self.config['ret_port']}"]
        # With this `publish_port`, a minion takes the one that each master tells it.
        return {"master": masters, "publish_port": 4506}

    def _add_syndic(self) -> None:
        config = {
            **self._common_config("master"),
            **IMPATIENT_MINION,
            "id": SYNDIC,
            "publish_port": self.syndic_of["publish_port"],
        }
        self.write("etc/minion", config)
        self.parts["syndic"] = Part(
            [self.bin / "salt-syndic", "-c", self.config_dir, "--log-level=info"],
            self.root / "syndic.log",
            lambda part: "Syndic successfully connected to" in part.output(),
        )

    def _add_apis(self) -> None:
        for api, port in self.api_ports.items():
            name, config_dir = "api", self.config_dir
            if api != self.apis[0]:
                name, config_dir = api, self.write(f"etc-{api}/master", self._config_with_api(api)).parent
            self.parts[name] = Part(
                [self.bin / "salt-api", "-c", config_dir, f"--pid-file={self.root / name}.pid"],
                self.root / f"{name}.log",
                listening_on(port),
            )
