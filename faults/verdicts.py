"""Holds each replica's answers about a job, and each of its end events, against what really ran."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from faults.load import Client


class Verdict(NamedTuple):
    source: str
    status: str
    at: str
    succeeded: int
    total: int


def answer_of(job: Any, source: str) -> Verdict:
    return Verdict(source, job["status"], job["ended_at"], job["counts"]["succeeded"], job["counts"]["total"])


def _end_events(client: Client, jid: str) -> Iterator[Verdict]:
    for event in client.ask(f"/v1/jobs/{jid}/events?limit=1000").body["items"]:
        if event["tag"] == f"saltgate/job/{jid}/end":
            data = event["data"]
            total = data["succeeded"] + data["failed"] + data["silent"]
            yield Verdict("an end event", data["status"], data["_stamp"], data["succeeded"], total)


def wrong_verdicts(clients: list[Client], job: Any, given: Iterable[Verdict], ran_well: int) -> Iterator[str]:
    """`given` are the answers of the time, and `ran_well` counts the minions where the command succeeded.

    A verdict may lack a return that came after it, and nothing else.
    """
    now = [answer_of(client.ask(f"/v1/jobs/{job['jid']}").body, "a replica") for client in clients]
    if any(answer != now[0] for answer in now):
        yield f"is not the same on all replicas: {now}"
        return
    events = list(_end_events(clients[0], job["jid"]))
    if not events:
        yield "has no end event"
    successes = [result["ended_at"] for result in job["results"].values() if result["status"] == "succeeded"]
    for verdict in [*given, *now, *events]:
        # Both forms of a time are the same up to their microseconds.
        known = sum(ended_at[:26] < verdict.at[:26] for ended_at in successes)
        if not known <= verdict.succeeded <= ran_well or verdict.total != job["counts"]["total"]:
            yield f"got {verdict}, but had {known} successes by then, and {ran_well} in all: {job}"
        if verdict.status == "succeeded" and ran_well < verdict.total:
            yield f"got {verdict}, but ran well on only {ran_well}"
