-- The latest events of each process, as JSON. Each class is trimmed by itself. The time is in microseconds.
CREATE TABLE event (
    id      INTEGER PRIMARY KEY,
    process TEXT NOT NULL,
    class   INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    change  TEXT NOT NULL
);
CREATE INDEX event_by_process ON event (process, class, id);

-- `meta` gains the keys 'last_event' and 'by/NAME'.
UPDATE meta SET value = '{"schema":2,"oldest_schema":1,"oldest_release":"0.1.0"}' WHERE key = 'format';
