-- Times are microseconds since 1970.

-- Work that has changed hands. Until then, the work's own record says which replica holds it.
CREATE TABLE leases (
    kind   TEXT    NOT NULL,
    id     TEXT    NOT NULL,
    master TEXT,
    -- A replica's slot.
    holder INTEGER NOT NULL,
    -- One higher for each new holder.
    epoch  BIGINT  NOT NULL,
    due_at BIGINT  NOT NULL,
    PRIMARY KEY (kind, id)
);

-- Which Salt master each is of; null in what the first release wrote. A job has it in its load.
ALTER TABLE replicas ADD COLUMN master TEXT;
ALTER TABLE stacks ADD COLUMN master TEXT;
ALTER TABLE events ADD COLUMN master TEXT;
