-- Values are JSON. The keys are 'format', 'clock', 'tenure', 'node' and 'pod/NAME'.
CREATE TABLE meta (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

-- The phase, and the counts that decide waits and limits, as JSON.
CREATE TABLE process (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- Lifetime totals. Nothing is ever worked out from history.
CREATE TABLE counter (
    process TEXT NOT NULL,
    name    TEXT NOT NULL,
    value   INTEGER NOT NULL,
    PRIMARY KEY (process, name)
) WITHOUT ROWID;

-- The latest runs of each process, as JSON.
CREATE TABLE history (
    process TEXT NOT NULL,
    run     INTEGER NOT NULL,
    exit    TEXT NOT NULL,
    PRIMARY KEY (process, run)
) WITHOUT ROWID;

INSERT INTO meta VALUES ('format', '{"schema":1,"oldest_schema":1,"oldest_release":"0.1.0"}');
