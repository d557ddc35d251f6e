-- A job's master: '*' for a call to several. A gateway fills it in, in jobs and events, where it was not stored.
DROP INDEX jobs_by_master;
ALTER TABLE jobs ADD COLUMN master TEXT;
UPDATE jobs SET master = load ->> 'master' WHERE load IS NOT NULL;
CREATE INDEX jobs_by_master ON jobs (master, jid);

INSERT INTO conversions SELECT 'masters of jobs'
WHERE EXISTS (SELECT 1 FROM jobs WHERE master IS NULL AND load IS NOT NULL)
   OR EXISTS (SELECT 1 FROM events WHERE master IS NULL);

-- What a job's status does not say: a reason, a child, a master's part, or a rollout's step.
CREATE TABLE job_notes (
    jid   TEXT NOT NULL,
    -- The id of the event that told of it.
    event TEXT NOT NULL,
    note  TEXT NOT NULL,
    PRIMARY KEY (jid, event)
);

INSERT INTO job_notes SELECT jid, id, data FROM events
WHERE tag LIKE 'saltgate/job/%' AND jid IN (SELECT jid FROM jobs) AND (tag NOT LIKE '%/end' OR data LIKE '%"reason%');

UPDATE returns SET extra = replace(extra, '"sealed":', '"unmasked":') WHERE extra LIKE '%"sealed":%';
