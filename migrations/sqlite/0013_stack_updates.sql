-- An update replaces a stack's graph and request. These are null until then.

-- JSON: the resources as the latest update found them. Only the rows of stack_changes after base_at apply to them.
ALTER TABLE stack_definitions ADD COLUMN base TEXT;
ALTER TABLE stack_definitions ADD COLUMN base_at BIGINT;
-- Encrypted: the hidden values, with those of earlier templates that its resources still hold.
ALTER TABLE stack_definitions ADD COLUMN secrets TEXT;
