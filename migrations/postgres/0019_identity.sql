-- Logins have a counter of their own, so that a replica reads only the new ones.
ALTER TABLE auth_state ADD COLUMN logins BIGINT NOT NULL DEFAULT 1;
-- The value of auth_state.logins that this one made.
ALTER TABLE last_logins ADD COLUMN serial BIGINT NOT NULL DEFAULT 1;
CREATE INDEX last_logins_by_serial ON last_logins (serial);

ALTER TABLE signing_keys RENAME COLUMN sealed TO encrypted;

UPDATE accounts SET rotated_by = '[]' WHERE rotated_by IS NULL;

-- A rule could name a user without an eauth.
INSERT INTO conversions (name) SELECT 'users in rules' WHERE EXISTS (SELECT 1 FROM rules);
