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
