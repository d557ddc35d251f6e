-- Times are microseconds since 1970.

-- Schedules and webhooks are rows of `work`, which alone names a holder.

-- Whether the run has yet to be started, or its event to be fired.
ALTER TABLE action_runs ADD COLUMN is_open BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE action_runs SET is_open = TRUE WHERE holder IS NOT NULL;
DROP INDEX action_runs_open;
ALTER TABLE action_runs DROP COLUMN holder;
CREATE INDEX action_runs_open ON action_runs (action, due_at) WHERE is_open;
DROP INDEX actions_due;

INSERT INTO work (kind, id, epoch, due_at)
SELECT DISTINCT 'schedule', action, 0, 0 FROM action_runs WHERE is_open;
INSERT INTO work (kind, id, epoch, due_at)
SELECT 'schedule', name, 0, due_at FROM actions WHERE due_at IS NOT NULL
ON CONFLICT DO NOTHING;

-- What webhooks say of an event, stored once for all of them. A batch's messages are all for the same webhooks.
CREATE TABLE webhook_messages (
    batch   BIGINT NOT NULL,
    event   TEXT   NOT NULL,
    -- A JSON string.
    tag     TEXT   NOT NULL,
    bundle  TEXT,
    size    BIGINT NOT NULL,
    -- JSON.
    message TEXT   NOT NULL,
    PRIMARY KEY (batch, event)
);

-- The batches that a webhook's sender has yet to make deliveries of.
CREATE TABLE webhook_batches (
    webhook   BIGINT NOT NULL,
    queued_at BIGINT NOT NULL,
    batch     BIGINT NOT NULL,
    messages  BIGINT NOT NULL,
    PRIMARY KEY (batch, webhook)
);

CREATE INDEX webhook_batches_in_order ON webhook_batches (webhook, queued_at, batch);

DELETE FROM deliveries WHERE webhook NOT IN (SELECT id FROM webhooks);
INSERT INTO webhook_messages (batch, event, tag, bundle, size, message)
SELECT webhook, event, tag, bundle, size, message FROM deliveries WHERE due_at IS NOT NULL AND message IS NOT NULL;
ALTER TABLE deliveries DROP COLUMN message;

-- Of its message, while it is pending.
ALTER TABLE deliveries ADD COLUMN batch BIGINT;
UPDATE deliveries SET batch = webhook WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_message ON deliveries (batch, event) WHERE batch IS NOT NULL;
CREATE INDEX deliveries_pending ON deliveries (webhook, event) WHERE status = 'pending';

ALTER TABLE webhooks DROP COLUMN holder;
-- Nothing is sent before this time, for the receiver's sake.
ALTER TABLE webhooks ADD COLUMN paused_until BIGINT;
-- Running totals of its rows in `deliveries`.
ALTER TABLE webhooks ADD COLUMN pending BIGINT NOT NULL DEFAULT 0;
ALTER TABLE webhooks ADD COLUMN pending_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE webhooks ADD COLUMN finished BIGINT NOT NULL DEFAULT 0;

UPDATE webhooks SET
    pending = (SELECT COUNT(*) FROM deliveries WHERE webhook = webhooks.id AND due_at IS NOT NULL),
    pending_bytes = (SELECT COALESCE(SUM(size), 0) FROM deliveries WHERE webhook = webhooks.id AND due_at IS NOT NULL),
    finished = (SELECT COUNT(*) FROM deliveries WHERE webhook = webhooks.id AND due_at IS NULL);

INSERT INTO work (kind, id, epoch, due_at)
SELECT 'webhook', CAST(id AS TEXT), 0, 0 FROM webhooks WHERE pending > 0;

-- Those that still follow their savers' accounts get the permissions of today. Only a replica beside a master can tell
-- what that master's users may do, so each master has a conversion of its own.
INSERT INTO conversions (name)
SELECT DISTINCT 'action savers on ' || master FROM actions WHERE delegation NOT LIKE '%"saved":{%';
INSERT INTO conversions (name)
SELECT DISTINCT 'webhook savers on ' || master FROM webhooks WHERE delegation NOT LIKE '%"saved":{%';
