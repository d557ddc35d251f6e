-- What answers questions about the history. Times are microseconds since 1970.

-- A state that changed or failed, or a grain that changed.
CREATE TABLE changes (
    -- A digest of what tells it from any other change, so that it is stored once.
    id         BIGINT  NOT NULL UNIQUE,
    changed_at BIGINT  NOT NULL,
    -- Orders those of one time.
    place      BIGINT  NOT NULL,
    -- Of the job's owner.
    account    BIGINT,
    -- It is from a provisional return, and the final one replaces it.
    is_draft   BOOLEAN NOT NULL,
    -- 'changed', 'failed' or 'grain'.
    outcome    TEXT COLLATE "C" NOT NULL,
    master     TEXT COLLATE "C" NOT NULL,
    minion     TEXT COLLATE "C" NOT NULL,
    name       TEXT COLLATE "C" NOT NULL,
    sls        TEXT COLLATE "C",
    jid        TEXT COLLATE "C",
    job_master TEXT COLLATE "C",
    eauth      TEXT COLLATE "C",
    username   TEXT COLLATE "C",
    -- JSON.
    change     TEXT    NOT NULL
);

CREATE INDEX changes_by_time ON changes (changed_at, place);
CREATE INDEX changes_by_outcome ON changes (outcome, changed_at, place);
CREATE INDEX changes_by_master ON changes (master, changed_at, place);
CREATE INDEX changes_by_minion ON changes (minion, changed_at, place);
CREATE INDEX changes_by_name ON changes (name, changed_at, place);
CREATE INDEX changes_by_sls ON changes (sls, changed_at, place);
CREATE INDEX changes_by_username ON changes (username, changed_at, place) WHERE username IS NOT NULL;
CREATE INDEX changes_by_job ON changes (jid);

-- Each distinct minion, name and SLS in `changes`. A glob is tried on these, and not on every change.
CREATE TABLE change_names (
    field     TEXT COLLATE "C" NOT NULL,
    name      TEXT COLLATE "C" NOT NULL,
    -- Where `name` is shortened.
    full_name TEXT,
    PRIMARY KEY (field, name)
);

-- Each minion's packages. Every replica keeps a copy in memory, and follows `serial` for changes.
CREATE TABLE minion_packages (
    serial    BIGINT NOT NULL,
    listed_at BIGINT,
    master    TEXT   NOT NULL,
    minion    TEXT   NOT NULL,
    -- A digest in package_lists.
    list      TEXT,
    -- JSON: the changes since the list.
    edits     TEXT   NOT NULL,
    PRIMARY KEY (master, minion)
);

CREATE INDEX minion_packages_by_serial ON minion_packages (serial);
CREATE INDEX minion_packages_by_list ON minion_packages (list);

-- One row.
CREATE TABLE minion_packages_serial (
    last BIGINT NOT NULL
);

INSERT INTO minion_packages_serial VALUES (0);

CREATE TABLE package_lists (
    digest   TEXT PRIMARY KEY,
    -- JSON: each package's versions, joined by commas.
    packages TEXT NOT NULL
);

-- A job's arguments and metadata in lower case, for searches. A job without any has no row.
CREATE TABLE job_texts (
    jid       TEXT COLLATE "C" PRIMARY KEY,
    authority BIGINT  NOT NULL,
    -- The text is too long for the index, and a search must read the load.
    is_cut    BOOLEAN NOT NULL,
    text      TEXT    NOT NULL
);

-- Each three bytes in a row, as a number. With it, a search needs no extension.
CREATE FUNCTION trigrams(text TEXT) RETURNS INTEGER[] LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT ARRAY(SELECT (get_byte(bytes, at) << 16) | (get_byte(bytes, at + 1) << 8) | get_byte(bytes, at + 2)
                 FROM convert_to(text, 'UTF8') AS bytes, generate_series(0, length(bytes) - 3) AS at)
$$;

CREATE INDEX job_texts_by_trigram ON job_texts USING gin (trigrams(text)) WITH (gin_pending_list_limit = 256);

CREATE INDEX job_texts_cut ON job_texts (jid) WHERE is_cut;

-- Whom a call was for: a minion's name as JSON, or the digest of a large set in audit_minions.
CREATE TABLE audit_targets (
    target   TEXT COLLATE "C" NOT NULL,
    -- Of the call's record.
    id       TEXT COLLATE "C" NOT NULL,
    jid      TEXT COLLATE "C" NOT NULL,
    username TEXT,
    PRIMARY KEY (target, id)
);

CREATE INDEX audit_targets_by_age ON audit_targets (id);

-- The large sets that each minion is in.
CREATE TABLE audit_members (
    minion TEXT COLLATE "C" NOT NULL,
    digest TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (minion, digest)
);

ALTER TABLE audit_minions ADD COLUMN has_members BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX audit_minions_by_use ON audit_minions (used_at);

-- How a call ended. Each late return adds a row.
CREATE TABLE audit_outcomes (
    jid     TEXT COLLATE "C" NOT NULL,
    id      TEXT COLLATE "C" NOT NULL,
    -- JSON.
    outcome TEXT NOT NULL,
    PRIMARY KEY (jid, id)
);

CREATE INDEX audit_by_user_and_what ON audit (username, what, id) WHERE what <> 'call';

INSERT INTO conversions (name) SELECT 'audit targets' WHERE EXISTS (SELECT 1 FROM audit WHERE minions IS NOT NULL);
-- The jobs may be in etcd.
INSERT INTO conversions (name) SELECT 'answers in jobs'
WHERE EXISTS (SELECT 1 FROM replicas) OR EXISTS (SELECT 1 FROM jobs);
