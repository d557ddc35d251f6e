-- A job's master: '*' for a call to several. A gateway fills it in, in jobs and events, where it was not stored.
DROP INDEX jobs_by_master;
ALTER TABLE jobs ADD COLUMN master TEXT COLLATE "C";
UPDATE jobs SET master = load ->> 'master' WHERE load IS NOT NULL;
CREATE INDEX jobs_by_master ON jobs (master, jid);

INSERT INTO conversions SELECT 'masters of jobs'
WHERE EXISTS (SELECT 1 FROM jobs WHERE master IS NULL AND load IS NOT NULL)
   OR EXISTS (SELECT 1 FROM events WHERE master IS NULL);

-- What a job's status does not say: a reason, a child, a master's part, or a rollout's step.
CREATE TABLE job_notes (
    jid   TEXT COLLATE "C" NOT NULL,
    -- The id of the event that told of it.
    event TEXT COLLATE "C" NOT NULL,
    note  JSON NOT NULL,
    PRIMARY KEY (jid, event)
);

INSERT INTO job_notes SELECT jid, id, data FROM events
WHERE tag LIKE 'saltgate/job/%' AND jid IN (SELECT jid FROM jobs) AND (tag NOT LIKE '%/end' OR data::TEXT LIKE '%"reason%');

UPDATE returns SET extra = replace(extra::TEXT, '"sealed":', '"unmasked":')::JSON WHERE extra::TEXT LIKE '%"sealed":%';

DROP FUNCTION save_records;
DROP FUNCTION save_batch;

-- Stores a batch in one round trip, from an array for each column. Tells whether a load was stored; with `claim`, a
-- load is stored only if its job has none.
--
-- Jobs come sorted by jid and events by id, and are locked in that order, so writers cannot deadlock. A job's row
-- guards its returns and silent minions.
--
-- A plan outlives the table sizes that it was made for. So no table is joined: each is reached row by row, through
-- LATERAL, a ctid or ON CONFLICT, which stays linear whatever the statistics said. `(… IN …) IS TRUE` likewise
-- keeps a test of membership a hash look-up, where it would become a join.
CREATE FUNCTION save_records(
    claim BOOLEAN,
    j_jid TEXT[], j_authority BIGINT[], j_client TEXT[], j_origin TEXT[], j_username TEXT[], j_eauth TEXT[],
    j_fun TEXT[], j_load TEXT[], j_ended_at TIMESTAMPTZ[], j_cancelled BOOLEAN[], j_total BIGINT[],
    j_succeeded BIGINT[], j_failed BIGINT[], j_master TEXT[],
    s_jid TEXT[], s_minion TEXT[], s_full_minion TEXT[],
    r_jid TEXT[], r_minion TEXT[], r_fun TEXT[], r_value TEXT[], r_retcode BIGINT[], r_success BOOLEAN[],
    r_ended_at TIMESTAMPTZ[], r_extra TEXT[], r_provisional BOOLEAN[], r_from_minion BOOLEAN[],
    r_full_minion TEXT[], r_full_fun TEXT[],
    e_id TEXT[], e_fired_at TIMESTAMPTZ[], e_jid TEXT[], e_tag TEXT[], e_by_tag BOOLEAN[], e_eauth TEXT[],
    e_username TEXT[], e_data TEXT[], e_full_tag TEXT[], e_master TEXT[], e_account BIGINT[],
    n_jid TEXT[], n_event TEXT[], n_note TEXT[]
) RETURNS BOOLEAN LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET work_mem = '32MB'
AS $$
DECLARE
    loaded BOOLEAN := false;
    -- The jobs that had a row before. Any other job is as the batch alone makes it, and needs no look-up.
    known  TEXT[] := '{}';
    -- The places, in the arrays, of the returns that are stored already.
    repeats BIGINT[] := '{}';
