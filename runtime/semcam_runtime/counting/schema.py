"""The counting tables of the server's database."""

SCHEMA = """
CREATE TABLE events (
    camera TEXT, time REAL, type TEXT, name TEXT, kind TEXT, direction TEXT, state TEXT,
    count INTEGER, since REAL, box TEXT
);
CREATE INDEX events_by_time ON events (camera, time);
CREATE INDEX events_from_totals ON events (camera, time, since) WHERE since IS NOT NULL;
CREATE TABLE spans (
    camera TEXT, name TEXT, start REAL, stop REAL, objects INTEGER, share REAL,
    PRIMARY KEY (camera, name, start)
) WITHOUT ROWID;
CREATE TABLE names (
    camera TEXT, name TEXT, type TEXT, PRIMARY KEY (camera, name, type)
) WITHOUT ROWID;
CREATE TABLE totals (
    camera TEXT, name TEXT, boot INTEGER, time REAL, uptime_s INTEGER, observed_s INTEGER,
    counts TEXT, PRIMARY KEY (camera, name, boot)
) WITHOUT ROWID;
"""
"""Version 1, which never changes."""

# An event or span that came from a stream has that stream's ID and its `position` in it, so that
# a recount can replace it, and the `offset_s` that made its times Unix times. `totals` is only
# read: it holds the baselines of boots that began under version 1.
MIGRATION = """
ALTER TABLE events ADD COLUMN version INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN stream INTEGER;
ALTER TABLE events ADD COLUMN position INTEGER;
ALTER TABLE events ADD COLUMN offset_s REAL;
CREATE INDEX events_by_position ON events (stream, position) WHERE stream IS NOT NULL;

ALTER TABLE spans RENAME TO version_1_spans;
CREATE TABLE spans (
    camera TEXT, name TEXT, start REAL, stop REAL, objects INTEGER, share REAL,
    version INTEGER NOT NULL DEFAULT 0, stream INTEGER, position INTEGER, offset_s REAL
);
INSERT INTO spans (camera, name, start, stop, objects, share) SELECT * FROM version_1_spans;
DROP TABLE version_1_spans;
CREATE INDEX spans_by_start ON spans (camera, start);
CREATE INDEX long_spans ON spans (camera, stop) WHERE stop - start > 3600;
CREATE INDEX spans_by_position ON spans (stream, position) WHERE stream IS NOT NULL;

CREATE TABLE rule_versions (
    camera TEXT, name TEXT, type TEXT, version INTEGER, is_from_sensor INTEGER NOT NULL DEFAULT 0,
    is_removed INTEGER NOT NULL DEFAULT 0, added_at REAL NOT NULL DEFAULT 0, definition BLOB,
    PRIMARY KEY (camera, name, type, version)
) WITHOUT ROWID;
INSERT INTO rule_versions (camera, name, type, version, is_from_sensor)
    SELECT camera, name, type, 0,
        (camera, name) IN (SELECT camera, name FROM totals)
    FROM names;
DROP TABLE names;

CREATE TABLE streams (
    id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT, identity TEXT, tag INTEGER,
    last_heard REAL, pruned_tick INTEGER, is_expired INTEGER NOT NULL DEFAULT 0,
    is_open INTEGER NOT NULL DEFAULT 1, state BLOB
);
CREATE INDEX streams_by_identity ON streams (camera, identity);
CREATE INDEX streams_by_tag ON streams (camera, is_expired, tag);
CREATE TABLE packets (
    stream INTEGER, tick INTEGER, sequence INTEGER, checksum INTEGER, reach INTEGER,
    received_at REAL, data BLOB, PRIMARY KEY (stream, tick, sequence, checksum)
) WITHOUT ROWID;
CREATE TABLE checkpoints (
    stream INTEGER, position INTEGER, replay_tick INTEGER, received_at REAL,
    is_dirty INTEGER NOT NULL DEFAULT 0, state BLOB, PRIMARY KEY (stream, position)
) WITHOUT ROWID;
CREATE TABLE readings (
    stream INTEGER, name TEXT, type TEXT, uptime_s INTEGER, observed_s INTEGER, every_s INTEGER,
    counts TEXT, PRIMARY KEY (stream, name, type, uptime_s)
) WITHOUT ROWID;
CREATE TRIGGER delete_stream AFTER DELETE ON streams BEGIN
    DELETE FROM packets WHERE stream = old.id;
    DELETE FROM checkpoints WHERE stream = old.id;
    DELETE FROM readings WHERE stream = old.id;
END;
CREATE TABLE pending_packets (
    camera TEXT, data BLOB, received_at REAL, PRIMARY KEY (camera, data)
) WITHOUT ROWID;
CREATE TABLE recording_cursors (camera TEXT PRIMARY KEY, file_name TEXT) WITHOUT ROWID;
"""
"""Upgrades the counting tables from database version 1."""

TABLES = (
    "events",
    "spans",
    "rule_versions",
    "totals",
    "streams",
    "pending_packets",
    "recording_cursors",
)
"""The tables with a `camera` column. Rows of the others are deleted with their stream."""
