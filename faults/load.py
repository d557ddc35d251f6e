"""A steady load from clients that follow docs/calls.md, and a note of all that they were told."""

import contextlib
import http.client
import itertools
import json
import random
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lab.host import LOOPBACK, wait_until

MINION = "web1"
SYNC, ASYNC, POSTED = "/v1/local", "/v1/local/async", "/v1/returns"
# Routes, the seconds between two requests, and how many may be under way. A post costs Salt nothing.
PACES = [([SYNC, ASYNC], 0.5, 5), ([POSTED], 0.08, 40)]
RETRY_AFTER = 0.3
# Longer than any wait that saltgate makes on purpose.
HANGS_AFTER = 90


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: Any

    @property
    def is_refusal(self) -> bool:
        return self.status in (429, 503)


class Client(NamedTuple):
    port: int
    token: str

    def send(
        self,
        path: str,
        body: object = None,
        headers: dict[str, str] | None = None,
        share: float = 1,
        method: str = "",
    ) -> http.client.HTTPConnection:
        """Send a request on a new connection, with that share of its body."""
        content = b"" if body is None else json.dumps(body).encode()
        fields = {"X-Auth-Token": self.token, "Content-Type": "application/json", **(headers or {})}
        fields["Content-Length"] = str(len(content))
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=HANGS_AFTER)
        method = method or ("POST" if content else "GET")
        connection.request(method, path, content[: int(share * len(content))], fields)
        return connection

    def ask(
        self, path: str, body: object = None, headers: dict[str, str] | None = None, method: str = ""
    ) -> Reply:
        with contextlib.closing(self.send(path, body, headers, method=method)) as connection:
            reply = connection.getresponse()
            text = reply.read().decode()
        is_json = "json" in reply.headers.get("Content-Type", "")
        return Reply(reply.status, reply.headers, json.loads(text) if is_json else {"text": text})


@dataclass
class Call:
    """Its name is what it writes to the file of effects, and what it returns."""

    name: str
    route: str
    has_key: bool = False
    sleeps: bool = False
    # The share of the first request that is sent before the client hangs up.
    hangs_up_at: float | None = None
    jids: set[str] = field(default_factory=set)
    # The client has been told of its return.
    acknowledged: bool = False
    outcome_unknown: bool = False
    # The parts that were killed while it was not yet checked.
    outlived: set[str] = field(default_factory=set)
    answers: list[str] = field(default_factory=list)
    is_done: bool = False
    is_wrong: bool = False


