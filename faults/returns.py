"""Writers of large returns, and what must hold of each return that was acknowledged."""

import contextlib
import http.client
import json
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, NamedTuple

from bench.gateway import Gateway, lines
from bench.scheduled import Fleet
from bench.store import Store
from faults.checks import complain, require
from faults.load import HANGS_AFTER, POSTED, RETRY_AFTER, Client
from lab.host import connect

JID = "%Y%m%d%H%M%S%f"
HIGHSTATE, PACKAGES = "state.apply", "pkg.list_pkgs"
MINIONS = 40
MINIONS_A_JOB = 4
# With so many, some states and lists fall out of use and come back while retention frees them.
CATALOGS = 30
JOBS_A_QUERY = 200


class Job(NamedTuple):
    jid: str
    fun: str
    # By minion.
    returns: dict[str, Any]

    @property
    def began_at(self) -> float:
        return datetime.strptime(self.jid, JID).replace(tzinfo=UTC).timestamp()

    def load(self, minion: str) -> dict[str, object]:
        value = self.returns[minion]
        has_failed = self.fun == HIGHSTATE and not all(state["result"] for state in value.values())
        return {"jid": self.jid, "id": minion, "fun": self.fun, "retcode": 2 * has_failed, "return": value}

    def events(self) -> bytes:
        tag = f"salt/job/{self.jid}"
        new = {"jid": self.jid, "fun": self.fun, "user": "root", "tgt": "*", "minions": list(self.returns)}
        return lines([(f"{tag}/new", new), *((f"{tag}/ret/{own}", self.load(own)) for own in self.returns)])

    def changes(self) -> list[tuple[str, str, object]]:
        return sorted(
            (minion, state["__id__"], state["changes"])
            for minion, states in self.returns.items()
            for state in (states.values() if self.fun == HIGHSTATE else [])
            if state["changes"] or not state["result"]
        )


