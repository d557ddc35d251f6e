-- Times are microseconds since 1970.

-- Work that has changed hands. Until then, the work's own record says which replica holds it.
CREATE TABLE leases (
    kind   TEXT    NOT NULL,
    id     TEXT    NOT NULL,
    master TEXT,
    -- A replica's slot.
    holder INTEGER NOT NULL,
    -- One higher for each new holder.
    epoch  BIGINT  NOT NULL,
    due_at BIGINT  NOT NULL,
    PRIMARY KEY (kind, id)
);

-- Which Salt master each is of; null in what the first release wrote. A job has it in its load.
ALTER TABLE replicas ADD COLUMN master TEXT;
ALTER TABLE stacks ADD COLUMN master TEXT;
ALTER TABLE events ADD COLUMN master TEXT;

-- save_batch, and a master for each event. Replicas of the first release still call save_batch itself.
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
    e_username TEXT[], e_data TEXT[], e_full_tag TEXT[], e_master TEXT[]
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
        INSERT INTO events (id, fired_at, jid, tag, by_tag, eauth, username, data, full_tag, master)
        SELECT unnest(e_id), unnest(e_fired_at), unnest(e_jid), unnest(e_tag), unnest(e_by_tag), unnest(e_eauth),
               unnest(e_username), unnest(e_data)::JSON, unnest(e_full_tag), unnest(e_master)
        ON CONFLICT DO NOTHING;
    END IF;

    RETURN loaded;
END
$$;
