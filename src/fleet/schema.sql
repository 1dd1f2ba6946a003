-- Version 1 of the state directory. A change needs a new version, and a migration from this one.

-- At a hub: every site that was invited or seen. Times are in Unix seconds.
CREATE TABLE sites (
    tunnel TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT,
    last_seen INTEGER,
    -- The newest that is known, in DER.
    certificate BLOB,
    -- A certificate that became valid before this has been replaced by a renewal.
    renewed_at INTEGER,
    PRIMARY KEY (tunnel, name)
) STRICT;

-- IP bytes for each day in UTC, as YYYY-MM-DD. A site's own rows have an empty `site`.
CREATE TABLE usage (
    tunnel TEXT NOT NULL,
    day TEXT NOT NULL,
    site TEXT NOT NULL,
    wire_bytes INTEGER NOT NULL,
    baseline_bytes INTEGER NOT NULL,
    PRIMARY KEY (tunnel, day, site)
) STRICT, WITHOUT ROWID;

-- At a site: the hub's last settings, and the port number of each service. Both are JSON.
CREATE TABLE hub_settings (
    tunnel TEXT PRIMARY KEY,
    settings TEXT NOT NULL,
    port_numbers TEXT NOT NULL
) STRICT;

-- At a site: the deployed dictionary file in a zstd frame, and the part of the next that has arrived.
CREATE TABLE dictionaries (
    tunnel TEXT NOT NULL,
    is_complete INTEGER NOT NULL,
    id TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (tunnel, is_complete)
) STRICT;

PRAGMA user_version = 1;
