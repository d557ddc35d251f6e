-- Times are microseconds since 1970.

-- It grows with each change of the account, whatever the clocks say. So a data folder can tell a restored row.
ALTER TABLE accounts ADD COLUMN changed_at BIGINT NOT NULL DEFAULT 0;

-- The ids of removed accounts, and the first characters of removed signing keys.
CREATE TABLE revocations (
    id TEXT PRIMARY KEY
);

-- The files that a state for a whole folder has written or removed. Each is in change_names too, as a 'file'.
CREATE TABLE change_files (
    change_id  BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    file       TEXT NOT NULL,
    PRIMARY KEY (change_id, file)
) WITHOUT ROWID;

CREATE INDEX change_files_by_file ON change_files (file, changed_at, change_id);

CREATE INDEX changes_by_grain ON changes (minion, name, changed_at) WHERE outcome = 'grain';
