"""python3 -m tests.release.make BINARY FOLDER

Has a released saltgate fill each of its stores, and keeps what it wrote, with what it answered, in FOLDER.
tests/it/release.rs holds every later version to that. Run it once, in a checkout of the release.
The tests set saltgate's clock to just after `made_at`, so the data does not age.
"""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.api import Api
from bench.gateway import lines
from lab.etcd import Etcd
from lab.host import LOOPBACK, accepts, connect, free_port, program, run, wait_until
from lab.postgres import Postgres
from lab.process import Part, no_strays
from lab.service import Service

PASSWORD = "a-released-password"
ODD = {"nul": "a\0b", "text": "é😀\\", "numbers": [2**64 - 1, -(2**63), 1e16, 0.5], "none": None}


@dataclass
class Release(Service):
    binary: Path
    places: list[str]

    def prepare(self) -> None:
        self.api, self.data = Api(free_port()), self.root / "data"
        self.places = [f"--data-dir={self.data}", *self.places]
        flags = [
            f"--listen={LOOPBACK}:{self.api.port}",
            "--embedded-minions=3",
            f"--webhook-allow={LOOPBACK}",
        ]
        self.parts["saltgate"] = Part(
            [self.binary, "serve", *self.places, *flags],
            self.root / "saltgate.log",
            lambda part: accepts(self.api.port) and "is listening" in part.output(),
            env={"SALTGATE_ADMIN_PASSWORD": PASSWORD},
        )

    def describe(self) -> dict[str, object]:
        return {"url": self.api.url}

    def command(self, *arguments: str) -> str:
        env = {**os.environ, "SALTGATE_NEW_PASSWORD": PASSWORD}
        return subprocess.check_output([self.binary, *arguments, *self.places], env=env, text=True).strip()

    def log_in(self, name: str) -> Api:
        session = self.api.another().post("/v1/login", {"username": name, "password": PASSWORD})
        return Api(self.api.port, session["token"])

    def push(self, *events: tuple[str, object]) -> None:
        with connect(str(self.data / "events.sock")) as bus:
            bus.sendall(lines(events) + b'{"sync": true}\n')
            assert json.loads(bus.recv(1000)) == {"ok": True}


def local(tgt: str, fun: str, *arg: object) -> dict[str, object]:
    return {"tgt": tgt, "fun": fun, "arg": arg}


def make_accounts(release: Release) -> dict[str, Any]:
    release.command("user", "add", "ann", "--perms={minion1: [test.*]}")
    keys = {
        name: release.command("key", "add", name, "--perms=[test.*, '@returns']", f"--expires={expires}")
        for name, expires in [("ci", "never"), ("dated", "90d"), ("expired", "2s"), ("removed", "never")]
    }
    release.command("key", "remove", "removed")
    release.command("secret", "rotate")
    admin, ann, gone = (release.log_in(name) for name in ("admin", "ann", "ann"))
    ask_raw(gone, "POST", "/v1/logout")
    good = {"admin": admin.token, "ann": ann.token, "ci": keys["ci"], "dated": keys["dated"]}
    return {"tokens": good, "refused_tokens": [gone.token, keys["expired"], keys["removed"]]}


