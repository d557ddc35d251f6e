"""A Postgres server that trusts the user `postgres` on loopback."""

import os
import pwd
import signal
from dataclasses import dataclass, field

from lab.certificates import make_certificates
from lab.host import LOOPBACK, LabError, free_port, program, run
from lab.process import Part, listening_on
from lab.service import Service


@dataclass
class Postgres(Service):
    # Without fsync a commit still survives a killed server; only a benchmark needs the real cost.
    fsync: bool = False
    settings: dict[str, object] = field(default_factory=dict)
    # Adds the part `pgbouncer`, in session mode, and gives its port in the place of the server's.
    pgbouncer: bool = False
    # Its authority is `ca.pem` in the scratch folder.
    tls: bool = False

    commands = (*Service.commands, "fresh_database")

    def prepare(self) -> None:
        self.port, self._databases = free_port(), 0
        account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        if account:
            os.chown(self.root, account.pw_uid, account.pw_gid)
        data = self.root / "data"
        flags = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        initdb = Part([program("initdb"), *flags, data], self.root / "initdb.log", bool, account)
        initdb.spawn()
        if initdb.wait_exit():
            raise LabError(f"initdb failed:\n{initdb.output()}")
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 400,
            "fsync": self.fsync,
            # Shared memory in files, which go with the folder even after a kill.
            "dynamic_shared_memory_type": "mmap",
            **(self._tls_settings(account) if self.tls else {}),
            **self.settings,
        }
        self.parts["postgres"] = Part(
            [program("postgres"), "-D", data, *(f"--{name}={value}" for name, value in settings.items())],
            self.root / "postgres.log",
            lambda part: "ready to accept connections" in part.output(),
            account,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
        )
        if self.pgbouncer:
            self._add_pgbouncer(account)

    def _tls_settings(self, account: pwd.struct_passwd | None) -> dict[str, object]:
        # Without `localhost`, so that a test can connect by a name that the certificate lacks.
        make_certificates(self.root, f"IP:{LOOPBACK}")
        key = self.root / "server.key"
        if account:
            os.chown(key, account.pw_uid, account.pw_gid)
        return {"ssl": "on", "ssl_cert_file": self.root / "server.pem", "ssl_key_file": key}

    def _add_pgbouncer(self, account: pwd.struct_passwd | None) -> None:
        server, self.port = self.port, free_port()
        users = self.write("pgbouncer.users", '"postgres" ""\n')
        config = self.write(
            "pgbouncer.ini",
            f"[databases]\n* = host={LOOPBACK} port={server}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"pool_mode = session\nauth_type = trust\nauth_file = {users}\n",
        )
        log = self.root / "pgbouncer.log"
        self.parts["pgbouncer"] = Part([program("pgbouncer"), config], log, listening_on(self.port), account)

    def __exit__(self, *_: object) -> None:
        for part in reversed(self.parts.values()):
            part.stop(signal.SIGQUIT)  # As quick as a kill, and frees the System V segment.
        super().__exit__()

    def describe(self) -> dict[str, object]:
        return {"port": self.port, "url": self.url()}

    def url(self, database: str = "postgres") -> str:
        return f"postgres://postgres@{LOOPBACK}:{self.port}/{database}"

    def sql(self, url: str, statement: str) -> str:
        return run([program("psql"), "-XAtq", "-vON_ERROR_STOP=1", "-c", statement, url]).strip()

    def fresh_database(self) -> str:
        """Create an empty database, and give its URL."""
        self._databases += 1
        name = f"lab{self._databases}"
        self.sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url: str) -> None:
        self.sql(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
