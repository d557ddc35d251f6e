"""A long history: a sample that goes through the gateway, and copies of its rows that SQL makes.

The copies of scheduled runs span up to 29 days. Those of audit records span twelve times as long, and the
calls of their last twelfth still have their jobs. The oldest rows get names that no other row has.
"""

import time
from dataclasses import dataclass

from bench.gateway import LOCAL_LOGIN
from bench.scheduled import PROGRAMS, ROLES, Fleet
from bench.store import Store

MASTER = "east"
RARE = "retired"
RARE_ROWS = 60
RUNS_A_GRAIN_CHANGE = 500
USERS = 20
DAY = 86_400 * 10**6


def _replaced(text: str, *pairs: tuple[str, str]) -> str:
    for old, new in pairs:
        text = f"replace({text}, {old}, {new})"
    return text


@dataclass
class Month:
    store: Store
    minions: int
    runs: int
    records: int
    days: float

    def fill(self, sample: list[bytes]) -> None:
        """`sample` has whole turns of the fleet."""
        self.store.fill(sample, len(sample))
        self._call()
        self.store.gateway.stop()
        self._end = time.time_ns() // 1000 - 60 * 10**6
        self.store.execute(self._runs(len(sample)) + self._records() + self._rarities())
        if not self.store.is_sqlite:  # As autovacuum does, had the history taken days.
            self.store.execute("VACUUM ANALYZE")
        self.store.gateway.start()

    @staticmethod
    def sample(minions: int, turns: int, states: int) -> list[bytes]:
        return [run.line() for run in Fleet(minions, seed=19, states=states).runs(turns)]

    def _call(self) -> None:
        """Calls on one minion, on a ninth of them and on all, and logins. `xxx` becomes a copy's number."""
        api = self.store.gateway.api.another()
        for index, target in enumerate(["minion1"] * 12 + ["minion1*", "minion2*", "minion3*", "*"]):
            call = {"tgt": target, "fun": "test.echo", "arg": [f"restart {PROGRAMS[index]} build-xxx."]}
            api.post("/v1/local", call | {"metadata": {"ticket": "chg-xxx", "team": ROLES[index % 4]}})
            if index % 3 == 0:
                api.post("/v1/login", LOCAL_LOGIN)
        api.get("/v1/changes?limit=1")

    def _time(self, micros: str) -> str:
        """As JSON has it."""
        return self.store.dialect(
            f"""to_char(TIMESTAMP 'epoch' + {micros} * INTERVAL '1 microsecond',
                        'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')""",
            f"""strftime('%Y-%m-%dT%H:%M:%S', {micros} / 1000000, 'unixepoch')
                || printf('.%06dZ', {micros} % 1000000)""",
        )

    def _field(self, json: str, *path: str) -> str:
        return self.store.dialect(
            f"CAST({json} AS JSON) #>> '{{{','.join(path)}}}'", f"json_extract({json}, '$.{'.'.join(path)}')"
        )

    def _temporary(self, name: str, query: str) -> str:
        return f"CREATE TEMPORARY TABLE {name} AS {query};" + self.store.dialect(f"ANALYZE {name};", "")

    def _moments(self, name: str, count: int, days: float, parity: int) -> str:
        """A table of evenly spaced times. Two of different parity share no jid."""
        step = int(days * DAY / count) // 2 * 2
        first = (self._end - step * count) // 2 * 2 + parity
        jid = _replaced("at", *((f"'{sign}'", "''") for sign in "-T:.Z"))
        return self._temporary(
            name,
            f"""WITH RECURSIVE numbers (n) AS (
                    SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}),
                times AS MATERIALIZED (
                    SELECT n, {first} + n * {step} AS micros, {self._time(f"({first} + n * {step})")} AS at
                    FROM numbers)
                SELECT *, {jid} AS jid FROM times""",
        )

    def _jobs(self, copies: str, user: str, *pairs: tuple[str, str]) -> str:
        """`copies` joins the rows `copy` to the rows `job` of `sample_jobs`."""
        load = _replaced("job.text", ("job.jid", "copy.jid"), ("job.at", "copy.at"), *pairs)
        typed = self.store.dialect(
            f"CAST(copy.at AS TIMESTAMPTZ), CAST({load} AS JSON)", f"replace(copy.at, 'Z', '+00:00'), {load}"
        )
        kept = "authority, total, succeeded, failed, cancelled, client, origin, eauth, fun, master"
        return f"""INSERT INTO jobs (jid, username, ended_at, load, {kept})
                   SELECT copy.jid, {user}, {typed}, job.{kept.replace(" ", " job.")} FROM {copies};"""

    def _runs(self, sampled: int) -> str:
        sample = f"""SELECT *, CAST(load AS TEXT) AS text, {self._field("load", "started_at")} AS at,
                            {self._field("load", "target", "tgt")} AS minion,
                            row_number() OVER (ORDER BY jid) - 1 AS number FROM jobs"""
        # Each round of the sample goes to other minions of the same roles.
        copies = f"""runs AS copy CROSS JOIN sample_jobs AS job CROSS JOIN sample_jobs AS other
                     WHERE job.number = n % {sampled}
                       AND other.number = (n + {len(ROLES)} * (n / {sampled})) % {self.minions}"""
        minion = ("job.minion", "other.minion")
        change = _replaced("own.change", ("job.jid", "copy.jid"), ("own.at", "copy.at"), minion)
        changes = copies.replace("WHERE", "CROSS JOIN sample_changes AS own WHERE own.jid = job.jid AND")
        grain = f"""'{{"kind":"grain","at":"' || copy.at || '","minion":"' || other.minion
                    || '","master":"{MASTER}","name":"kernelrelease","old":"6.1.0-13","new":"6.1.0-14"}}'"""
        columns = "id, changed_at, place, is_draft, outcome, master, minion, name, change"
        return f"""
            {self._temporary("sample_jobs", sample)}
            {self._temporary("sample_changes", f"SELECT *, {self._time('changed_at')} AS at FROM changes")}
            {self._moments("runs", self.runs, self.days, 0)}
            {self._jobs(copies, "NULL", minion)}
            INSERT INTO changes ({columns}, sls, jid, job_master)
            SELECT n * 1000 + (place >> 40), micros, place, is_draft, outcome, own.master, other.minion,
                   {_replaced("name", minion)}, {change}, sls, copy.jid, job_master FROM {changes};
            INSERT INTO changes ({columns})
            SELECT -1 - n, micros + 1, 0, FALSE, 'grain', '{MASTER}', other.minion, 'kernelrelease', {grain}
            FROM {copies} AND n % {RUNS_A_GRAIN_CHANGE} = 0;"""

    def _records(self) -> str:
        sampled = "audit WHERE what IN ('call', 'login')"
        sample = f"SELECT *, row_number() OVER (ORDER BY id) - 1 AS number FROM {sampled}"
        outcomes = f"""SELECT *, {self._field("outcome", "detail", "started_at")} AS started_at,
                              {self._field("outcome", "detail", "ended_at")} AS ended_at
                       FROM audit_outcomes"""
        hexadecimal = self.store.dialect("lpad(to_hex(micros), 16, '0')", "printf('%016x', micros)")
        count = self.store.count(sampled)
        records = f"""
            SELECT n, at, moments.jid, own.id AS sample_id, own.jid AS sample_jid,
                   {hexadecimal} || substr(own.id, 17) AS id,
                   CASE WHEN n < {RARE_ROWS} THEN '{RARE}' ELSE 'user' || (n / {count} % {USERS}) END AS who,
                   '"' || CASE WHEN n < {RARE_ROWS} THEN '{RARE}'
                               ELSE 'minion' || (1 + n * 7 / {count} % {self.minions}) END || '"' AS target
            FROM moments CROSS JOIN sample_audit AS own WHERE own.number = n % {count}"""
        number = ("'xxx'", "CAST(n AS TEXT)")
        names = (number, ("'admin'", "who"), ("""'"minion1"'""", "copy.target"))
        ids = (("own.id", "copy.id"), ("coalesce(own.jid, 'no jid')", "copy.jid"))
        times = (("own.started_at", "copy.at"), ("own.ended_at", "copy.at"))
        has_job = f"n >= {self.records - self.records // 12}"
        calls = f"records AS copy CROSS JOIN sample_jobs AS job WHERE job.jid = sample_jid AND {has_job}"
        return f"""
            {self._temporary("sample_audit", sample)}
            {self._temporary("sample_targets", "SELECT * FROM audit_targets")}
            {self._temporary("sample_outcomes", outcomes)}
            {self._temporary("sample_texts", "SELECT * FROM job_texts")}
            {self._moments("moments", self.records, 12 * self.days, 1)}
            {self._temporary("records", records)}
            INSERT INTO audit (id, what, eauth, username, jid, record)
            SELECT copy.id, what, eauth, who, CASE WHEN own.jid IS NOT NULL THEN copy.jid END,
                   {_replaced("record", *ids, *names)}
            FROM records AS copy CROSS JOIN sample_audit AS own WHERE own.id = sample_id;
            INSERT INTO audit_targets (target, id, jid, username)
            SELECT {_replaced("own.target", names[-1])}, copy.id, copy.jid, who
            FROM records AS copy CROSS JOIN sample_targets AS own WHERE own.id = sample_id;
            INSERT INTO audit_outcomes (jid, id, outcome)
            SELECT copy.jid, copy.id, {_replaced("outcome", *ids, *times)}
            FROM records AS copy CROSS JOIN sample_outcomes AS own WHERE own.jid = sample_jid;
            {self._jobs(calls, "who", *names)}
            INSERT INTO job_texts (jid, authority, is_cut, text)
            SELECT copy.jid, authority, is_cut, {_replaced("text", number)}
            FROM records AS copy CROSS JOIN sample_texts AS own WHERE own.jid = sample_jid AND {has_job};"""

    def _rarities(self) -> str:
        name, sls, minion = f"'/opt/{RARE}/app.conf'", f"'{RARE}.file'", f"'{RARE}.example.com'"
        master = (f"""'"master":"{MASTER}"'""", f"""'"master":"{RARE}"'""")
        change = _replaced("change", ("name", name), ("sls", sls), ("minion", minion), master)
        # A filter may only name a master that has had a replica.
        return f"""
            INSERT INTO replicas (slot, id, seen_at, jid_floor, master, profile)
            SELECT slot + 1, '{RARE}', 0, jid_floor, '{RARE}', profile FROM replicas;
            UPDATE changes SET change = {change}, name = {name}, sls = {sls}, minion = {minion},
                               master = '{RARE}', job_master = '{RARE}'
            WHERE id IN (SELECT id FROM changes WHERE sls IS NOT NULL ORDER BY changed_at LIMIT {RARE_ROWS});
            UPDATE audit SET what = 'logout', record = replace(record, '"login"', '"logout"')
            WHERE id IN (SELECT id FROM audit WHERE what = 'login' ORDER BY id LIMIT {RARE_ROWS});
            INSERT INTO change_names (field, name)
            SELECT * FROM (SELECT 'minion', minion FROM changes UNION SELECT 'name', name FROM changes
                           UNION SELECT 'sls', sls FROM changes WHERE sls IS NOT NULL) AS names
            WHERE TRUE ON CONFLICT DO NOTHING"""
