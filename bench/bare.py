"""The master's own protocol with nothing in between: the floor for any gateway. Frames are Salt 3008's."""

import select
from collections.abc import Callable, Iterable
from typing import Any

import msgpack
import zmq

from bench.api import SALT_LOGIN
from bench.measure import check
from lab.host import LOOPBACK, PATIENCE_SECONDS, connect
from lab.salt import Salt


def frames(events: Iterable[tuple[str, object]]) -> bytes:
    """Events as the master's bus takes them."""
    bodies = (tag.encode() + b"\n\n" + msgpack.packb(data) for tag, data in events)
    packed = (msgpack.packb({"head": {}, "body": body}) for body in bodies)
    return b"".join(len(frame).to_bytes(4) + frame for frame in packed)


class Bare:
    """Logged in as `admin`, and subscribed to the bus."""

    def __init__(self, salt: Salt) -> None:
        self._requests = zmq.Context.instance().socket(zmq.REQ)
        self._requests.rcvtimeo = PATIENCE_SECONDS * 1000
        self._requests.connect(f"tcp://{LOOPBACK}:{salt.config['ret_port']}")
        self._pull = connect(salt.event_address("pull"))
        self._pub = connect(salt.event_address("pub"))
        self._pub.settimeout(PATIENCE_SECONDS)
        self._frames = msgpack.Unpacker(raw=True)
        self._token = self._request(cmd="mk_token", **SALT_LOGIN)["token"]

    def close(self) -> None:
        self._requests.close(linger=0)
        self._pull.close()
        self._pub.close()

    def unsubscribe(self) -> None:
        self._pub.close()

    def _request(self, **load: object) -> Any:
        self._requests.send(msgpack.packb({"enc": "clear", "version": 3, "load": load}))
        return msgpack.unpackb(self._requests.recv())

    def _receive(self) -> None:
        data = self._pub.recv(1 << 16)
        check(data, "the master closed its bus")
        self._frames.feed(data)

    def next_event(self, wanted: Callable[[str], bool]) -> tuple[str, Any]:
        while True:
            for frame in self._frames:
                tag, _, data = frame[b"body"].partition(b"\n\n")
                if wanted(tag.decode()):
                    return tag.decode(), msgpack.unpackb(data, strict_map_key=False)
            self._receive()

    def catch_up(self) -> None:
        """Skip the events of others, so that reading them is not timed."""
        while select.select([self._pub], [], [], 0)[0]:
            self._receive()
            list(self._frames)

    def fire(self, framed: bytes) -> None:
        self._pull.sendall(framed)

    def submit(self, minion: str, fun: str, *, as_list: bool = False) -> str:
        tgt, tgt_type = ([minion], "list") if as_list else (minion, "glob")
        call = {"tgt": tgt, "tgt_type": tgt_type, "fun": fun, "arg": [], "jid": "", "ret": ""}
        reply = self._request(cmd="publish", key="", user="root", kwargs={"token": self._token}, **call)
        return str(reply["load"]["jid"])

    def ping(self, minion: str, *, as_list: bool = False) -> str:
        jid = self.submit(minion, "test.ping", as_list=as_list)
        _, data = self.next_event(f"salt/job/{jid}/ret/{minion}".__eq__)
        check(data["return"] is True, data)
        return jid

    def ping_all(self, minions: int) -> None:
        returns = f"salt/job/{self.submit('*', 'test.ping')}/ret/"
        for _ in range(minions):
            self.next_event(lambda tag: tag.startswith(returns))

    def runner(self, fun: str, *arg: object) -> Any:
        reply = self._request(cmd="runner", fun=fun, token=self._token, kwarg={"arg": arg, "kwarg": {}})
        return self.next_event(f"{reply['tag']}/ret".__eq__)[1]["return"]
