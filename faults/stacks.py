"""python3 -m faults.stacks BINARY [--seed N] [--rounds N]

Updates stacks again and again on two replicas with Postgres, and then on one gateway with SQLite. Meanwhile
it kills and freezes each gateway, and kills Postgres.
"""

import contextlib
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from faults.checks import complain, require
from faults.load import HANGS_AFTER
from faults.pair import Pair, pair
from lab.host import wait_until

STACKS = 3
RESOURCES = "abcd"
UPDATED_IN_PLACE = "ab"


class Pipeline:
    """Applies one version after another. Each command notes a sign, its resource, and its version."""

    def __init__(self, rig: Pair, name: str, effects: Path) -> None:
        self.rig, self.name, self.effects = rig, name, effects
        self.path, self.dice = f"/v1/stacks/{name}", random.Random(f"{rig.seed} {name}")
        self.versions: dict[str, int] = {}
        self.number = 0
        # An event's id begins with its time.
        self._first_id = f"{time.time_ns() // 1000:016x}{0:016x}"
        # Each end that a replica has told of: its time and its status.
        self.ends: set[tuple[str, str]] = set()
        # A step whose outcome is unknown runs again only because the pipeline asks for that.
        self.retried: Counter[str] = Counter()

    def _step(self, sign: str, resource: str) -> dict[str, object]:
        command = f"echo {self.name} {sign} {resource} {self.versions[resource]} >> {self.effects}; sleep 0.3"
        return {"tgt": "web1", "fun": "cmd.shell", "arg": [command]}

    def _next_template(self) -> dict[str, object]:
        self.number += 1
        kept = {name: version for name, version in self.versions.items() if self.dice.random() < 0.4}
        self.versions = {name: kept.get(name, self.number) for name in self.dice.sample(RESOURCES, 3)}
        names = sorted(self.versions)
        resources = {
            name: {
                "depends_on": names[:index][-1:],
                "create": self._step("+", name),
                "delete": self._step("-", name),
            }
            | ({"update": self._step("=", name)} if name in UPDATED_IN_PLACE else {})
            for index, name in enumerate(names)
        }
        return {"resources": resources}

    def _at_rest(self) -> Any:
        while "IN_PROGRESS" in (stack := self.rig.insist(f"{self.path}?wait=5").body)["status"]:
            pass
        self.ends.add((stack["updated_at"][:26], stack["status"]))
        return stack

    def _note_failures(self, stack: Any) -> None:
        failed = {name: own for name, own in stack["resources"].items() if "FAILED" in own["status"]}
        self.retried.update(name for name, own in failed.items() if own.get("begun", True))

    def run(self, stop: threading.Event) -> None:
        self.rig.insist("/v1/stacks", {"name": self.name, "template": self._next_template()})
        while not stop.is_set():
            if "FAILED" in (stack := self._at_rest())["status"]:
                self._note_failures(stack)
                self.rig.insist(f"{self.path}/retry", {})
                continue
            reply = self.rig.insist(self.path, {"template": self._next_template()}, method="PUT")
            require(reply.status in (202, 409), f"no client expects {reply.body}")
        # The first delete comes in the middle of an update.
        for _ in range(5):
            self.rig.insist(self.path, method="DELETE")
            if (stack := self._at_rest())["status"] == "DELETE_COMPLETE":
                return
            self._note_failures(stack)
        require(False, f"it cannot be deleted: {stack}")

    def _fired_ends(self) -> set[tuple[str, str]]:
        """What a stream from the beginning gives, up to the end of the delete."""
        path = f"/v1/events?tag=saltgate/stack/{self.name}"
        ends = set()
        deadline = time.monotonic() + HANGS_AFTER
        with contextlib.closing(
            self.rig.clients[0].send(path, headers={"Last-Event-ID": self._first_id})
        ) as own:
            for line in own.getresponse():
                data = json.loads(line[5:])["data"] if line.startswith(b"data:") else {}
                if "IN_PROGRESS" not in data.get("status", "IN_PROGRESS"):
                    ends.add((data["_stamp"][:26], data["status"]))
                require(time.monotonic() < deadline, f"the end of {self.name} was never fired")
                if data.get("status") == "DELETE_COMPLETE":
                    break
        return ends

    def wrong_answers(self) -> Iterator[str]:
        answers = [client.ask(self.path).body for client in self.rig.clients]
        if any(answer != answers[0] for answer in answers):
            yield f"{self.name} is not the same on all replicas: {answers}"
        if (fired := self._fired_ends()) != self.ends:
            yield f"{self.name} has told {sorted(self.ends - fired)}, and fired {sorted(fired - self.ends)}"

    def wrongs(self) -> Iterator[str]:
        lines = [line.split() for line in self.effects.read_text().splitlines()]
        for resource in RESOURCES:
            steps = [
                (sign, version)
                for stack, sign, name, version in lines
                if (stack, name) == (self.name, resource)
            ]
            if len(steps) - len(set(steps)) > self.retried[resource]:
                yield f"{resource} of {self.name} ran a step twice: {steps}"
            made = None
            for sign, version in steps:
                if made not in (None, version) and sign != "=" and not self.retried[resource]:
                    yield f"version {made} of {resource} of {self.name} got no delete of its own: {steps}"
                made = None if sign == "-" else version
            if made:
                yield f"{resource} of {self.name} is left: {steps}"


def run_trial(rig: Pair) -> None:
    with ThreadPoolExecutor(STACKS) as threads:
        effects, stop = rig.salt.write("effects", ""), threading.Event()

        def let_steps_run() -> None:
            enough = effects.read_text().count("\n") + 5 * STACKS
            wait_until("more steps", lambda: effects.read_text().count("\n") >= enough, 2 * HANGS_AFTER)

        pipelines = [Pipeline(rig, f"stack{number}", effects) for number in range(STACKS)]
        runs = [threads.submit(pipeline.run, stop) for pipeline in pipelines]
        try:
            rig.break_each(let_steps_run, with_master=False)
        finally:
            stop.set()
            for run in runs:
                run.result()
        complain([why for pipeline in pipelines for why in (*pipeline.wrongs(), *pipeline.wrong_answers())])
        signs = Counter(line.split()[1] for line in effects.read_text().splitlines())
        require(len(signs) == 3, f"a kind of step never ran: {signs}")
        versions, retried = (
            sum(own.number for own in pipelines),
            sum(own.retried.total() for own in pipelines),
        )
        print(f"{versions} versions; steps: {dict(signs)}, of which {retried} failed and were retried")


def main() -> None:
    with pair("stacks", __doc__, ["web1"]) as rig:
        for own in rig.on_each_database():
            run_trial(own)


if __name__ == "__main__":
    main()
