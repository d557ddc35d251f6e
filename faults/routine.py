"""python3 -m faults.routine BINARY [--seed N] [--rounds N]

Runs schedules and a webhook on two replicas, and kills each replica, Postgres and the master meanwhile.
"""

import itertools
import json
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

from faults.checks import complain, require
from faults.load import HANGS_AFTER
from faults.pair import Pair, pair
from faults.receiver import Receiver
from lab.host import CACHE, LOOPBACK, wait_until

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


def hurry_clocks(rig: Pair, stop: threading.Event) -> int:
    """Gives how far they are ahead in the end."""
    ahead, minion = 0, rig.salt.parts["web1"]
    most = len(minion.pids()) + MOST_JOBS
    while not stop.wait(1):
        ahead += JUMP if len(minion.pids()) <= most else 0
        for replica in rig.replicas:
            replica.set_clock(ahead)
    return ahead


def fire_events(rig: Pair, stop: threading.Event, fired: list[str]) -> None:
    for number in itertools.count():
        if stop.wait(0.1):
            return
        tag = f"routine/{number}"
        if rig.insist("/v1/events", {"tag": tag}, {"Idempotency-Key": tag}).status == 202:
            fired.append(tag)


def minute(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp()) // 60


def wrongs(name: str, runs: list[Any], times: range, ran: Counter[str], tags: Counter[str]) -> Iterator[str]:
    told = Counter(
        due
        for run in runs
        for due in range(minute(run["due_at"]), minute(run.get("until", run["due_at"])) + 1)
    )
    if any(told[due] != 1 for due in times):
        yield f"{name} has not one record for each of {times}: {runs}"
    jids = Counter(run["jid"] for run in runs if run["outcome"] in ("started", "unknown"))
    if ran - jids or max(jids.values()) > 1:
        yield f"{name} ran twice, or without a record: {ran} against {runs}"
    for outcome, count in Counter(run["outcome"] for run in runs).items():
        if tags[f"saltgate/schedule/{name}/{outcome}"] < count:
            yield f"not each {outcome} run of {name} was announced"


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


def main() -> None:
    flags = [f"--webhook-allow={LOOPBACK}/32", "--token-lifetime=30d"]
    with pair("routine", __doc__, ["web1"], *flags) as rig, ThreadPoolExecutor() as threads:
        receiver, effects = Receiver(), rig.salt.root
        hook = {"url": receiver.url, "tags": ["routine/*", "saltgate/schedule/*"]}
        secret = rig.insist("/v1/webhooks/all", hook, method="PUT").body["secret"]
        require(rig.insist("/v1/webhooks/all/test", {}).body["delivered"], "the trial did not arrive")
        install_module(rig)
        first = {
            name: minute(schedule(rig, name, effects, paused=False)["next_runs"][0]) for name in SCHEDULES
        }
        fired: list[str] = []
        stop = threading.Event()
        clocks = threads.submit(hurry_clocks, rig, stop)
        events = threads.submit(fire_events, rig, stop, fired)

        def let_work_happen() -> None:
            enough, receiver.is_down = len(fired) + 40, not receiver.is_down
            wait_until("more events", lambda: len(fired) >= enough, 2 * HANGS_AFTER)

        try:
            rig.break_each(let_work_happen, with_master=True)
        finally:
            stop.set()
        events.result()
        end, receiver.is_down = int(time.time() + clocks.result() - 2 * JUMP) // 60, False
        for name in SCHEDULES:
            schedule(rig, name, effects, paused=True)

        def runs_of(name: str) -> Any:
            return rig.insist(f"/v1/actions/{name}/runs?limit=1000").body["items"]

        def complaints() -> list[str]:
            rig.insist("/v1/webhooks/all/test", {})
            tags = receiver.tags()
            found = [f"the delivery of {tag} is lost" for tag in fired if not tags[tag]]
            for name in SCHEDULES:
                ran = Counter((effects / name).read_text().split())
                found += wrongs(name, runs_of(name), range(first[name], end), ran, tags)
            return found

        deadline = time.monotonic() + HANGS_AFTER
        while (found := complaints()) and time.monotonic() < deadline:
            time.sleep(1)
        complain(found)
        ids = {(headers["webhook-id"], json.loads(body)["tag"]) for headers, body in receiver.taken}
        of_fired = Counter(tag for _, tag in ids if tag.startswith("routine/"))
        complain([f"{tag} came under {count} ids" for tag, count in of_fired.items() if count > 1])
        verify = [str(CACHE / "tools/bin/python"), "-c", VERIFY, secret]
        subprocess.run(verify, input=json.dumps(receiver.taken), text=True, check=True)
        outcomes = Counter(run["outcome"] for name in SCHEDULES for run in runs_of(name))
        print(f"{len(ids)} deliveries, {len(receiver.taken) - len(ids)} repeats; due times: {dict(outcomes)}")


if __name__ == "__main__":
    main()
