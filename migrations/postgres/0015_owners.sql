-- Times are microseconds since 1970.

-- Of an API key that was rotated: the hash of its token before, until when that still works, and who has rotated it (JSON).
ALTER TABLE accounts ADD COLUMN earlier_hash TEXT;
ALTER TABLE accounts ADD COLUMN earlier_until BIGINT;
ALTER TABLE accounts ADD COLUMN rotated_by TEXT;

-- When the owner's account was made, which tells it from another of the same name. It is null for an owner who has no
-- account here, and 0 for a stack whose owner had been removed before there was this column.
ALTER TABLE events ADD COLUMN account BIGINT;
ALTER TABLE stacks ADD COLUMN account BIGINT;

UPDATE stacks SET account = COALESCE((
    SELECT accounts.created_at FROM accounts, stack_definitions
    WHERE stack_definitions.stack = stacks.id AND stack_definitions.delegation LIKE '%"account":"' || accounts.id || '"%'
), 0) WHERE id IN (SELECT stack FROM stack_definitions WHERE delegation LIKE '%"account":"%');

-- JSON: whose removal would stop it.
ALTER TABLE rollouts ADD COLUMN owner TEXT;

-- As before, with an account for each event.
DROP FUNCTION save_records;

CREATE FUNCTION save_records(
    claim BOOLEAN,
    j_jid TEXT[], j_authority BIGINT[], j_client TEXT[], j_origin TEXT[], j_username TEXT[], j_eauth TEXT[],
    j_fun TEXT[], j_load TEXT[], j_ended_at TIMESTAMPTZ[], j_cancelled BOOLEAN[], j_total BIGINT[],
    j_succeeded BIGINT[], j_failed BIGINT[],
    s_jid TEXT[], s_minion TEXT[], s_full_minion TEXT[],
    r_jid TEXT[], r_minion TEXT[], r_fun TEXT[], r_value TEXT[], r_retcode BIGINT[], r_success BOOLEAN[],
    r_ended_at TIMESTAMPTZ[], r_extra TEXT[], r_provisional BOOLEAN[], r_from_minion BOOLEAN[],
    r_full_minion TEXT[], r_full_fun TEXT[],
    e_id TEXT[], e_fired_at TIMESTAMPTZ[], e_jid TEXT[], e_tag TEXT[], e_by_tag BOOLEAN[], e_eauth TEXT[],
    e_username TEXT[], e_data TEXT[], e_full_tag TEXT[], e_master TEXT[], e_account BIGINT[]
) RETURNS BOOLEAN LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    loaded BOOLEAN := false;
BEGIN
    IF cardinality(j_jid) > 0 THEN
        loaded := save_batch(
            claim,
            j_jid, j_authority, j_client, j_origin, j_username, j_eauth, j_fun, j_load, j_ended_at, j_cancelled,
            j_total, j_succeeded, j_failed,
            s_jid, s_minion, s_full_minion,
            r_jid, r_minion, r_fun, r_value, r_retcode, r_success, r_ended_at, r_extra, r_provisional, r_from_minion,
            r_full_minion, r_full_fun,
            '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}');
    END IF;

    IF cardinality(e_id) > 0 THEN
        INSERT INTO events (id, fired_at, jid, tag, by_tag, eauth, username, data, full_tag, master, account)
        SELECT unnest(e_id), unnest(e_fired_at), unnest(e_jid), unnest(e_tag), unnest(e_by_tag), unnest(e_eauth),
               unnest(e_username), unnest(e_data)::JSON, unnest(e_full_tag), unnest(e_master), unnest(e_account)
        ON CONFLICT DO NOTHING;
    END IF;

    RETURN loaded;
END
$$;
