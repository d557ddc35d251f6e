-- Times are microseconds since 1970.

-- Nothing of these jobs is stored again, wherever it comes from.
CREATE TABLE purged_jobs (
    jid       TEXT PRIMARY KEY,
    purged_at BIGINT NOT NULL
);

-- How often this slot has beaten. Its data folder knows too, and so notices a database that has gone back.
ALTER TABLE replicas ADD COLUMN beats BIGINT NOT NULL DEFAULT 0;

-- Each time that the database was found to have gone back. A backup has a row too.
CREATE TABLE restores (
    noticed_at   BIGINT PRIMARY KEY,
    -- What happened after this time is missing.
    went_back_to BIGINT NOT NULL,
    is_audited   BOOLEAN NOT NULL,
    resumed_at   BIGINT
);

-- No replica takes it until an admin has resumed the work after a restore.
ALTER TABLE work ADD COLUMN is_held BOOLEAN NOT NULL DEFAULT FALSE;

-- The database's size, once an hour.
CREATE TABLE database_sizes (
    measured_at BIGINT PRIMARY KEY,
    bytes       BIGINT NOT NULL
);

INSERT INTO work (kind, id, epoch, due_at) SELECT 'conversion', 'history', 0, 0
WHERE EXISTS (SELECT 1 FROM conversions WHERE name IN ('packed returns', 'audit targets', 'answers in jobs'));
