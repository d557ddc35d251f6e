-- What is known of each minion. Every replica keeps a copy in memory, and follows `serial` for changes.
CREATE TABLE minion_facts (
    -- One higher for each write, in the order of the commits.
    serial BIGINT NOT NULL,
    -- Microseconds since 1970. Of two facts of one kind the later stands.
    as_of  BIGINT NOT NULL,
    master TEXT   NOT NULL,
    -- Empty for a fact about the history.
    minion TEXT   NOT NULL,
    kind   TEXT   NOT NULL,
    -- JSON.
    data   TEXT   NOT NULL,
    PRIMARY KEY (master, minion, kind)
);

CREATE INDEX minion_facts_by_serial ON minion_facts (serial);

-- One row.
CREATE TABLE minion_facts_serial (
    last BIGINT NOT NULL
);

INSERT INTO minion_facts_serial VALUES (0);
