"""An HTTP client for saltgate and salt-api, on one connection that stays open."""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

from bench.measure import check
from lab.host import LOOPBACK, PATIENCE_SECONDS, connect

SALT_LOGIN = {"username": "admin", "password": "admin-pw", "eauth": "file"}


class Api:
    def __init__(self, port: int, token: str = "") -> None:
        self.port, self.token = port, token
        self.url = f"http://{LOOPBACK}:{port}"
        self.answered_at = 0.0  # The wall clock when the last reply had come in whole, before its parsing.
        self._connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)

    def another(self) -> "Api":
        """The same session on a new connection."""
        return Api(self.port, self.token)

    def request(self, method: str, path: str, body: bytes | None = None, status: int = 200) -> Any:
        headers = {"Accept": "application/json"}
        headers |= {"Content-Type": "application/json"} if body else {}
        headers |= {"X-Auth-Token": self.token} if self.token else {}
        self._connection.request(method, path, body, headers)
        reply = self._connection.getresponse()
        text = reply.read()
        self.answered_at = time.time()
        check(reply.status == status, (method, path, reply.status, text[:1000]))
        return json.loads(text)

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def chunks(self, path: str, accept: str = "application/json") -> Iterator[bytes]:
        """A large reply, unparsed, on a connection of its own."""
        with contextlib.closing(self.another()._connection) as connection:
            connection.request("GET", path, headers={"X-Auth-Token": self.token, "Accept": accept})
            reply = connection.getresponse()
            if reply.status != 200:
                check(False, (path, reply.status, reply.read(1000)))
            yield from iter(partial(reply.read, 1 << 20), b"")

    def post(self, path: str, content: object, status: int = 200) -> Any:
        return self.request("POST", path, json.dumps(content).encode(), status)

    def lowstate(self, **chunk: object) -> Any:
        return self.post("/", [chunk])["return"][0]

    def log_in_to_salt(self) -> Self:
        self.token = self.post("/login", SALT_LOGIN)["return"][0]["token"]
        return self

    def open_stream(self, path: str) -> socket.socket:
        """Ask for an event stream, and leave all reading to the caller."""
        stream = connect(self.port)
        stream.sendall(
            f"GET {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nX-Auth-Token: {self.token}\r\n\r\n".encode()
        )
        return stream
