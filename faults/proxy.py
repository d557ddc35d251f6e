"""A TCP proxy on loopback that can break its connections."""

import contextlib
import random
import select
import socket
import threading

from lab.host import LOOPBACK, connect, free_port


class Proxy:
    def __init__(self, upstream: int) -> None:
        self.port, self._upstream = free_port(), upstream
        # While this is set, it picks the chunks of which only a part gets through before the connection ends.
        self.cutting: random.Random | None = None
        self.cuts = 0
        self._stalls = 0
        self._listener = socket.create_server((LOOPBACK, self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def stall(self) -> None:
        """The open connections carry nothing ever again, and neither end is told. New ones work."""
        self._stalls += 1

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        stalls = self._stalls
        with contextlib.suppress(OSError), client, connect(self._upstream) as server:
            other = {client: server, server: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (chunk := source.recv(1 << 16)):
                        return
                    if (dice := self.cutting) and dice.random() < 0.2:
                        self.cuts += 1
                        other[source].sendall(chunk[: dice.choice([0, len(chunk) // 2, len(chunk)])])
                        return
                    if stalls == self._stalls:
                        other[source].sendall(chunk)
