-- Format 1. A change needs a new `user_version`, a migration, and a sample under tests/service/state.

PRAGMA application_id = 0x494d5854;
PRAGMA user_version = 1;

CREATE TABLE tasks (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    -- The name of the API key that began it, if the server had keys.
    owner TEXT,
    route TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('queued', 'running', 'completed', 'failed', 'canceled')),
    -- The replica that runs it or will. Any replica may take a queued task that has none.
    replica TEXT,
    -- Microseconds since 1970.
    created INTEGER NOT NULL,
    ended INTEGER,
    -- What it counts for under the limit on bytes.
    bytes INTEGER NOT NULL,
    -- Heads, as JSON.
    request TEXT NOT NULL,
    response TEXT
);
CREATE INDEX by_state ON tasks (state, replica, route);
CREATE INDEX by_end ON tasks (ended) WHERE ended IS NOT NULL;

-- In parts, since SQLite copies each value whole.
CREATE TABLE bodies (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('request', 'response')),
    part INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (task, kind, part)
);

-- One row, so that checking the limits takes no scan.
CREATE TABLE totals (tasks INTEGER NOT NULL, bytes INTEGER NOT NULL, unfinished_bytes INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0);

CREATE TRIGGER added AFTER INSERT ON tasks BEGIN
    UPDATE totals SET tasks = tasks + 1, bytes = bytes + new.bytes,
        unfinished_bytes = unfinished_bytes + new.bytes * (new.ended IS NULL);
END;
CREATE TRIGGER changed AFTER UPDATE OF bytes, ended ON tasks BEGIN
    UPDATE totals SET bytes = bytes + new.bytes - old.bytes,
        unfinished_bytes = unfinished_bytes + new.bytes * (new.ended IS NULL) - old.bytes * (old.ended IS NULL);
END;
CREATE TRIGGER removed AFTER DELETE ON tasks BEGIN
    UPDATE totals SET tasks = tasks - 1, bytes = bytes - old.bytes,
        unfinished_bytes = unfinished_bytes - old.bytes * (old.ended IS NULL);
END;
