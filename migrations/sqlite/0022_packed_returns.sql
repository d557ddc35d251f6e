-- A return is stored once, and so is what repeats in it. `returns` and `events` become views that put it together.

-- So that a view which a site has made goes on naming `returns` and `events`.
PRAGMA legacy_alter_table = ON;
ALTER TABLE returns RENAME TO stored_returns;
ALTER TABLE events RENAME TO stored_events;

-- A text that repeats: one state's outcome without its times, or a whole large value. Two rows may be equal.
CREATE TABLE pieces (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL,
    text   TEXT NOT NULL
);

CREATE INDEX pieces_by_digest ON pieces (digest);

-- The pieces that a value is made of. Two rows may be equal.
CREATE TABLE layouts (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL,
    -- A JSON list of [first position, first piece, count, first __run_num__, 1 if those states changed nothing].
    ranges TEXT NOT NULL
);

CREATE INDEX layouts_by_digest ON layouts (digest);

-- A value that a job's returns and events refer to. It is removed with its job.
CREATE TABLE packed_values (
    digest INTEGER NOT NULL,
    layout INTEGER,
    jid    TEXT NOT NULL,
    -- Of a state run: one big-endian number for each state, duration * radix + gap - least gap. Both are microseconds,
    -- and the gap is from the end of the state before, or from midnight.
    times  BLOB,
    -- JSON: [bytes of a number, radix, least gap, [position, gap, duration] for each state that no number can hold].
    timing TEXT,
    -- Its minion's id, if a state names it.
    host   TEXT,
    -- With a layout, a JSON list of [position, text] for the states that never repeat. Without one, the whole value.
    own    TEXT,
    PRIMARY KEY (jid, digest)
);

CREATE INDEX packed_values_by_layout ON packed_values (layout) WHERE layout IS NOT NULL;

-- Where `packed` names a packed value, a return's `value` is `null`, and an event's `data` has "\u0001\u0004" in its place.
ALTER TABLE stored_returns ADD COLUMN packed INTEGER;
ALTER TABLE stored_returns ADD COLUMN packed_size INTEGER;
ALTER TABLE stored_events ADD COLUMN packed INTEGER;
ALTER TABLE stored_events ADD COLUMN packed_size INTEGER;

-- In a state's text, U+0001 stands for its __run_num__, U+0002 for its start time, U+0003 for its duration and
-- U+0004 for the host.
CREATE VIEW unpacked_values AS SELECT jid, digest, CASE
    WHEN layout IS NULL THEN own
    WHEN times IS NULL THEN (
        SELECT text FROM pieces WHERE id = (SELECT json_extract(ranges, '$[0][1]') FROM layouts WHERE id = layout))
    ELSE (
        SELECT replace('{' || group_concat(replace(replace(replace(text, char(1), run),
                   char(2), printf('%02d:%02d:%02d.%06d', start / 3600000000, start / 60000000 % 60,
                                   start / 1000000 % 60, start % 1000000)),
                   char(3), printf('%d.%d', duration / 1000, duration / 100 % 10)
                            || rtrim(printf('%02d', duration % 100), '0')), ',') || '}', char(4), coalesce(host, ''))
        FROM (
            SELECT text, run, duration, sum(gap + duration) OVER (ORDER BY place) - duration AS start
            FROM (
                SELECT place, max(text) AS text, max(run) AS run,
                       coalesce(max(gap), max(number) % json_extract(timing, '$[1]') + json_extract(timing, '$[2]')) AS gap,
                       coalesce(max(duration), max(number) / json_extract(timing, '$[1]')) AS duration
                FROM (
                    SELECT place, text, run, NULL AS gap, NULL AS duration,
                           (SELECT sum(instr('123456789ABCDEF', substr(digits, -1 - key, 1)) << 4 * key)
                            FROM json_each('[0,0,0,0,0,0,0,0,0,0,0,0]') WHERE key < length(digits)) AS number
                    FROM (
                        SELECT *, hex(substr(times, place * json_extract(timing, '$[0]') + 1,
                                             json_extract(timing, '$[0]'))) AS digits
                        FROM (
                            SELECT json_extract(value, '$[0]') + pieces.id - json_extract(value, '$[1]') AS place, text,
                                   json_extract(value, '$[3]') + pieces.id - json_extract(value, '$[1]') AS run
                            FROM json_each((SELECT ranges FROM layouts WHERE id = layout)) CROSS JOIN pieces
                            ON pieces.id >= json_extract(value, '$[1]')
                               AND pieces.id < json_extract(value, '$[1]') + json_extract(value, '$[2]')
                            UNION ALL SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), 0 FROM json_each(own))
                        -- Or the digits would be worked out again for each one of them.
                        LIMIT -1 OFFSET 0)
                    UNION ALL SELECT json_extract(value, '$[0]'), NULL, NULL, json_extract(value, '$[1]'),
                                     json_extract(value, '$[2]'), NULL
                    FROM json_each(timing, '$[3]'))
                GROUP BY place)
            ORDER BY place))
    END AS json
FROM packed_values;

CREATE VIEW returns AS
SELECT ended_at, retcode, success, provisional, from_minion, jid, minion, fun, full_minion, full_fun, extra,
       CASE WHEN packed IS NULL THEN value
            ELSE (SELECT json FROM unpacked_values WHERE jid = stored_returns.jid AND digest = packed)
       END AS value
FROM stored_returns;

CREATE VIEW events AS
SELECT fired_at, by_tag, id, jid, tag, eauth, username, full_tag,
       CASE WHEN packed IS NULL THEN data
            ELSE (SELECT replace(data, '"\u0001\u0004"', json) FROM unpacked_values
                  WHERE jid = stored_events.jid AND digest = packed)
       END AS data,
       master, account
FROM stored_events;

PRAGMA legacy_alter_table = OFF;

-- How far a conversion has come that runs in the background.
ALTER TABLE conversions ADD COLUMN position TEXT;
INSERT INTO conversions (name) SELECT 'packed returns'
WHERE EXISTS (SELECT 1 FROM stored_returns) OR EXISTS (SELECT 1 FROM stored_events);
