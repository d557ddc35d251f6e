-- A row lives as long as its job does.
CREATE TABLE rollouts (
    jid      TEXT PRIMARY KEY,
    -- The call and its owner, encrypted.
    request  TEXT   NOT NULL,
    -- JSON: each minion's name, with the entry that it began with.
    minions  TEXT   NOT NULL,
    -- JSON: approvals, pauses and the like.
    steps    TEXT   NOT NULL,
    -- Null once the rollout is over.
    phase    TEXT,
    -- Why nothing further starts.
    halted   TEXT,
    -- For the counts in a list of jobs.
    checking BIGINT NOT NULL DEFAULT 0,
    withheld BIGINT NOT NULL DEFAULT 0,
    -- Of the job's lease.
    epoch    BIGINT NOT NULL DEFAULT 0,
    -- One higher with each write.
    version  BIGINT NOT NULL DEFAULT 0
);

CREATE INDEX rollouts_open ON rollouts (jid) WHERE phase IS NOT NULL;

-- What has become of a minion. A job is sent to it only after its row says so.
CREATE TABLE rollout_ledger (
    jid   TEXT   NOT NULL,
    -- Its index in rollouts.minions.
    place BIGINT NOT NULL,
    -- JSON.
    entry TEXT   NOT NULL,
    PRIMARY KEY (jid, place)
);

-- JSON: the user who made the account.
ALTER TABLE accounts ADD COLUMN made_by TEXT;
