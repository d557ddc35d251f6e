"""A webhook's receiver on loopback."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lab.host import LOOPBACK


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.url, self.is_down = f"http://{LOOPBACK}:{self.server_port}/", False
        self.taken: list[tuple[dict[str, str], str]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """A replica that is killed hangs up."""

    def tags(self) -> Counter[str]:
        return Counter(json.loads(body)["tag"] for _, body in list(self.taken))


class Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body, is_down = self.rfile.read(length := int(self.headers["Content-Length"])), self.server.is_down
        if not is_down and len(body) == length:
            self.server.taken.append((dict(self.headers), body.decode()))
        self.send_response(503 if is_down else 204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
