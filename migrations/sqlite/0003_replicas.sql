-- Times are microseconds since 1970.

-- Each saltgate on this database holds one slot, which keeps its jids apart from the others'.
CREATE TABLE replicas (
    slot      INTEGER PRIMARY KEY,
    id        TEXT    NOT NULL UNIQUE,
    seen_at   BIGINT  NOT NULL,
    -- No jid of this slot is later.
    jid_floor BIGINT  NOT NULL
);

CREATE TABLE idempotency_keys (
    -- A digest of the user and their key.
    id           TEXT   PRIMARY KEY,
    -- A keyed digest of the request.
    request      TEXT   NOT NULL,
    jid          TEXT,
    claimed_at   BIGINT NOT NULL
);

CREATE INDEX idempotency_keys_by_age ON idempotency_keys (claimed_at);
