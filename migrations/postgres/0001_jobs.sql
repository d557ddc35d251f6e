-- Job history. docs/returners.md describes each table, and how NUL and very long names are stored.

-- A row without a load holds the place of a job whose returns came first.
CREATE TABLE jobs (
    jid       TEXT COLLATE "C" PRIMARY KEY,
    authority BIGINT,
    ended_at  TIMESTAMPTZ,
    total     BIGINT  NOT NULL,
    succeeded BIGINT  NOT NULL,
    failed    BIGINT  NOT NULL,
    cancelled BOOLEAN NOT NULL,
    status    TEXT COLLATE "C" GENERATED ALWAYS AS (CASE
        WHEN authority IS NULL THEN NULL
        WHEN ended_at IS NULL THEN 'running'
        WHEN cancelled THEN 'cancelled'
        WHEN total > 0 AND succeeded = total THEN 'succeeded'
        ELSE 'failed' END) STORED,
    client    TEXT COLLATE "C",
    origin    TEXT COLLATE "C",
    username  TEXT COLLATE "C",
    eauth     TEXT COLLATE "C",
    fun       TEXT COLLATE "C",
    load      JSON
);

CREATE INDEX jobs_by_status ON jobs (status, jid);
CREATE INDEX jobs_by_client ON jobs (client, jid);
CREATE INDEX jobs_by_origin ON jobs (origin, jid);
CREATE INDEX jobs_by_fun ON jobs (fun, jid);
CREATE INDEX jobs_by_user ON jobs (username, jid) WHERE username IS NOT NULL;
CREATE INDEX jobs_by_owner ON jobs (eauth, username, jid) WHERE eauth IS NOT NULL;

CREATE TABLE returns (
    ended_at    TIMESTAMPTZ NOT NULL,
    retcode     BIGINT  NOT NULL,
    success     BOOLEAN NOT NULL,
    provisional BOOLEAN NOT NULL,
    -- False for the `master` of a runner or wheel job.
    from_minion BOOLEAN NOT NULL,
    jid         TEXT COLLATE "C" NOT NULL,
    minion      TEXT COLLATE "C" NOT NULL,
    fun         TEXT COLLATE "C" NOT NULL,
    value       JSONB   NOT NULL,
    extra       JSON,
    full_minion TEXT COLLATE "C",
    full_fun    TEXT COLLATE "C",
    PRIMARY KEY (jid, minion)
);

CREATE INDEX returns_by_minion ON returns (minion, jid);
-- The last jobs are read off this index, so there is no pointer that could dangle.
CREATE INDEX returns_by_function ON returns (minion, fun, jid) WHERE from_minion;

-- The minions that a job expects, until they answer.
CREATE TABLE silent_minions (
    jid         TEXT COLLATE "C" NOT NULL,
    minion      TEXT COLLATE "C" NOT NULL,
    full_minion TEXT COLLATE "C",
    PRIMARY KEY (jid, minion)
);

CREATE INDEX silent_minions_by_minion ON silent_minions (minion, jid);

CREATE TABLE events (
    fired_at TIMESTAMPTZ NOT NULL,
    -- False where the tag names the event's own job, whose index then finds it.
    by_tag   BOOLEAN NOT NULL,
    id       TEXT COLLATE "C" PRIMARY KEY,
    jid      TEXT COLLATE "C",
    tag      TEXT COLLATE "C" NOT NULL,
    eauth    TEXT,
    username TEXT,
    data     JSON NOT NULL,
    full_tag TEXT COLLATE "C"
);

CREATE INDEX events_by_job ON events (jid, id) WHERE jid IS NOT NULL;
CREATE INDEX events_by_tag ON events (tag, id) WHERE by_tag;

-- Stores a batch in one round trip, from an array for each column. Tells whether a load was stored; with `claim`, a
-- load is stored only if its job has none.
--
-- Jobs come sorted by jid and events by id, and are locked in that order, so writers cannot deadlock. A job's row
-- guards its returns and silent minions.
--
-- A plan outlives the table sizes that it was made for. So no table is joined: each is reached row by row, through
-- LATERAL, a ctid or ON CONFLICT, which stays linear whatever the statistics said. `(… IN …) IS TRUE` likewise
-- keeps a test of membership a hash look-up, where it would become a join.
CREATE FUNCTION save_batch(
    claim BOOLEAN,
    j_jid TEXT[], j_authority BIGINT[], j_client TEXT[], j_origin TEXT[], j_username TEXT[], j_eauth TEXT[],
    j_fun TEXT[], j_load TEXT[], j_ended_at TIMESTAMPTZ[], j_cancelled BOOLEAN[], j_total BIGINT[],
    j_succeeded BIGINT[], j_failed BIGINT[],
    s_jid TEXT[], s_minion TEXT[], s_full_minion TEXT[],
    r_jid TEXT[], r_minion TEXT[], r_fun TEXT[], r_value TEXT[], r_retcode BIGINT[], r_success BOOLEAN[],
    r_ended_at TIMESTAMPTZ[], r_extra TEXT[], r_provisional BOOLEAN[], r_from_minion BOOLEAN[],
    r_full_minion TEXT[], r_full_fun TEXT[],
    e_id TEXT[], e_fired_at TIMESTAMPTZ[], e_jid TEXT[], e_tag TEXT[], e_by_tag BOOLEAN[], e_eauth TEXT[],
    e_username TEXT[], e_data TEXT[], e_full_tag TEXT[]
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
                              succeeded, failed)
            SELECT unnest(j_jid), unnest(j_authority), unnest(j_client), unnest(j_origin), unnest(j_username),
                   unnest(j_eauth), unnest(j_fun), unnest(j_load)::JSON, unnest(j_ended_at), unnest(j_cancelled),
                   unnest(j_total), unnest(j_succeeded), unnest(j_failed)
            ON CONFLICT (jid) DO UPDATE
            SET authority = excluded.authority, client = excluded.client, origin = excluded.origin,
                username = excluded.username, eauth = excluded.eauth, fun = excluded.fun, load = excluded.load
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

    IF cardinality(e_id) > 0 THEN
        INSERT INTO events (id, fired_at, jid, tag, by_tag, eauth, username, data, full_tag)
        SELECT unnest(e_id), unnest(e_fired_at), unnest(e_jid), unnest(e_tag), unnest(e_by_tag), unnest(e_eauth),
               unnest(e_username), unnest(e_data)::JSON, unnest(e_full_tag)
        ON CONFLICT DO NOTHING;
    END IF;

    RETURN loaded;
END
$$;
