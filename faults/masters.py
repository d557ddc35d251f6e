"""Kills replicas and masters during calls to two masters.

Nothing may run twice or on a master that was not asked, no job may claim what did not run, and all must end.
"""

import argparse
import contextlib
import http.client
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.gateway import LOCAL_LOGIN
from faults.callers import Callers
from faults.checks import complain, require
from faults.load import ASYNC, HANGS_AFTER, MINION, RETRY_AFTER, Client
from faults.replica import Replica, may_mount
from lab.host import LabError, wait_until
from lab.postgres import Postgres
from lab.process import no_strays
from lab.salt import Salt
from lab.service import Service

SITES = ("east", "west")
# East has a replica that can take over at once. West's work waits for its only one.
REPLICAS = ("east", "east", "west")
CALLS_BETWEEN = 3


@dataclass
class Call:
    name: str
    master: str
    batch: int | None
    jids: set[str] = field(default_factory=set)
    answers: list[str] = field(default_factory=list)

    @property
    def sites(self) -> set[str]:
        return set(SITES) if self.master == "*" else {self.master}


class Calls(Callers[Call]):
    """Each call goes, with its key, to one replica after another until two of them have answered it."""

    def pause(self, dice: random.Random) -> float:
        return dice.uniform(0.5, 1.5)

    def new_call(self, number: int, dice: random.Random) -> Call:
        return Call(
            f"call-{number}", dice.choice(["*", "*", "*", *SITES]), dice.choice([None, None, None, 1])
        )

    def make(self, call: Call, dice: random.Random) -> None:
        command = f"echo {call.name} {{{{ grains.site }}}} >> {self.effects}; sleep 1"
        body: dict[str, object] = {"master": call.master, "tgt": MINION, "fun": "cmd.shell", "arg": [command]}
        body |= {"kwarg": {"template": "jinja"}, "batch": call.batch}
        answered = 0
        while answered < 2:
            client = dice.choice(self.clients)
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                reply = client.ask(ASYNC, body, {"Idempotency-Key": call.name})
                code = reply.body.get("code", "")
                call.answers.append(f"{reply.status} {code}".strip())
                expected = reply.status == 202 or reply.is_refusal or code == "outcome_unknown"
                require(expected, f"no client expects {reply.body}")
                call.jids |= {reply.body["jid"]} if reply.body.get("jid") else set()
                answered += not reply.is_refusal
                # Waiting keeps slow minions from falling ever further behind.
                if answered == 2 and reply.status == 202:
                    client.ask(f"/v1/jobs/{reply.body['jid']}?wait=3")
            time.sleep(RETRY_AFTER)


def break_each(parts: list[tuple[Service, str]], callers: Calls, dice: random.Random) -> None:
    def let_calls_begin(count: int) -> None:
        enough = len(callers.calls) + count
        wait_until("more calls", lambda: len(callers.calls) >= enough, HANGS_AFTER)

    for service, part in parts:
        let_calls_begin(CALLS_BETWEEN)
        # The last of them is then somewhere between its request and its returns.
        time.sleep(dice.uniform(0, 0.6))
        service.kill(part)
        time.sleep(dice.uniform(2, 5))
        service.start(part)
    let_calls_begin(CALLS_BETWEEN)


def ended_jobs(client: Client) -> dict[str, Any]:
    def listed() -> list[Any]:
        return list(client.ask("/v1/jobs?fun=cmd.shell&limit=1000").body["items"])

    def running() -> list[Any]:
        return [job for job in listed() if job["status"] == "running"]

    with contextlib.suppress(LabError):
        wait_until("all jobs to end", lambda: not running(), 2 * HANGS_AFTER)
    complain([f"never ends: {job}" for job in running()])
    return {job["jid"]: client.ask(f"/v1/jobs/{job['jid']}").body for job in listed()}


def wrongs(call: Call, jobs: dict[str, Any], runs: Counter[tuple[str, ...]]) -> Iterator[str]:
    ran = {site for site in SITES if runs[call.name, site]}
    if any(runs[call.name, site] > 1 for site in SITES):
        yield "ran twice"
    if ran - call.sites:
        yield "ran on the wrong master"
    if len(call.jids) > 1:
        yield "became several jobs"
    if call.jids - set(jobs):
        yield "is lost"
    for job in (jobs[jid] for jid in call.jids & set(jobs)):
        claimed = {result["master"] for result in job["results"].values() if result["status"] == "succeeded"}
        parts = job.get("masters", {}).items()
        if claimed - ran or (job["status"] == "succeeded" and claimed != call.sites):
            yield f"claims too much in {job}"
        if ran & {site for site, part in parts if part["status"] in ("failed", "no_minions")}:
            yield f"ran where it is said not to have been sent, in {job}"


def check(callers: Calls) -> None:
    jobs = ended_jobs(callers.clients[0])
    runs = Counter(tuple(line.split()) for line in callers.effects.read_text().splitlines())
    complain(
        callers.errors + [f"{why}: {call}" for call in callers.calls for why in wrongs(call, jobs, runs)]
    )
    statuses = Counter(job["status"] for job in jobs.values())
    require(statuses["failed"] and statuses["succeeded"], f"the faults hit none or all: {statuses}")
    print(f"{len(callers.calls)} calls, {runs.total()} runs; jobs: {dict(statuses)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m faults.masters", description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 16))
    parser.add_argument("--rounds", type=int, default=1, help="how often each part is killed")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}")
    may_mount()
    with no_strays(), Postgres() as postgres, contextlib.ExitStack() as stack:
        brisk, salts = {"timeout": 3, "gather_job_timeout": 3}, {}
        for site in SITES:
            grains = {MINION: {"grains": {"site": site}}}
            salts[site] = stack.enter_context(
                Salt(minions=[MINION], master_config=brisk, minion_config=grains)
            )
        database, replicas = postgres.fresh_database(), []
        for site in REPLICAS:
            flags = [f"--secret-file={postgres.root}/secret", f"--master-name={site}"]
            replica = Replica(arguments.binary.resolve(), database, salts[site], 0, flags)
            replicas.append(stack.enter_context(replica))
        token = replicas[0].api.another().post("/v1/login", LOCAL_LOGIN)["token"]
        callers = Calls([Client(replica.api.port, token) for replica in replicas], postgres.root / "effects")
        parts: list[tuple[Service, str]] = [(replica, "saltgate") for replica in replicas]
        parts += [(salt, "master") for salt in salts.values()]
        dice = random.Random(arguments.seed)
        with callers.running(arguments.seed):
            for _ in range(arguments.rounds):
                break_each(dice.sample(parts, len(parts)), callers, dice)
        check(callers)


if __name__ == "__main__":
    main()
