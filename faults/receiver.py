"""A webhook's receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from lab.host import LOOPBACK


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}/"
        self.is_down = False
        self.taken: list[tuple[dict[str, str], str]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """A replica that is killed hangs up."""

    def events(self) -> list[Any]:
        return [json.loads(body) for _, body in list(self.taken)]


class Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        is_down = self.server.is_down
        if not is_down and len(body) == length:
            self.server.taken.append((dict(self.headers), body.decode()))
        self.send_response(503 if is_down else 204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
