-- Times are microseconds since 1970.

-- A minion that is at work under a rule's max_unavailable. The transaction that stores its turn's start writes the row.
CREATE TABLE places (
    jid          TEXT   NOT NULL,
    minion_index BIGINT NOT NULL,
    -- Empty in the further row that each turn with steps has, under a rule or not.
    rule         TEXT   NOT NULL,
    -- JSON: the value of the rule's grain `per`, or null.
    pool         TEXT   NOT NULL,
    master       TEXT   NOT NULL,
    minion       TEXT   NOT NULL,
    -- Set when the turn has ended in silence. By then each replica knows whether the minion is down.
    expires_at   BIGINT,
    PRIMARY KEY (jid, minion_index, rule)
);

-- The rollouts that wait for a place. They are served in the order of `since`.
CREATE TABLE place_queue (
    jid   TEXT PRIMARY KEY,
    since BIGINT NOT NULL,
    -- JSON: each pool, with how many places are wanted there.
    wants TEXT   NOT NULL
);

-- A minion whose steps `before` have begun, and whose steps `after` have not ended. The row outlives its job.
CREATE TABLE drained_minions (
    jid          TEXT    NOT NULL,
    minion_index BIGINT  NOT NULL,
    master       TEXT    NOT NULL,
    minion       TEXT    NOT NULL,
    -- A digest of the steps `after`. A later job that finishes the same steps on the minion removes the row.
    steps        TEXT    NOT NULL,
    -- Its turn is over.
    is_left      BOOLEAN NOT NULL,
    -- When the row was written, or its turn was over. Steps that began before that may not have put the minion back.
    changed_at   BIGINT  NOT NULL,
    PRIMARY KEY (jid, minion_index)
);

-- The minions that a job holds under an exclusive rule.
CREATE TABLE held_minions (
    rule   TEXT NOT NULL,
    master TEXT NOT NULL,
    minion TEXT NOT NULL,
    jid    TEXT NOT NULL,
    PRIMARY KEY (rule, master, minion)
);

CREATE INDEX held_minions_by_job ON held_minions (jid);

-- The revision of the rules under which a rollout has taken its holds. 0 if it has not.
ALTER TABLE rollouts ADD COLUMN holds_revision BIGINT NOT NULL DEFAULT 0;

-- The retries and rollbacks that follow from one job, in their order. Two requests cannot both take the next position.
CREATE TABLE follow_ups (
    root     TEXT    NOT NULL,
    position BIGINT  NOT NULL,
    jid      TEXT    NOT NULL UNIQUE,
    -- False while its job is being made.
    is_begun BOOLEAN NOT NULL,
    PRIMARY KEY (root, position)
);
