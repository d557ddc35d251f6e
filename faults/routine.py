"""python3 -m faults.routine BINARY [--seed N] [--rounds N]

Runs schedules and a webhook on two replicas with Postgres, and then on one gateway with SQLite. Meanwhile it
kills and freezes each gateway, and kills Postgres and the master.
"""

import itertools
import json
import random
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from faults.checks import complain, require
from faults.load import HANGS_AFTER
from faults.pair import Pair, kill, pair
from faults.receiver import Receiver
from lab.host import CACHE, LOOPBACK, wait_until

FLAGS = [f"--webhook-allow={LOOPBACK}/32", "--token-lifetime=30d"]
SCHEDULES = {"skipping": "skip", "overlapping": "allow"}
# The replicas' clocks jump by this many seconds, once a second.
JUMP = 19
# They wait while the minion runs more jobs than this, or on a busy machine it would fall ever further behind.
MOST_JOBS = 4
# The library refuses a timestamp that is far from its own clock, so it signs again, and is compared.
VERIFY = """
import json, sys
from datetime import datetime, timezone
from standardwebhooks import Webhook
hook = Webhook(sys.argv[1])
first, *others = json.load(sys.stdin)
hook.verify(first[1], first[0])
for headers, body in others:
    sent_at = datetime.fromtimestamp(int(headers["webhook-timestamp"]), timezone.utc)
    assert hook.sign(headers["webhook-id"], sent_at, body) == headers["webhook-signature"], headers
"""


@dataclass
class Trial:
    """One run of the suite, and what it has done so far."""

    rig: Pair
    effects: Path
    receiver: Receiver = field(default_factory=Receiver)
    stop: threading.Event = field(default_factory=threading.Event)
    fired: list[str] = field(default_factory=list)
    seconds_ahead: int = 0
    outages: int = 0
    # The minutes whose runs may have met a master that was down, or a minion that had lost it.
    without_master: set[int] = field(default_factory=set)

    def minute_now(self) -> int:
        return int(time.time() + self.seconds_ahead) // 60

    def hurry_clocks(self) -> None:
        minion = self.rig.salt.parts["web1"]
        most = len(minion.pids()) + MOST_JOBS
        while not self.stop.wait(1):
            self.seconds_ahead += JUMP if len(minion.pids()) <= most else 0
            for replica in self.rig.replicas:
                replica.set_clock(self.seconds_ahead)

    def fire_events(self) -> None:
        for number in itertools.count():
            if self.stop.wait(0.1):
                return
            tag = f"routine/{number}"
            if self.rig.insist("/v1/events", {"tag": tag}, {"Idempotency-Key": tag}).status == 202:
                self.fired.append(tag)

    def let_work_happen(self) -> None:
        enough = len(self.fired) + 30
        self.receiver.is_down = not self.receiver.is_down
        wait_until("more events", lambda: len(self.fired) >= enough, 2 * HANGS_AFTER)

    def kill_master(self) -> None:
        first = self.minute_now() - 2
        kill(self.rig.salt, "master", 2)
        ping = {"tgt": "web1", "fun": "test.ping"}
        wait_until(
            "the minion to be back",
            lambda: self.rig.insist("/v1/local", ping).body.get("status") == "succeeded",
            2 * HANGS_AFTER,
        )
        self.without_master.update(range(first, self.minute_now() + 1))

    def break_each(self) -> None:
        dice = random.Random(self.rig.seed)
        for _ in range(self.rig.rounds):
            faults = [self.kill_master, *self.rig.outages(dice)]
            for fault in dice.sample(faults, len(faults)):
                self.let_work_happen()
                time.sleep(dice.uniform(0, 1))
                fault()
                self.outages += 1
        self.let_work_happen()


def minute(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp()) // 60


def wrong_records(runs: list[Any], times: range, ran: Counter[str]) -> Iterator[str]:
    told = Counter(
        due
        for run in runs
        for due in range(minute(run["due_at"]), minute(run.get("until", run["due_at"])) + 1)
    )
    if any(told[due] != 1 for due in times):
        yield f"there is not one record for each of {times}: {runs}"
    # So a run that is missed, refused or skipped did not run.
    jids = Counter(run["jid"] for run in runs if run["outcome"] in ("started", "unknown") and "jid" in run)
    if surplus := ran - jids:
        yield f"these ran twice, or without a record that allows for it: {surplus}"
    if any(count > 1 for count in jids.values()):
        yield f"two runs have one jid: {runs}"
    yield from (f"a run does not settle: {run}" for run in runs if run["outcome"] == "starting")


def wrong_events(name: str, runs: list[Any], events: list[Any]) -> Iterator[str]:
    def gist(run: Any) -> tuple[str, str, str]:
        return run["due_at"], run["outcome"], run.get("jid", "")

    stored = {gist(run) for run in runs}
    told = {gist(event["data"]) for event in events if event["tag"].startswith(f"saltgate/schedule/{name}/")}
    yield from (f"no event tells of {run}" for run in stored - told)
    yield from (f"an event tells of {run}, which is not what is stored" for run in told - stored)


