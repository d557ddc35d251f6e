-- Each rollout that is not over becomes a row of work. No replica is beside the master '', so one beside the job's own
-- adopts it. A plain job gets a row only when its driver is gone.
INSERT INTO work (kind, id, master, epoch, due_at)
SELECT 'rollout', jid, '', 0, 0 FROM rollouts WHERE phase IS NOT NULL;

INSERT INTO conversions SELECT 'rollouts' WHERE EXISTS (SELECT 1 FROM rollouts WHERE phase IS NOT NULL);

ALTER TABLE rollouts DROP COLUMN epoch;
ALTER TABLE rollout_ledger RENAME COLUMN place TO minion_index;

DROP TABLE leases;

-- What became of the key's first request: its jid, 'done' if it made no job, or 'unknown'. Null until that is known.
ALTER TABLE idempotency_keys RENAME COLUMN jid TO outcome;
UPDATE idempotency_keys SET outcome = 'done' WHERE outcome = '19700101000000000000';
UPDATE idempotency_keys SET outcome = 'unknown' WHERE outcome = '';
