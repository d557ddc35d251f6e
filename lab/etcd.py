"""An etcd cluster, whose parts are `member1`, `member2` and so on."""

import json
import ssl
import urllib.request
from dataclasses import dataclass, field
from functools import partial

from lab.certificates import make_certificates
from lab.host import LOOPBACK, free_port, program
from lab.process import Part
from lab.service import Service


@dataclass
class Etcd(Service):
    members: int = 1
    tls: bool = False
    # With `tls`, clients must show a certificate: server.pem and server.key in the root will do.
    client_auth: bool = False
    # With a user, authentication is on, and that user may do anything.
    user: str | None = None
    password: str = ""
    flags: list[str] = field(default_factory=list)

    def prepare(self) -> None:
        names = [f"member{number}" for number in range(1, self.members + 1)]
        peers = {name: f"http://{LOOPBACK}:{free_port()}" for name in names}
        self.endpoints = [f"{'https' if self.tls else 'http'}://{LOOPBACK}:{free_port()}" for _ in names]
        self.ca_file = self.root / "ca.pem" if self.tls else None
        tls_flags = self._make_certificates() if self.tls else []
        trust = ssl.create_default_context(cafile=self.ca_file) if self.tls else None
        if trust and self.client_auth:
            tls_flags += ["--client-cert-auth", f"--trusted-ca-file={self.ca_file}"]
            trust.load_cert_chain(self.root / "server.pem", self.root / "server.key")
        handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)]
        self._http = urllib.request.build_opener(*handlers)
        for name, endpoint in zip(names, self.endpoints, strict=True):
            flags = [
                f"--name={name}",
                f"--data-dir={self.root / name}",
                f"--listen-client-urls={endpoint}",
                f"--advertise-client-urls={endpoint}",
                f"--listen-peer-urls={peers[name]}",
                f"--initial-advertise-peer-urls={peers[name]}",
                f"--initial-cluster={','.join(f'{peer}={url}' for peer, url in peers.items())}",
                "--bcrypt-cost=4",
            ]
            argv = [str(program("etcd")), *flags, *tls_flags, *self.flags]
            self.parts[name] = Part(argv, self.root / f"{name}.log", partial(self._is_healthy, endpoint))

    def first_start(self) -> None:
        self.start()
        if self.user:
            for name in {"root", self.user}:
                self._post(self.endpoints[0], "auth/user/add", name=name, password=self.password)
                self._post(self.endpoints[0], "auth/user/grant", user=name, role="root")
            self._post(self.endpoints[0], "auth/enable")

    def describe(self) -> dict[str, object]:
        return {"endpoints": self.endpoints, "ca_file": self.ca_file}

    def _post(self, endpoint: str, path: str, **fields: str) -> dict[str, object]:
        with self._http.open(f"{endpoint}/v3/{path}", json.dumps(fields).encode(), timeout=30) as reply:
            return dict(json.load(reply))

    def _is_healthy(self, endpoint: str, _: Part) -> bool:
        try:
            with self._http.open(f"{endpoint}/health", timeout=5) as reply:
                return bool(json.load(reply)["health"] == "true")
        except OSError:
            return False

    def _make_certificates(self) -> list[str]:
        make_certificates(self.root)
        return [f"--cert-file={self.root}/server.pem", f"--key-file={self.root}/server.key"]