def ask_raw(api: Api, method: str, path: str, body: object = None, **headers: str) -> bytes:
    headers |= {"X-Auth-Token": api.token, "Content-Type": "application/json"}
    request = urllib.request.Request(api.url + path, json.dumps(body or {}).encode(), headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return bytes(reply.read())


def make_jobs(release: Release, admin: Api, ann: Api, key: Api) -> None:
    admin.post("/v1/wheel", {"fun": "key.reject", "kwarg": {"match": "minion3", "include_accepted": True}})
    admin.post("/v1/local", {**local("*", "test.echo", ODD), "metadata": {"ticket": 7}})
    admin.post("/v1/local", {**local("*", "test.ping"), "batch": 1})
    admin.post("/v1/local", {"tgt": "minion1", "fun": ["test.ping", "test.echo"], "arg": [[], ["two"]]})
    admin.post("/v1/local", local("minion2", "test.retcode", 3))
    admin.post("/v1/runner", {"fun": "test.arg", "arg": [1], "kwarg": {"password": "not-to-be-stored"}})
    cancelled = admin.post("/v1/local/async", local("*", "test.sleep", 600), 202)
    admin.post(f"/v1/jobs/{cancelled['jid']}/cancel", {})
    ann.another().post("/v1/local", local("minion1", "test.ping"))
    # etcd stores a large return in parts.
    key.another().post(
        "/v1/returns", {"jid": "req", "id": "edge", "fun": "file.read", "return": "x" * 300_000}, 201
    )

    jid = datetime.now(UTC).strftime("%Y%m%d%H%M%S%f")
    job = {"jid": jid, "fun": "state.apply", "user": "root", "tgt": "web*", "tgt_type": "glob"}
    states = {"pkg_|-a_|-a_|-installed": {"result": True, "comment": "", "changes": {}}}
    release.push(
        (f"salt/job/{jid}/new", {**job, "arg": ["nginx"], "minions": ["web1", "web2"]}),
        (
            f"salt/job/{jid}/ret/web1",
            {**job, "id": "web1", "return": states, "retcode": 0, "out": "highstate"},
        ),
        ("deploy/done", ODD),
        ("long/" + "n" * 600, {}),
    )
    wait_until("web2 to be given up", lambda: admin.another().get(f"/v1/jobs/{jid}")["status"] == "failed")


def make_stacks(admin: Api) -> None:
    secret = {"get_param": "secret"}
    first = {"create": local("minion1", "test.echo", secret), "delete": local("minion1", "test.ping")}
    attribute = {"get_attr": ["first", "minion1"]}
    # It succeeds only if the hidden value has been kept.
    last: dict[str, object] = {
        "tgt": "minion1",
        "fun": "cmd.run",
        "arg": ['test "$S" = "$(echo 2retnuh | rev)"'],
    }
    last["kwarg"] = {"env": {"S": attribute}}

    def create(name: str, status: str, **resources: object) -> None:
        parameters = {"secret": {"hidden": True, "default": "hunter2"}}
        template = {"parameters": parameters, "resources": resources, "outputs": {"plain": "value"}}
        admin.post("/v1/stacks", {"name": name, "template": template}, 202)
        wait_until(status, lambda: admin.get(f"/v1/stacks/{name}")["status"] == status)

    def until(name: str, resource: str) -> None:
        def is_under_way() -> bool:
            resources = admin.get(f"/v1/stacks/{name}")["resources"]
            return bool(resources[resource]["status"] == "CREATE_IN_PROGRESS")

        wait_until(resource, is_under_way)

    create("complete", "CREATE_COMPLETE", first=first)
    create("failed", "CREATE_FAILED", first=first, bad={"create": local("minion1", "test.retcode", 1)})
    create("deleted", "CREATE_COMPLETE", first=first)
    admin.request("DELETE", "/v1/stacks/deleted", status=202)
    wait_until("the delete", lambda: admin.get("/v1/stacks/deleted")["status"] == "DELETE_COMPLETE")
    wait = {"depends_on": ["first"], "create": {"wait_for": "go/on", "timeout": 86400}}
    create(
        "waiting", "CREATE_IN_PROGRESS", first=first, wait=wait, last={"depends_on": ["wait"], "create": last}
    )
    until("waiting", "wait")
    create("working", "CREATE_IN_PROGRESS", slow={"create": local("minion1", "test.sleep", 600)})
    wait_until("the stack's job", lambda: admin.get("/v1/jobs?status=running")["items"])


def add_key(release: Release, name: str, perms: str) -> Api:
    return Api(release.api.port, release.command("key", "add", name, f"--perms={perms}"))


def make_routine(release: Release) -> dict[str, str]:
    """Actions and webhooks of a key that stays and of one that goes. Gives tokens and jids by name."""
    closed = f"http://{LOOPBACK}:{free_port()}/"
    schedule = {"cron": f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"}
    for name in ("kept", "orphan"):
        saver = add_key(release, name, "['.*', {'@saltgate': [admin]}]")
        action = {"call": local("minion1", "test.ping"), "schedule": schedule}
        ask_raw(saver, "PUT", f"/v1/actions/{name}", action)
        ask_raw(saver, "PUT", f"/v1/webhooks/{name}", {"url": closed, "tags": ["routine/*"]})
        if name == "kept":
            echo = local("minion1", "test.echo", {"get_param": "text"})
            ask_raw(saver, "PUT", "/v1/actions/free", {"parameters": {"text": {}}, "call": echo})
    release.command("key", "remove", "orphan")
    release.push(("routine/undelivered", {}))

    earlier = add_key(release, "twice", "test.*").post("/v1/local", local("minion1", "test.ping"))
    release.command("key", "remove", "twice")
    twice = add_key(release, "twice", "test.*")
    own = twice.post("/v1/local", local("minion1", "test.ping"))
    return {"twice": twice.token, "of_earlier_key": earlier["jid"], "of_present_key": own["jid"]}


def make_rollouts(admin: Api, key: Api) -> dict[str, str]:
    """One in each phase that can last, and a stack in the middle of an update. Gives the jids by phase."""
    rules = [
        {"name": "ask", "when": {"fun": "test.arg", "user": "key:ci"}, "then": {"approvals": 1}},
        {"name": "no-eauth", "when": {"fun": "test.echo", "user": "dated"}, "then": "deny"},
    ]
    ask_raw(admin, "PUT", "/v1/rules", {"rules": rules})
    slowly = {**local("*", "test.ping"), "batch": 1, "batch_wait": 300}
    calls = {
        "awaiting_approval": {**local("*", "test.arg"), "kwarg": {"password": "under-review"}},
        "scheduled": {
            **local("*", "test.ping"),
            "not_before": f"{datetime.now(UTC).year + 1}-01-01T00:00:00Z",
        },
        "paused": slowly,
        "active": {**local("*", "test.sleep", 600), "batch": 1, "max_failures": 0},
    }
    jids = {phase: key.post("/v1/local/async", call, 202)["jid"] for phase, call in calls.items()}
    wait_until("a wave", lambda: key.get(f"/v1/jobs/{jids['paused']}")["counts"]["succeeded"])
    key.post(f"/v1/jobs/{jids['paused']}/pause", {})

    def template(text: str) -> dict[str, Any]:
        return {
            "note": {"create": local("minion1", "test.echo", text), "delete": local("minion1", "test.ping")}
        }

    admin.post("/v1/stacks", {"name": "updating", "template": {"resources": template("first")}}, 202)
    admin.get("/v1/stacks/updating?wait=60")
    resources = {**template("second"), "gate": {"create": {"wait_for": "go/on", "timeout": 86400}}}
    resources["note"]["depends_on"] = ["gate"]
    ask_raw(admin, "PUT", "/v1/stacks/updating", {"resources": resources})
    wait_until("the wait", lambda: "waiting" in admin.get("/v1/stacks/updating")["resources"]["gate"])
    return jids


def replies_of(admin: Api) -> dict[str, object]:
    """What the release says of all that has ended."""
    jids = [job["jid"] for job in admin.get("/v1/jobs?limit=1000")["items"] if job["status"] != "running"]
    paths = [f"/v1/jobs/{jid}{rest}" for jid in jids for rest in ("", "/events")]
    paths += [f"/v1/jobs?status={status}" for status in ("succeeded", "cancelled")]
    paths += [f"/v1/jobs?{only}" for only in ("user=ann", "minion=web2", "client=wheel", "fun=test.retcode")]
    paths += ["/v1/minions/edge", "/v1/minions/web1"]
    paths += [
        f"/v1/stacks/{name}{rest}" for name in ("complete", "failed", "deleted") for rest in ("", "/events")
    ]
    return {path: admin.get(path) for path in paths}


def fill(release: Release, take_store_down: Callable[[], None] | None) -> dict[str, Any]:
    """Ends with a kill of saltgate, while jobs run and stacks are in progress."""
    facts = make_accounts(release)
    admin, ann, key = (Api(release.api.port, facts["tokens"][name]) for name in ("admin", "ann", "ci"))
    make_jobs(release, admin, ann, key)
    admin = admin.another()
    make_stacks(admin)
    facts["routine"] = make_routine(release)
    admin = admin.another()
    facts["rollouts"] = make_rollouts(admin, key.another())
    facts["running"] = admin.post("/v1/local/async", local("*", "test.sleep", 600), 202)["jid"]
    facts["idempotent"] = json.loads(
        ask_raw(admin, "POST", "/v1/local", local("*", "test.ping"), **{"Idempotency-Key": "once"})
    )
    facts["replies"] = replies_of(admin)
    if take_store_down:
        take_store_down()
        job = admin.another().post("/v1/local", local("*", "test.echo", ODD))
        facts["spooled"] = job
        assert any(release.data.glob("spool/*.spool"))
    release.kill()
    return {**facts, "made_at": int(time.time())}


def pack(archive: Path, files: dict[str, str], data: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if data:
            shutil.copytree(data, folder / "data", ignore=shutil.ignore_patterns("events.sock", "lock"))
        for file, text in files.items():
            (folder / file).write_text(text)
        run(["tar", "--owner=0", "--group=0", "--numeric-owner", "-czf", archive.resolve(), "."], cwd=folder)


def keep(release: Release, facts: dict[str, Any], archive: Path, **files: str) -> None:
    database = release.data / "saltgate.db"
    if database.exists():  # Closing it folds the write-ahead log into the file.
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    pack(archive, {"facts.json": json.dumps({"password": PASSWORD, **facts}), **files}, release.data)


def dump(url: str) -> str:
    sql = run([program("pg_dump"), "--no-owner", "--no-privileges", url])
    # These lines would tie the dump to one version of Postgres.
    return re.sub(r"(?m)^(\\(un)?restrict .*|SET transaction_timeout .*)\n", "", sql)


def commands_of(binary: Path, path: tuple[str, ...] = ()) -> dict[str, str]:
    """The long help of each command."""
    env = {"COLUMNS": "1000"}
    text = subprocess.check_output([binary, *path, "--help"], env=env, text=True)
    listed = re.search(r"(?s)Commands:\n(.*?)\n\n", text)
    found = {" ".join(path): text.replace(binary.name, "saltgate")}
    for name in re.findall(r"(?m)^  (\S+)", listed[1]) if listed else ():
        found |= commands_of(binary, (*path, name)) if name != "help" else {}
    return found


def main(binary: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    interface = {
        "openapi.yaml": run([binary, "openapi"]),
        "help.json": json.dumps(commands_of(binary)),
        "saltgate.toml": Path("packaging/saltgate.toml").read_text(),
    }
    pack(folder / "interface.tar.gz", interface)

    with Release(binary, []) as release:
        keep(release, fill(release, None), folder / "sqlite.tar.gz")

    with (
        Postgres() as postgres,
        Release(binary, [f"--database={(url := postgres.fresh_database())}"]) as release,
    ):
        facts = fill(release, postgres.stop)
        postgres.start()
        keep(release, facts, folder / "postgres.tar.gz", **{"dump.sql": dump(url)})

    with (
        Etcd() as etcd,
        Release(binary, [f"--returner={etcd.endpoints[0].replace('http', 'etcd')}"]) as release,
    ):
        facts = fill(release, etcd.stop)
        etcd.start()
        listing = run(
            [program("etcdctl"), "--endpoints", etcd.endpoints[0], "get", "--prefix", "/", "-wjson"]
        )
        keys = [
            {"key": entry["key"], "value": entry.get("value", "")} for entry in json.loads(listing)["kvs"]
        ]
        keep(release, facts, folder / "etcd.tar.gz", **{"keys.json": json.dumps(keys)})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with no_strays():
        main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
