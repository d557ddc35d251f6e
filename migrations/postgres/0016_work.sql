-- Times are microseconds since 1970.

-- Work that outlives a process. The transaction that makes the work writes its row.
CREATE TABLE work (
    kind     TEXT   NOT NULL,
    id       TEXT   NOT NULL,
    -- Only a replica beside this master takes it. Null: any replica does.
    master   TEXT,
    -- The slot of the replica that is at work on it.
    holder   INTEGER,
    -- Higher after each claim and each release. A holder's writes name it.
    epoch    BIGINT NOT NULL,
    -- Null while it waits to be woken.
    due_at   BIGINT,
    -- Higher each time that it is scheduled or woken, so that its holder notices.
    wakes    BIGINT NOT NULL DEFAULT 0,
    -- How many turns in a row have failed.
    failures BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (kind, id)
);

CREATE INDEX work_due ON work (due_at) WHERE holder IS NULL AND due_at IS NOT NULL;
CREATE INDEX work_held ON work (holder) WHERE holder IS NOT NULL;

-- The parts of migrations that SQL cannot do, until a gateway has done them.
CREATE TABLE conversions (
    name TEXT PRIMARY KEY
);
