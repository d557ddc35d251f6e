-- Job history, in the same tables as on Postgres. Times are RFC 3339 text in UTC, and JSON is text.

CREATE TABLE jobs (
    jid       TEXT NOT NULL PRIMARY KEY,
    authority INTEGER,
    ended_at  TEXT,
    total     INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    status    TEXT GENERATED ALWAYS AS (CASE
        WHEN authority IS NULL THEN NULL
        WHEN ended_at IS NULL THEN 'running'
        WHEN cancelled THEN 'cancelled'
        WHEN total > 0 AND succeeded = total THEN 'succeeded'
        ELSE 'failed' END) STORED,
    client    TEXT,
    origin    TEXT,
    username  TEXT,
    eauth     TEXT,
    fun       TEXT,
    load      TEXT
);

CREATE INDEX jobs_by_status ON jobs (status, jid);
CREATE INDEX jobs_by_client ON jobs (client, jid);
CREATE INDEX jobs_by_origin ON jobs (origin, jid);
CREATE INDEX jobs_by_fun ON jobs (fun, jid);
CREATE INDEX jobs_by_user ON jobs (username, jid) WHERE username IS NOT NULL;
CREATE INDEX jobs_by_owner ON jobs (eauth, username, jid) WHERE eauth IS NOT NULL;

CREATE TABLE returns (
    ended_at    TEXT    NOT NULL,
    retcode     INTEGER NOT NULL,
    success     INTEGER NOT NULL,
    provisional INTEGER NOT NULL,
    from_minion INTEGER NOT NULL,
    jid         TEXT    NOT NULL,
    minion      TEXT    NOT NULL,
    fun         TEXT    NOT NULL,
    full_minion TEXT,
    full_fun    TEXT,
    extra       TEXT,
    value       TEXT    NOT NULL,
    PRIMARY KEY (jid, minion)
);

CREATE INDEX returns_by_minion ON returns (minion, jid);
CREATE INDEX returns_by_function ON returns (minion, fun, jid) WHERE from_minion;

CREATE TABLE silent_minions (
    jid         TEXT NOT NULL,
    minion      TEXT NOT NULL,
    full_minion TEXT,
    PRIMARY KEY (jid, minion)
) WITHOUT ROWID;

CREATE INDEX silent_minions_by_minion ON silent_minions (minion, jid);

CREATE TABLE events (
    fired_at TEXT    NOT NULL,
    by_tag   INTEGER NOT NULL,
    id       TEXT    NOT NULL PRIMARY KEY,
    jid      TEXT,
    tag      TEXT    NOT NULL,
    eauth    TEXT,
    username TEXT,
    full_tag TEXT,
    data     TEXT    NOT NULL
);

CREATE INDEX events_by_job ON events (jid, id) WHERE jid IS NOT NULL;
CREATE INDEX events_by_tag ON events (tag, id) WHERE by_tag;
