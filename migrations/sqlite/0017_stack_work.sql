-- Stacks are driven through the table work, and their stored JSON has one form.

-- The first release stored no master. Where the replica that drove the stack does not tell, a conversion fills it in.
UPDATE stacks SET master = (SELECT master FROM replicas WHERE slot = stacks.driver) WHERE master IS NULL;

INSERT INTO work (kind, id, master, epoch, due_at)
SELECT 'stack', printf('%016x', id), master, 0, 0 FROM stacks WHERE in_progress;

DROP INDEX stacks_in_progress;
ALTER TABLE stacks DROP COLUMN driver;
ALTER TABLE stacks DROP COLUMN epoch;

-- The events of the stack's changes up to this time are stored. The next turn at the stack fires those of later ones.
ALTER TABLE stacks ADD COLUMN announced_until BIGINT NOT NULL DEFAULT 0;
UPDATE stacks SET announced_until = updated_at;

-- The first release had no updates.
UPDATE stacks SET head = substr(head, 1, length(head) - 1) || ',"revision":0,"is_converged":false}'
WHERE head NOT LIKE '%"is_converged":true}' AND head NOT LIKE '%"is_converged":false}';

-- Inside a JSON string a quote is escaped, so these match only the names of fields.
UPDATE stack_changes SET changes = replace(replace(changes, '{"place":', '{"index":'), ',"whole":', ',"create_completed":');
UPDATE stack_definitions SET base = replace(base, ',"whole":', ',"create_completed":') WHERE base IS NOT NULL;

INSERT INTO conversions (name) SELECT 'stacks' WHERE EXISTS (SELECT 1 FROM stacks);
