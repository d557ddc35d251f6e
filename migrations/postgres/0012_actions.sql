-- Times are microseconds since 1970.

CREATE TABLE actions (
    name       TEXT COLLATE "C" PRIMARY KEY,
    -- As it was saved, encrypted.
    document   TEXT   NOT NULL,
    -- JSON: whoever saved it last, by whose rights it goes.
    delegation TEXT   NOT NULL,
    -- Where it runs, unless its call names a master.
    master     TEXT   NOT NULL,
    saved_at   BIGINT NOT NULL,
    -- The schedule's cron line and time zone, and the first of its times that has no run yet.
    timing     TEXT,
    due_at     BIGINT
);

CREATE INDEX actions_due ON actions (due_at) WHERE due_at IS NOT NULL;

-- What became of a due time. A call is sent only after its row is stored.
CREATE TABLE action_runs (
    action TEXT COLLATE "C" NOT NULL REFERENCES actions ON DELETE CASCADE,
    due_at BIGINT NOT NULL,
    -- JSON.
    run    TEXT   NOT NULL,
    -- The slot of the replica that has yet to start it, or to fire its event.
    holder INTEGER,
    PRIMARY KEY (action, due_at)
);

CREATE INDEX action_runs_open ON action_runs (holder) WHERE holder IS NOT NULL;
CREATE INDEX action_runs_by_time ON action_runs (due_at);

CREATE TABLE webhooks (
    name       TEXT COLLATE "C" PRIMARY KEY,
    -- When it was made, which no two webhooks share.
    id         BIGINT  NOT NULL UNIQUE,
    -- JSON: its tags, its match and its format.
    selection  TEXT    NOT NULL,
    -- Its URL and its secret, encrypted.
    endpoint   TEXT    NOT NULL,
    -- JSON: whoever saved it last. It carries what they may see.
    delegation TEXT    NOT NULL,
    master     TEXT    NOT NULL,
    saved_at   BIGINT  NOT NULL,
    -- The slot of the replica that has its first lease.
    holder     INTEGER NOT NULL,
    -- Why it is off.
    disabled   TEXT,
    -- How many deliveries its backlog had no room for.
    dropped    BIGINT  NOT NULL DEFAULT 0
);

-- The outbox. A row stays for a while after it is sent, so that another replica's copy of its event adds none.
CREATE TABLE deliveries (
    webhook   BIGINT NOT NULL,
    event     TEXT COLLATE "C" NOT NULL,
    -- A JSON string.
    tag       TEXT   NOT NULL,
    -- Rows that share this are sent as one message.
    bundle    TEXT,
    -- JSON, until the delivery is over.
    message   TEXT,
    size      BIGINT NOT NULL,
    status    TEXT   NOT NULL,
    queued_at BIGINT NOT NULL,
    -- Null once the delivery is over.
    due_at    BIGINT,
    -- A JSON list.
    attempts  TEXT   NOT NULL,
    PRIMARY KEY (webhook, event)
);

CREATE INDEX deliveries_due ON deliveries (webhook, due_at, event) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_bundle ON deliveries (webhook, bundle) WHERE bundle IS NOT NULL;
