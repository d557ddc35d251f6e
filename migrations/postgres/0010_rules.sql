-- Each version of the rules. The highest revision holds.
CREATE TABLE rules (
    revision BIGINT PRIMARY KEY,
    -- JSON, as GET /v1/rules gives it.
    document TEXT   NOT NULL,
    -- Microseconds since 1970.
    made_at  BIGINT NOT NULL,
    made_by  TEXT   NOT NULL
);

-- The first admin gets the new rights, unless someone has taken the others away.
UPDATE accounts SET perms = substr(perms, 1, length(perms) - 1) || ',{"@saltgate":["admin","approve","audit","run.*"]}]'
WHERE eauth = 'local' AND name = 'admin' AND perms LIKE '[".*","@runner","@wheel",%]'
  AND (SELECT admin_made FROM auth_state);

UPDATE auth_state SET changes = changes + 1;
