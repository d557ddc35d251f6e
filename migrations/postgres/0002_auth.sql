-- Times are microseconds since 1970.

-- One row. Every change below counts up here in the same transaction, and every saltgate polls it.
CREATE TABLE auth_state (
    -- Changes to accounts and signing keys.
    changes    BIGINT  NOT NULL,
    logouts    BIGINT  NOT NULL,
    admin_made BOOLEAN NOT NULL
);

INSERT INTO auth_state VALUES (0, 0, FALSE);

-- Local users (eauth 'local') and API keys (eauth 'key').
CREATE TABLE accounts (
    eauth        TEXT   NOT NULL,
    name         TEXT   NOT NULL,
    -- Random, so that a name given out again is another account.
    id           TEXT   NOT NULL UNIQUE,
    -- Argon2id of a password, SHA-256 of a key.
    secret_hash  TEXT   NOT NULL,
    -- A JSON list, in the grammar of external_auth.
    perms        TEXT   NOT NULL,
    created_at   BIGINT NOT NULL,
    expires_at   BIGINT,
    last_used_at BIGINT,
    PRIMARY KEY (eauth, name)
);

-- The highest id signs; the others only verify.
CREATE TABLE signing_keys (
    id         BIGINT PRIMARY KEY,
    -- Encrypted with the secret file.
    sealed     TEXT   NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE logouts (
    -- The value of auth_state.logouts that this one made.
    serial     BIGINT PRIMARY KEY,
    session    TEXT   NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE INDEX logouts_by_expiry ON logouts (expires_at);
