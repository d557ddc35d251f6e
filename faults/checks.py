"""What must hold of every call, whatever has happened."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from faults.load import HANGS_AFTER, MINION, POSTED, RETRY_AFTER, SYNC, Call, Client, Load, Reply

MOST_SHOWN = 10
BACK_WITHIN = 10


class BrokenPromiseError(Exception):
    """saltgate did not do what its manual says."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise BrokenPromiseError(complaint)


def complain(complaints: list[str]) -> None:
    require(not complaints, "\n".join([f"{len(complaints)} wrong:", *complaints[:MOST_SHOWN]]))


def seconds_until_back(load: Load) -> float:
    """Until saltgate is ready, and has run a call with a key, which takes each of its parts."""
    client, began = load.poster, time.monotonic()
    while True:
        # Past the limit the load rests: on a starved machine a minion that is behind would stay behind.
        load.is_resting = time.monotonic() - began > BACK_WITHIN
        try:
            reply = client.ask("/readyz")
            if reply.status == 200:
                key = {"Idempotency-Key": f"ping-{time.monotonic_ns()}"}
                reply = client.ask(SYNC, {"tgt": MINION, "fun": "test.ping"}, key)
            if reply.status == 200 and reply.body["status"] == "succeeded":
                load.is_resting = False
                return time.monotonic() - began
            last = str(reply.body)
        except ConnectionError as error:
            last = repr(error)
        require(time.monotonic() - began < HANGS_AFTER, f"the service is not back: {last}")
        time.sleep(0.1)


def check_calls(load: Load, calls: list[Call]) -> None:
    """Wait until all is well with these calls, whose clients have finished, and note those that are wrong."""
    deadline, checked = time.monotonic() + HANGS_AFTER, {call.name for call in calls}
    while calls := [call for call in calls if not call.is_wrong]:
        # A round can take long, and what it has read at its start says nothing of its end.
        is_last = time.monotonic() > deadline
        stored = _stored_statuses(load.poster, min((jid for call in calls for jid in call.jids), default="9"))
        ran = set(load.effects.read_text().split())
        amiss = [(call, why) for call in calls for why in _amiss(load.poster, call, stored, call.name in ran)]
        for call, why in amiss if is_last else ():
            load.find_wrong(call, why)
        calls = [call for call, _ in amiss]
        time.sleep(0.25 if calls else 0)
    for call, why in _beyond_repair(load):
        load.find_wrong(call, why)
    for call in [call for call in load.unchecked if call.name in checked]:
        load.unchecked.remove(call)


def _beyond_repair(load: Load) -> Iterator[tuple[Call, str]]:
    runs = Counter(load.effects.read_text().split())
    calls = [call for call in load.calls if call.is_done]
    holders = Counter(jid for call in calls for jid in call.jids)
    for call in calls:
        if runs[call.name] > 1:
            yield call, f"ran {runs[call.name]} times"
        if len(call.jids) > 1:
            yield call, "one key got several jobs"
        if any(holders[jid] > 1 for jid in call.jids):
            yield call, "another call got the same jid"
        if call.outcome_unknown and not call.jids and "saltgate" not in call.outlived:
            yield call, "its key is spent and names no job, though saltgate did not die"


def _read(reader: Client, path: str) -> Reply:
    """A refusal says nothing of what is stored, so the request is sent again."""
    deadline = time.monotonic() + HANGS_AFTER
    while (reply := reader.ask(path)).is_refusal:
        require(time.monotonic() < deadline, f"{path} is still refused: {reply.body}")
        time.sleep(RETRY_AFTER)
    return reply


def _stored_statuses(reader: Client, oldest: str) -> dict[str, str]:
    """From the list of jobs, because that is read from the store, and never from memory."""
    statuses: dict[str, str] = {}
    cursor = ""
    while True:
        reply = _read(reader, f"/v1/jobs?steps=true&limit=200{cursor}")
        require(reply.status == 200, f"cannot list the jobs: {reply.body}")
        statuses |= {job["jid"]: job["status"] for job in reply.body["items"]}
        if not reply.body["next"] or min(statuses) <= oldest:
            return statuses
        cursor = f"&cursor={reply.body['next']}"


def _amiss(reader: Client, call: Call, stored: dict[str, str], has_run: bool) -> Iterator[str]:
    for jid in call.jids:
        job: dict[str, Any] = _read(reader, f"/v1/jobs/{jid}").body
        returns = [result["return"] for result in job.get("results", {}).values() if "return" in result]
        # A minion gives up on a return that no master takes.
        must_return = call.acknowledged or (has_run and "master" not in call.outlived)
        if jid not in stored:
            yield "is not stored"
        elif stored[jid] == "running":
            yield "does not end"
        elif job["status"] != stored[jid]:
            yield f"is stored as {stored[jid]}, and shown as {job}"
        elif (must_return or returns) and returns != [call.name]:
            yield f"its return is missing or wrong in {job}"
        elif returns and call.route != POSTED and not has_run:
            yield "has a return, and did not run"
