CREATE TABLE audit (
    -- Its time and a random number, in hexadecimal, so that ids sort by time.
    id       TEXT PRIMARY KEY,
    what     TEXT NOT NULL,
    eauth    TEXT,
    username TEXT,
    jid      TEXT,
    -- Of a call: a digest in audit_minions.
    minions  TEXT,
    -- JSON.
    record   TEXT NOT NULL
) WITHOUT ROWID;

CREATE INDEX audit_by_user ON audit (username, id);
CREATE INDEX audit_by_what ON audit (what, id);
CREATE INDEX audit_by_job ON audit (jid) WHERE jid IS NOT NULL;

-- Most calls are for the same few sets of minions, so each set is kept once.
CREATE TABLE audit_minions (
    digest  TEXT PRIMARY KEY,
    -- Microseconds since 1970. It may be a day behind.
    used_at BIGINT NOT NULL,
    names   TEXT   NOT NULL
);

-- A change may also come over HTTP.
ALTER TABLE account_changes ADD COLUMN eauth TEXT NOT NULL DEFAULT 'host';
ALTER TABLE account_changes ADD COLUMN address TEXT;

-- No session of this user that began by then is valid.
CREATE TABLE ended_sessions (
    eauth    TEXT   NOT NULL,
    name     TEXT   NOT NULL,
    ended_at BIGINT NOT NULL,
    PRIMARY KEY (eauth, name)
);
