-- Times are microseconds since 1970.

CREATE TABLE stacks (
    -- When it was created, which no two stacks share.
    id          BIGINT  PRIMARY KEY,
    name        TEXT    NOT NULL UNIQUE,
    -- JSON, and the same for the stack's whole life: its owner, and its parameters with the hidden ones masked.
    owner       TEXT    NOT NULL,
    parameters  TEXT    NOT NULL,
    -- The slot of the replica that drives it, and how often it was given a driver.
    driver      INTEGER NOT NULL,
    epoch       BIGINT  NOT NULL,
    -- Random, and new with each write: a driver writes only over the version that it knows.
    version     BIGINT  NOT NULL,
    updated_at  BIGINT  NOT NULL,
    in_progress BOOLEAN NOT NULL,
    deleted     BOOLEAN NOT NULL,
    -- JSON: its status and outputs, and how many resources have each status.
    head        TEXT    NOT NULL,
    counts      TEXT    NOT NULL
);

CREATE INDEX stacks_in_progress ON stacks (id) WHERE in_progress;

-- Apart from the stack's row, which each step rewrites.
CREATE TABLE stack_definitions (
    stack      BIGINT PRIMARY KEY REFERENCES stacks ON DELETE CASCADE,
    -- JSON: the resources and what each depends on, and on whose authority they are made.
    graph      TEXT   NOT NULL,
    delegation TEXT   NOT NULL,
    -- The request, encrypted with the secret file.
    request    TEXT   NOT NULL
);

-- The log from which a stack's resources and its events are read: a row for each write.
CREATE TABLE stack_changes (
    stack   BIGINT NOT NULL REFERENCES stacks ON DELETE CASCADE,
    last_at BIGINT NOT NULL,
    -- A JSON list.
    changes TEXT   NOT NULL,
    PRIMARY KEY (stack, last_at)
);
