"""python3 -m faults.rollouts BINARY [--seed N] [--rounds N]

Runs rollouts on two replicas with Postgres, and then on one gateway with SQLite. Meanwhile it kills and
freezes each gateway, and kills Postgres and the master.
"""

import contextlib
import http.client
import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from faults.callers import Callers
from faults.checks import complain, require
from faults.load import ASYNC, HANGS_AFTER, RETRY_AFTER, Client
from faults.masters import ended_jobs
from faults.pair import SHORT, Pair, kill, pair
from faults.verdicts import Verdict, answer_of, wrong_verdicts
from lab.host import wait_until

MINIONS = ["web1", "web2", "web3"]
TAKEOVER = "taking over a job"
# Each kind has the fields of its call, and the minion on which its command fails.
KINDS: list[tuple[dict[str, object], str]] = [
    ({"batch": 1}, ""),
    ({"batch": [1, 2], "deliver_within": 60}, ""),
    ({"batch": 1, "max_failures": 0}, "web2"),
    ({"batch": [1], "check": {"fun": "test.ping", "timeout": 30}}, ""),
]


@dataclass
class Rollout:
    name: str
    fields: dict[str, object]
    fails_on: str
    jids: set[str] = field(default_factory=set)
    answers: list[Verdict] = field(default_factory=list, repr=False)


class Rollouts(Callers[Rollout]):
    """Each caller starts a rollout with a key on any replica that takes it, and waits for its end."""

    def new_call(self, number: int, dice: random.Random) -> Rollout:
        return Rollout(f"rollout-{number}", *KINDS[number % len(KINDS)])

    def make(self, rollout: Rollout, dice: random.Random) -> None:
        note = f"echo {rollout.name} {{{{ grains.id }}}} %s >> {self.effects}"
        command = f"{note % '+'}; sleep 0.5; {note % '-'}; [ {{{{ grains.id }}}} != '{rollout.fails_on}' ]"
        body = {"tgt": "*", "fun": "cmd.shell", "arg": [command], "kwarg": {"template": "jinja"}}
        while True:
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                client = dice.choice(self.clients)
                if rollout.jids:
                    job = client.ask(f"/v1/jobs/{min(rollout.jids)}?wait=5").body
                    if job.get("ended_at"):
                        rollout.answers.append(answer_of(job, f"the answer on port {client.port}"))
                        return
                else:
                    reply = client.ask(ASYNC, body | rollout.fields, {"Idempotency-Key": rollout.name})
                    rollout.jids |= {reply.body["jid"]} if reply.body.get("jid") else set()
                    if reply.body.get("code") == "outcome_unknown" and not rollout.jids:
                        return
                    require(rollout.jids or reply.is_refusal, f"no client expects {reply.body}")
            time.sleep(RETRY_AFTER)


def wrongs(rollout: Rollout, job: Any, effects: list[list[str]]) -> Iterator[str]:
    began = Counter(minion for minion, sign in effects if sign == "+")
    if max(began.values(), default=0) > 1:
        yield f"ran twice: {began}"
    if job is None:
        yield from ["is lost"] if rollout.jids else []
        return
    results = job["results"]
    for minion, result in results.items():
        if result["status"] == "succeeded" and not began[minion]:
            yield f"claims {minion} in {job}"
        if "never started" in result.get("reason", "") and began[minion]:
            yield f"ran on {minion}, where it is said never to have started, in {job}"
    # A minion that was given up no longer holds its place.
    answered = [sign for minion, sign in effects if "return" in results[minion]]
    at_work = itertools.accumulate(1 if sign == "+" else -1 for sign in answered)
    if max(at_work, default=0) > (2 if rollout.fields["batch"] == [1, 2] else 1):
        yield f"had too many at work: {effects}"
    if began[rollout.fails_on] and began["web3"]:
        yield f"went on past its budget in {job}"


def wrong_ledger(client: Client, job: Any) -> Iterator[str]:
    for group in client.ask(f"/v1/jobs/{job['jid']}/rollout").body.get("groups", []):
        for minion in group["minions"]:
            result = job["results"][minion]
            has_succeeded = result["status"] == "succeeded"
            is_unsent = "never started" in result.get("reason", "")
            if (group["stage"] == "succeeded") != has_succeeded or (group["stage"] == "skipped") != is_unsent:
                yield f"has {minion} as {group['stage']} in its ledger, and the result {result}"


def check(callers: Rollouts) -> None:
    jobs = ended_jobs(callers.clients[0])
    lines = [line.split() for line in callers.effects.read_text().splitlines()]
    complaints = list(callers.errors)
    for rollout in callers.calls:
        own = [line[1:] for line in lines if line[0] == rollout.name]
        job = jobs.get(min(rollout.jids, default=""))
        complaints += [f"{why}: {rollout}" for why in wrongs(rollout, job, own)]
        if job:
            ran_well = sum(sign == "-" and minion != rollout.fails_on for minion, sign in own)
            verdicts = wrong_verdicts(callers.clients, job, rollout.answers, ran_well)
            complaints += [f"{why}: {rollout}" for why in [*verdicts, *wrong_ledger(callers.clients[0], job)]]
    complain(complaints)
    # A new database also gets the jobs of the trial before, from the master's job cache.
    own_jobs = [jobs[min(rollout.jids)] for rollout in callers.calls if rollout.jids]
    results = Counter(result["status"] for job in own_jobs for result in job["results"].values())
    require(results["succeeded"] and results["cancelled"], f"no rollout got anywhere: {results}")
    print(f"{len(callers.calls)} rollouts, {len(lines) // 2} runs; results: {dict(results)}")


def run_trial(rig: Pair) -> None:
    callers = Rollouts(rig.clients, rig.salt.root / "effects", 2 * HANGS_AFTER)

    def let_minions_begin() -> None:
        enough = callers.effects.read_text().count("+") + 3
        wait_until(
            "more minions to begin", lambda: callers.effects.read_text().count("+") >= enough, 2 * HANGS_AFTER
        )

    with callers.running(rig.seed):
        rig.break_each(let_minions_begin, with_master=not rig.is_on_sqlite)
        # A gateway may have had no minion at work when it was hit.
        for replica in 3 * rig.replicas:
            if rig.count_in_logs(TAKEOVER):
                break
            kill(replica, "saltgate", SHORT)
            let_minions_begin()
        # An outage may have ended each rollout that had a budget before it could spend it.
        earlier = len(callers.calls)
        wait_until(
            "a later rollout to spend its budget",
            lambda: any(rollout.fails_on and rollout.answers for rollout in callers.calls[earlier:]),
            2 * HANGS_AFTER,
        )
    wait_until(
        "each replica to be ready",
        lambda: all(each.is_ready(each.part) for each in rig.replicas),
        HANGS_AFTER,
    )
    check(callers)
    takeovers = rig.count_in_logs(TAKEOVER)
    require(takeovers, "no kill has hit a rollout")
    print(f"{takeovers} takeovers")


def main() -> None:
    with pair("rollouts", __doc__, MINIONS) as rig:
        for own in rig.on_each_database():
            run_trial(own)


if __name__ == "__main__":
    main()