def wrong_job(trial: Trial, run: Any, ran: Counter[str], events: list[Any]) -> Iterator[str]:
    """Of a run that says `started`."""
    jid = run["jid"]
    replies = [client.ask(f"/v1/jobs/{jid}") for client in trial.rig.clients]
    answers = {reply.body["status"] if reply.status == 200 else reply.status for reply in replies}
    ends = {event["data"]["status"] for event in events if event["tag"] == f"saltgate/job/{jid}/end"}
    had_master = minute(run["due_at"]) not in trial.without_master
    if answers not in ({"succeeded"}, {"failed"}):
        yield f"the replicas answer {answers} for {run}"
    elif not ran[jid] and (had_master or "succeeded" in answers | ends):
        yield f"{run} did not run; its job is {answers}, and its end events say {ends}"
    elif had_master and (answers != {"succeeded"} or ends != {"succeeded"}):
        yield f"{run} ran; its job is {answers}, and its end events say {ends}"


def wrongs(trial: Trial, name: str, times: range) -> Iterator[str]:
    runs, *others = (
        client.ask(f"/v1/actions/{name}/runs?limit=1000").body.get("items", [])
        for client in trial.rig.clients
    )
    if any(other != runs for other in others):
        yield "the replicas list different runs"
    ran = Counter((trial.effects / name).read_text().split())
    events = trial.receiver.events()
    yield from wrong_records(runs, times, ran)
    yield from wrong_events(name, runs, events)
    for run in runs:
        if run["outcome"] == "started":
            yield from wrong_job(trial, run, ran, events)


def schedule(rig: Pair, name: str, effects: Path, *, paused: bool) -> Any:
    # The module notes the jid that the minion was sent.
    call = {"tgt": "web1", "fun": "note.jid", "arg": [str(effects / name)]}
    timing = {"cron": "* * * * *", "overlap": SCHEDULES[name], "catch_up": 120, "paused": paused}
    return rig.insist(f"/v1/actions/{name}", {"call": call, "schedule": timing}, method="PUT").body


def install_module(rig: Pair) -> None:
    text = "def jid(path, **job):\n    with open(path, 'a') as file: print(job['__pub_jid'], file=file)\n"
    rig.salt.write("states/_modules/note.py", text)
    job = rig.insist("/v1/local", {"tgt": "web1", "fun": "saltutil.sync_modules"}).body
    require(job["status"] == "succeeded", job)


def check_deliveries(receiver: Receiver, secret: str) -> str:
    ids = {(headers["webhook-id"], json.loads(body)["tag"]) for headers, body in receiver.taken}
    of_fired = Counter(tag for _, tag in ids if tag.startswith("routine/"))
    complain([f"{tag} came under {count} ids" for tag, count in of_fired.items() if count > 1])
    verify = [str(CACHE / "tools/bin/python"), "-c", VERIFY, secret]
    subprocess.run(verify, input=json.dumps(receiver.taken), text=True, check=True)
    return f"{len(ids)} deliveries, {len(receiver.taken) - len(ids)} repeats"


def run_trial(rig: Pair) -> None:
    store = "sqlite" if rig.is_on_sqlite else "postgres"
    trial = Trial(rig, rig.salt.root / f"effects-{store}")
    trial.effects.mkdir()
    hook = {"url": trial.receiver.url, "tags": ["routine/*", "saltgate/schedule/*", "saltgate/job/*/end"]}
    secret = rig.insist("/v1/webhooks/all", hook, method="PUT").body["secret"]
    require(rig.insist("/v1/webhooks/all/test", {}).body["delivered"], "the trial did not arrive")
    first = {
        name: minute(schedule(rig, name, trial.effects, paused=False)["next_runs"][0]) for name in SCHEDULES
    }
    with ThreadPoolExecutor() as threads:
        running = [threads.submit(trial.hurry_clocks), threads.submit(trial.fire_events)]
        try:
            trial.break_each()
        finally:
            trial.stop.set()
    for thread in running:
        thread.result()
    end = int(time.time() + trial.seconds_ahead - 2 * JUMP) // 60
    trial.receiver.is_down = False
    for name in SCHEDULES:
        schedule(rig, name, trial.effects, paused=True)

    def complaints() -> list[str]:
        # A trial that arrives has the backlog tried at once.
        rig.insist("/v1/webhooks/all/test", {})
        tags = {event["tag"] for event in trial.receiver.events()}
        found = [f"the delivery of {tag} is lost" for tag in trial.fired if tag not in tags]
        for name in SCHEDULES:
            found += [f"{name}: {wrong}" for wrong in wrongs(trial, name, range(first[name], end))]
        return found

    deadline = time.monotonic() + HANGS_AFTER
    while (found := complaints()) and time.monotonic() < deadline:
        time.sleep(1)
    complain(found)
    outcomes = Counter(
        run["outcome"]
        for name in SCHEDULES
        for run in rig.insist(f"/v1/actions/{name}/runs?limit=1000").body["items"]
    )
    require(outcomes["started"], f"no run has started: {outcomes}")
    require(
        outcomes["unknown"] <= trial.outages, f"more runs are unknown than there were outages: {outcomes}"
    )
    print(f"{store}: {check_deliveries(trial.receiver, secret)}; due times: {dict(outcomes)}")


def main() -> None:
    with pair("routine", __doc__, ["web1"], *FLAGS) as rig:
        install_module(rig)
        for own in rig.on_each_database(FLAGS):
            run_trial(own)


if __name__ == "__main__":
    main()