class Load:
    """Sends calls at a steady pace, and backs off in two cases, so that a starved minion can catch up.

    While the minion's last job went unanswered, only one call at a time goes to it; posts keep their pace.
    While `is_resting`, nothing new is sent at all. That is set once a recovery has missed its limit, which
    fails a full run anyway and lets a short run go on, and once the checks between two faults fall behind.

    Neither case spares a call any check: none may be lost, run twice or hang. But a recovery time is
    measured under less than the full load, and says nothing about throughput.
    """

    def __init__(self, clients: list[Client], poster: Client, effects: Path, seed: int) -> None:
        self.clients, self.poster, self.effects = clients, poster, effects
        self.calls: list[Call] = []
        self.unchecked: list[Call] = []
        self.complaints: list[str] = []
        self.is_hanging_up = self.is_resting = self._minion_is_behind = False
        self._seed, self._numbers = seed, itertools.count(1)
        effects.write_text("")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        threads = [threading.Thread(target=self._pace, args=(*pace, stop), daemon=True) for pace in PACES]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    @contextlib.contextmanager
    def resting_after(self, seconds: float) -> Iterator[None]:
        """Afterwards calls are under way again."""
        timer = threading.Timer(seconds, setattr, (self, "is_resting", True))
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
        enough, self.is_resting = len(self.calls) + (25 if self.is_resting else 0), False
        wait_until("the load to go on", lambda: len(self.calls) >= enough, HANGS_AFTER)

    def note(self, call: Call) -> None:
        self.calls.append(call)
        self.unchecked.append(call)

    def find_wrong(self, call: Call, why: str) -> None:
        if not call.is_wrong:
            call.is_wrong = True
            self.complaints.append(f"{why}: {call}")
            print(f"\nWRONG: {self.complaints[-1]}", flush=True)

    def note_kill(self, part: str) -> None:
        for call in list(self.unchecked):
            call.outlived.add(part)

    def _pace(self, routes: list[str], every: float, most: int, stop: threading.Event) -> None:
        dice = random.Random(f"{self._seed} {routes}")
        under_way: list[Call] = []
        while not stop.wait(dice.uniform(0, 2 * every)):
            route, has_key, sleeps = dice.choice(routes), dice.random() < 0.5, dice.random() < 0.3
            client, share = dice.choice(self.clients), dice.choice([0, 0.5, 1, 1])
            under_way = [call for call in under_way if not call.is_done]
            # A job that ends as `no_response` frees its place while the minion still has it to do.
            room = 1 if self._minion_is_behind and route != POSTED else most
            if len(under_way) < room and not self.is_resting:
                call = Call(f"call-{next(self._numbers)}", route, has_key, sleeps)
                call.hangs_up_at = share if self.is_hanging_up else None
                self.note(call)
                under_way.append(call)
                sender = self.poster if route == POSTED else client
                threading.Thread(target=self._make, args=(call, sender), daemon=True).start()

    def _body(self, call: Call) -> dict[str, object]:
        if call.route == POSTED:
            return {"jid": "req", "id": "edge1", "fun": "test.echo", "return": call.name}
        command = f"echo {call.name} | tee -a {self.effects}" + ("; sleep 1" if call.sleeps else "")
        return {"tgt": MINION, "fun": "cmd.shell", "arg": [command], "wait": 30}

    def _make(self, call: Call, client: Client) -> None:
        try:
            self._insist(call, client)
            # Waiting for the job keeps a slow minion from falling ever further behind.
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                for jid in call.jids if call.route != POSTED else ():
                    results = client.ask(f"/v1/jobs/{jid}?wait=30").body.get("results", {})
                    if MINION in results:
                        self._minion_is_behind = "return" not in results[MINION]
        except Exception as error:  # In a thread it would otherwise go unnoticed.
            self.find_wrong(call, repr(error))
        finally:
            call.is_done = True

    def _insist(self, call: Call, client: Client) -> None:
        body, key = self._body(call), {"Idempotency-Key": call.name} if call.has_key else {}
        if call.hangs_up_at is not None:
            client.send(call.route, body, key, call.hangs_up_at).close()
            call.answers.append("hung up")
            if call.hangs_up_at == 1 and not call.has_key:
                return
        # With a key, a call is repeated once more after it has its jid.
        wanted = 2 if call.has_key else 1
        while wanted:
            try:
                reply = client.ask(call.route, body, key)
            except (ConnectionError, http.client.HTTPException) as error:
                call.answers.append(type(error).__name__)
                if not (call.has_key or isinstance(error, ConnectionRefusedError)):
                    return
            else:
                self.hear(call, reply)
                wanted = 0 if call.outcome_unknown and not call.jids else wanted - (not reply.is_refusal)
            time.sleep(RETRY_AFTER if wanted else 0)

    def hear(self, call: Call, reply: Reply) -> None:
        code = reply.body.get("code", "")
        call.answers.append(f"{reply.status} {code}".strip())
        if jid := reply.body.get("jid"):
            call.jids.add(jid)
        result = reply.body.get("results", {}).get(MINION, {})
        call.acknowledged |= reply.status == 201 or "return" in result
        call.outcome_unknown |= code == "outcome_unknown"
        if reply.is_refusal:
            if not reply.headers.get("Retry-After", "").isdigit():
                self.find_wrong(call, "was refused without Retry-After")
        elif reply.status not in (200, 201, 202) and code not in ("outcome_unknown", "not_stored"):
            self.find_wrong(call, f"got an answer that no client expects, {reply.body}")