BEGIN
    IF cardinality(j_jid) > 0 THEN
        -- ON CONFLICT locks a row even where it leaves it as it is.
        WITH written AS (
            INSERT INTO jobs (jid, authority, client, origin, username, eauth, fun, load, ended_at, cancelled, total,
                              succeeded, failed, master)
            SELECT unnest(j_jid), unnest(j_authority), unnest(j_client), unnest(j_origin), unnest(j_username),
                   unnest(j_eauth), unnest(j_fun), unnest(j_load)::JSON, unnest(j_ended_at), unnest(j_cancelled),
                   unnest(j_total), unnest(j_succeeded), unnest(j_failed), unnest(j_master)
            ON CONFLICT (jid) DO UPDATE
            SET authority = excluded.authority, client = excluded.client, origin = excluded.origin,
                username = excluded.username, eauth = excluded.eauth, fun = excluded.fun, load = excluded.load,
                master = excluded.master
            WHERE excluded.authority > coalesce(jobs.authority, -1) AND (jobs.authority IS NULL OR NOT claim)
            RETURNING jid, authority, xmax = 0 AS inserted
        )
        SELECT EXISTS (SELECT FROM written WHERE authority IS NOT NULL),
               ARRAY(SELECT jid FROM unnest(j_jid) AS jid WHERE jid NOT IN (SELECT jid FROM written WHERE inserted))
        INTO loaded, known;
    END IF;

    IF cardinality(known) > 0 THEN
        -- Counts what is news to the known jobs, and makes way for the returns among it.
        WITH answers AS (
            SELECT given.*, silent.ctid AS awaited, stored.ctid AS replaced,
                   stored.ctid IS NULL OR stored.provisional AND NOT given.provisional AS is_news
            FROM unnest(r_jid, r_minion, r_success, r_provisional) WITH ORDINALITY
                 AS given (jid, minion, success, provisional, place)
            LEFT JOIN LATERAL (SELECT ctid FROM silent_minions
                               WHERE jid = given.jid AND minion = given.minion LIMIT 1) AS silent ON true
            LEFT JOIN LATERAL (SELECT ctid, provisional FROM returns WHERE silent.ctid IS NULL
                               AND jid = given.jid AND minion = given.minion LIMIT 1) AS stored ON true
            WHERE (given.jid IN (SELECT unnest(known))) IS TRUE
        ), replaced AS (
            DELETE FROM returns
            WHERE ctid = ANY (ARRAY(SELECT replaced FROM answers WHERE is_news AND replaced IS NOT NULL))
            RETURNING jid, success
        ), answered AS (
            DELETE FROM silent_minions WHERE ctid = ANY (ARRAY(SELECT awaited FROM answers WHERE awaited IS NOT NULL))
        ), expected AS (
            INSERT INTO silent_minions (jid, minion, full_minion)
            SELECT * FROM unnest(s_jid, s_minion, s_full_minion) AS given (jid, minion, full_minion)
            WHERE (jid IN (SELECT unnest(known))) IS TRUE
              AND (SELECT true FROM returns WHERE jid = given.jid AND minion = given.minion) IS NULL
            ON CONFLICT DO NOTHING
            RETURNING jid
        ), counted AS (
            INSERT INTO jobs (jid, ended_at, cancelled, total, succeeded, failed)
            SELECT jid, min(ended_at), bool_or(cancelled), sum(total), sum(succeeded), sum(failed)
            FROM (SELECT jid, ended_at, cancelled, 0, 0, 0
                  FROM unnest(j_jid, j_ended_at, j_cancelled) AS given (jid, ended_at, cancelled)
                  WHERE ended_at IS NOT NULL AND (jid IN (SELECT unnest(known))) IS TRUE
                  UNION ALL SELECT jid, NULL, false, (awaited IS NULL)::INT, success::INT, 1 - success::INT
                            FROM answers WHERE is_news
                  UNION ALL SELECT jid, NULL, false, -1, -success::INT, success::INT - 1 FROM replaced
                  UNION ALL SELECT jid, NULL, false, 1, 0, 0 FROM expected
            ) AS change (jid, ended_at, cancelled, total, succeeded, failed)
            GROUP BY jid
            ON CONFLICT (jid) DO UPDATE
            SET ended_at = least(jobs.ended_at, excluded.ended_at), cancelled = jobs.cancelled OR excluded.cancelled,
                total = jobs.total + excluded.total, succeeded = jobs.succeeded + excluded.succeeded,
                failed = jobs.failed + excluded.failed
        )
        SELECT ARRAY(SELECT place FROM answers WHERE NOT is_news) INTO repeats;
    END IF;

    IF cardinality(s_jid) > 0 AND cardinality(known) < cardinality(j_jid) THEN
        INSERT INTO silent_minions (jid, minion, full_minion)
        SELECT * FROM unnest(s_jid, s_minion, s_full_minion) AS given (jid, minion, full_minion)
        WHERE jid NOT IN (SELECT unnest(known));
    END IF;

    IF cardinality(r_jid) > cardinality(repeats) THEN
        INSERT INTO returns (jid, minion, fun, value, retcode, success, ended_at, extra, provisional, from_minion,
                             full_minion, full_fun)
        SELECT jid, minion, fun, value::JSONB, retcode, success, ended_at, extra::JSON, provisional, from_minion,
               full_minion, full_fun
        FROM (SELECT unnest(r_jid) AS jid, unnest(r_minion) AS minion, unnest(r_fun) AS fun, unnest(r_value) AS value,
                     unnest(r_retcode) AS retcode, unnest(r_success) AS success, unnest(r_ended_at) AS ended_at,
                     unnest(r_extra) AS extra, unnest(r_provisional) AS provisional,
                     unnest(r_from_minion) AS from_minion, unnest(r_full_minion) AS full_minion,
                     unnest(r_full_fun) AS full_fun, generate_series(1, cardinality(r_jid)::BIGINT) AS place) AS given
        WHERE place NOT IN (SELECT unnest(repeats));
    END IF;

    -- Only a job's load tells whether its `master` is a minion of that name.
    IF cardinality(known) > 0 AND (loaded OR 'master' = ANY (r_minion)) THEN
        UPDATE returns SET from_minion = NOT from_minion WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM returns WHERE jid = given.jid AND minion = 'master' AND from_minion IS DISTINCT FROM
                    (SELECT client IS NOT DISTINCT FROM 'local' FROM jobs WHERE jid = given.jid))
            FROM unnest(known) AS given (jid)));
    END IF;

    IF cardinality(n_jid) > 0 THEN
        INSERT INTO job_notes (jid, event, note) SELECT unnest(n_jid), unnest(n_event), unnest(n_note)::JSON
        ON CONFLICT DO NOTHING;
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
