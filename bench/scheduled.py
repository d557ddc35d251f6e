"""A fleet's scheduled highstates, with the fields, key order and wording of Salt 3008.

Minions have one of eight roles, and half the states are common to all roles. A few states name their host.
One run in ten changes three states, and one in fifty fails one.
"""

import json
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

ROLES = ("web", "db", "cache", "queue", "batch", "proxy", "build", "search")
PROGRAMS = (
    *("nginx", "postgres", "redis", "sshd", "chrony", "rsyslog", "auditd", "sudo"),
    *("logrotate", "haproxy", "node_exporter", "app", "php", "java", "dns", "mail"),
)
# Their return is about 95 KB.
STATES = 300
HOST = "<host>"
HALF_HOUR = 1800 * 10**6


class Kind(NamedTuple):
    share: int
    fun: str
    name: str
    comment: str
    milliseconds: float


NOT_RUN = "State was not run because none of the onchanges reqs changed"
KINDS = (
    Kind(45, "file.managed", "/etc/{program}/conf.d/{file}.conf", "File {} is in the correct state", 12),
    Kind(15, "file.directory", "/var/lib/{program}/{part}", "The directory {} is in the correct state", 0.7),
    Kind(15, "pkg.installed", "{program}-{part}", "All specified packages are already installed", 25),
    Kind(8, "service.running", "{part}", "The service {} is already running", 40),
    Kind(7, "user.present", "{part}", "User {} is present and up to date", 3),
    Kind(10, "cmd.run", "/usr/local/bin/{program}-reload {part}", NOT_RUN, 0.005),
)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


class State:
    """Its JSON is kept as the texts before and after its times."""

    def __init__(self, number: int, dice: random.Random) -> None:
        program, part = dice.choice(PROGRAMS), f"{dice.choice(PROGRAMS)}-{dice.randrange(1000)}"
        (kind,) = dice.choices(KINDS, [kind.share for kind in KINDS])
        module, function = kind.fun.split(".")
        self.name = kind.name.format(program=program, part=part, file=HOST if dice.random() < 0.03 else part)
        self.milliseconds, ident = kind.milliseconds, f"{program}_{part}_{number}"
        self._key = f"{module}_|-{ident}_|-{self.name}_|-{function}"
        self._fields = {
            "changes": {},
            "comment": kind.comment.format(self.name),
            "name": self.name,
            "result": True,
            "__sls__": f"{program}.{module}",
            "__run_num__": number,
        }
        self.head, self.tail = self.head_with({}), f',"__id__":"{ident}"}}'

    def head_with(self, news: dict[str, object]) -> str:
        return f'"{self._key}":{compact(self._fields | news)[:-1]},"start_time":"'


class Run(NamedTuple):
    minion: str
    # JSON.
    value: str
    retcode: int

    def load(self, jid: str = "req") -> dict[str, Any]:
        """Its event's data, without the return."""
        call = {"cmd": "_return", "id": self.minion, "jid": jid, "fun": "state.apply", "fun_args": []}
        return {**call, "retcode": self.retcode, "success": True, "out": "highstate"}

    def line(self, jid: str = "req") -> bytes:
        """As the bus's own socket takes it."""
        data = f'{compact(self.load(jid))[:-1]},"return":{self.value}}}'
        return f'{{"tag":"salt/job/{jid}/ret/{self.minion}","data":{data}}}\n'.encode()


class Fleet:
    def __init__(self, minions: int, seed: int, states: int = STATES) -> None:
        self.names = [f"{ROLES[n % len(ROLES)]}{n:05}.example.com" for n in range(minions)]
        self._dice = dice = random.Random(seed)
        common = [State(number, dice) for number in range(states // 2)]
        self._catalogs = [common + [State(n, dice) for n in range(len(common), states)] for _ in ROLES]

    def _news(self, states: list[State]) -> dict[State, dict[str, object]]:
        dice, news = self._dice, dict[State, dict[str, object]]()
        for state in dice.sample(states, 3) if dice.random() < 0.1 else []:
            diff = f"--- \n+++ \n@@ -1 +1 @@\n-limit {dice.randrange(9999)}\n+limit {dice.randrange(9999)}\n"
            news[state] = {"changes": {"diff": diff}, "comment": f"{state.name} updated"}
        if dice.random() < 0.02:
            comment = f"Problem encountered: connection refused on port {dice.randrange(65536)}"
            news.setdefault(dice.choice(states), {}).update(result=False, comment=comment)
        return news

    def run(self, minion: int, turn: int) -> Run:
        dice, states = self._dice, self._catalogs[minion % len(ROLES)]
        news, clock, texts = self._news(states), turn * HALF_HOUR + dice.randrange(HALF_HOUR), []
        for state in states:
            head = state.head_with(news[state]) if state in news else state.head
            duration = round(state.milliseconds * dice.lognormvariate(0, 0.4), 3)
            seconds, micros = divmod(clock, 10**6)
            start = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{micros:06}"
            texts.append(f'{head}{start}","duration":{duration}{state.tail}')
            clock += round(1000 * (duration + dice.uniform(0.03, 0.3)))
        name, has_failed = self.names[minion], any("result" in own for own in news.values())
        return Run(name, f"{{{','.join(texts)}}}".replace(HOST, name), 2 * has_failed)

    def runs(self, turns: int) -> Iterator[Run]:
        """Of each minion, once in each half hour."""
        return (self.run(minion, turn) for turn in range(turns) for minion in range(len(self.names)))