class Writers:
    """Each gateway gets posted returns, and jobs on its bus's socket that end with a sync."""

    def __init__(self, gateways: list[Gateway], client: Client, seed: int) -> None:
        self.gateways, self.token, self.dice = gateways, client.token, random.Random(seed)
        self.acknowledged: list[Job] = []
        # By port, how many writes were sent and got no answer.
        self.cut_off: dict[int, int] = defaultdict(int)
        self._lock = threading.Lock()
        self._fleets = [Fleet(MINIONS, seed + n, self.dice.randint(20, 40)) for n in range(CATALOGS)]
        self._lists = [{f"package{n}": f"{own}.{n % 17}-1" for n in range(500)} for own in range(CATALOGS)]

    def job(self, minions: int) -> Job:
        with self._lock:
            fleet, packages = self.dice.choice(self._fleets), self.dice.choice(self._lists)
            jid, chosen = datetime.now(UTC).strftime(JID), self.dice.sample(range(MINIONS), minions)
            if self.dice.random() < 0.25:
                return Job(jid, PACKAGES, {fleet.names[number]: packages for number in chosen})
            runs = [fleet.run(number, self.dice.randrange(48)) for number in chosen]
        return Job(jid, HIGHSTATE, {run.minion: json.loads(run.value) for run in runs})

    def long_lists(self, size: int) -> Job:
        """Equal lists of 5,000 packages, with about that many bytes together."""
        packages = {f"libpackage{n}-common": f"{self.dice.randrange(99)}.1.0-1+deb12u1" for n in range(5000)}
        names = self._fleets[0].names[: size // len(json.dumps(packages))]
        return Job(datetime.now(UTC).strftime(JID), PACKAGES, dict.fromkeys(names, packages))

    def post(self, gateway: Gateway) -> None:
        job = self.job(1)._replace(jid="req")
        try:
            reply = Client(gateway.api.port, self.token).ask(POSTED, job.load(*job.returns))
        except (ConnectionError, http.client.HTTPException) as error:
            self.cut_off[gateway.api.port] += not isinstance(error, ConnectionRefusedError)
        else:
            require(reply.status == 201 or reply.is_refusal, f"no client expects {reply.body}")
            if reply.status == 201:
                self.acknowledged.append(job._replace(jid=reply.body["jid"]))
                return
        time.sleep(RETRY_AFTER)

    def push(self, gateway: Gateway, job: Job | None = None) -> None:
        """Sends the same job until it is acknowledged, so some of its returns arrive twice."""
        job, deadline = job or self.job(MINIONS_A_JOB), time.monotonic() + HANGS_AFTER
        while not self._is_synced(gateway, job.events()):
            require(time.monotonic() < deadline, f"the bus's socket does not take {job.jid}")
            time.sleep(RETRY_AFTER)
        self.acknowledged.append(job)

    def _is_synced(self, gateway: Gateway, events: bytes) -> bool:
        try:
            bus = connect(str(gateway.root / "data/events.sock"))
        except (ConnectionError, FileNotFoundError):
            return False
        answer = b""
        with bus, bus.makefile("rb") as answers, contextlib.suppress(ConnectionError):
            bus.settimeout(HANGS_AFTER)
            bus.sendall(events + b'{"sync": true}\n')
            answer = answers.readline()
        self.cut_off[gateway.api.port] += not answer
        return bool(answer) and json.loads(answer) == {"ok": True}

    @contextlib.contextmanager
    def running(self, pause: float) -> Iterator[None]:
        stop = threading.Event()

        def repeat(write: Callable[[Gateway], None], gateway: Gateway) -> None:
            while not stop.wait(pause):
                write(gateway)

        with ThreadPoolExecutor(2 * len(self.gateways)) as pool:
            writers = [
                pool.submit(repeat, how, own) for own in self.gateways for how in (self.post, self.push)
            ]
            try:
                yield
            finally:
                stop.set()
            for writer in writers:
                writer.result()


def _get(client: Client, path: str) -> Any:
    """`None` for a 404."""
    deadline = time.monotonic() + HANGS_AFTER
    while (reply := client.ask(path)).is_refusal and time.monotonic() < deadline:
        time.sleep(RETRY_AFTER)
    require(reply.status in (200, 404), f"{path} gives {reply.body}")
    return reply.body if reply.status == 200 else None


def _items(client: Client, path: str) -> Iterator[Any]:
    query = "?limit=1000"
    while query and (page := _get(client, path + query)):
        yield from page["items"]
        query = f"?limit=1000&cursor={page['next']}" if page["next"] else ""


def has_replayed(client: Client) -> bool:
    return "\nsaltgate_spool_bytes 0\n" in client.ask("/metrics").body.get("text", "")


def _wrongs(client: Client, job: Job, viewed: dict[str, Any], changes: list[Any]) -> Iterator[str]:
    results = (_get(client, f"/v1/jobs/{job.jid}") or {}).get("results", {})
    if {minion: result.get("return") for minion, result in results.items()} != job.returns:
        yield f"has other returns on /v1/jobs: {str(results)[:300]}"
    events = [own["data"] for own in _items(client, f"/v1/jobs/{job.jid}/events") if "/ret/" in own["tag"]]
    if {data["id"] for data in events} != set(job.returns):
        yield f"has events of {[data['id'] for data in events]}, not of {list(job.returns)}"
    elif any(data["return"] != job.returns[data["id"]] for data in events):
        yield "has another return in an event"
    if viewed != job.returns:
        yield f"has other returns in the view: {str(viewed)[:300]}"
    listed = sorted(((own["minion"], own["id"], own["changes"]) for own in changes), key=lambda own: own[:2])
    if listed != job.changes():
        yield f"has the changes {listed}, not {job.changes()}"


def check_jobs(store: Store, clients: list[Client], jobs: list[Job], keep: float) -> list[Job]:
    """Gives those that read back equal. Only one that is due for removal by then may not."""
    jobs = [job for job in jobs if job.began_at + keep > time.time()]
    changes, viewed = defaultdict(list), defaultdict[str, dict[str, Any]](dict)
    for change in _items(clients[-1], "/v1/changes"):
        changes[change.get("jid")].append(change)
    for first in range(0, len(jobs), JOBS_A_QUERY):
        jids = ", ".join(f"'{job.jid}'" for job in jobs[first : first + JOBS_A_QUERY])
        for jid, minion, value in store.rows(f"SELECT jid, minion, value FROM returns WHERE jid IN ({jids})"):
            viewed[jid][minion] = json.loads(value or "null")
    equal, complaints = [], []
    for number, job in enumerate(jobs):
        wrongs = list(_wrongs(clients[number % len(clients)], job, viewed[job.jid], changes[job.jid]))
        if not wrongs:
            equal.append(job)
        elif job.began_at + keep > time.time():
            complaints += [f"on {store.name}, {job.fun} {job.jid} {wrong}" for wrong in wrongs]
    complain(complaints)
    return equal
