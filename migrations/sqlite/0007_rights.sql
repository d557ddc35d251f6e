-- Times are microseconds since 1970.

-- Each change to a user, an API key or the signing key. A gateway copies it to its audit log.
CREATE TABLE account_changes (
    -- The value of auth_state.changes that this one made.
    serial  BIGINT  PRIMARY KEY,
    made_at BIGINT  NOT NULL,
    -- The account on the host that ran the command.
    made_by TEXT    NOT NULL,
    what    TEXT    NOT NULL,
    subject TEXT    NOT NULL,
    detail  TEXT    NOT NULL,
    logged  BOOLEAN NOT NULL
);

CREATE INDEX account_changes_to_log ON account_changes (serial) WHERE NOT logged;

-- The newest login of each user of the master or of OIDC who has made a stack. Their groups are known only from it.
CREATE TABLE last_logins (
    eauth      TEXT   NOT NULL,
    name       TEXT   NOT NULL,
    issued_at  BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- JSON: the groups, or the permissions that the master gave.
    basis      TEXT   NOT NULL,
    PRIMARY KEY (eauth, name)
);

-- Whether the last retry or delete came from someone else, who could have made all of the stack's calls.
ALTER TABLE stack_definitions ADD COLUMN sponsored BOOLEAN NOT NULL DEFAULT FALSE;
