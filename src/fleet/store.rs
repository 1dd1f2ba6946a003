//! The SQLite database in the state directory.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use jiff::civil::Date;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};

use super::account::{DailyTraffic, Traffic};
use crate::codec::Package;

const FILE_NAME: &str = "state.db";
const DAMAGED_FILE_NAME: &str = "state.db.damaged";
const VERSION: i32 = 1;

/// For another process, or a user's query, to release its lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("{FILE_NAME} has format version {0}, which needs a newer zipwire")]
    Version(i32),
}

type Result<T> = std::result::Result<T, StoreError>;

impl StoreError {
    pub(super) fn is_damage(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct StoredSite {
    pub(super) version: Option<String>,
    pub(super) last_seen: Option<i64>,
    pub(super) certificate: Option<Vec<u8>>,
    pub(super) renewed_at: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct StoredSettings {
    /// The JSON, as the hub sent it.
    pub(super) text: String,
    pub(super) port_numbers: BTreeMap<String, u16>,
}

pub(super) struct Store {
    connection: Connection,
    /// This call of [`Self::open`] made its tables.
    pub(super) is_new: bool,
}

/// Only its owner may enter, since it holds the dictionary and the control socket.
pub(super) fn create_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

impl Store {
    /// On a read-only file system, an existing database still opens and only writes fail.
    pub(super) fn open(directory: &Path) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        if !path.exists() {
            create_directory(directory)?;
            File::options().append(true).create(true).mode(0o600).open(&path)?;
        }
        let (mut store, version) = Self::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if version == 0 {
            store.write(|store| Ok(store.connection.execute_batch(include_str!("schema.sql"))?))?;
            store.is_new = true;
        }
        Ok(store)
    }

    /// `None` if there is no database yet.
    pub(super) fn open_read_only(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE_NAME);
        let opened = path.try_exists()?.then(|| Self::connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY));
        Ok(opened.transpose()?.filter(|(_, version)| *version != 0).map(|(store, _)| store))
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<(Self, i32)> {
        // SQLite would take a relative path that starts with `file:` for a URI.
        let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            version @ (0 | VERSION) => Ok((Self { connection, is_new: false }, version)),
            version => Err(StoreError::Version(version)),
        }
    }

    /// Keeps the file for recovery, under another name.
    pub(super) fn set_aside(directory: &Path) -> io::Result<()> {
        fs::rename(directory.join(FILE_NAME), directory.join(DAMAGED_FILE_NAME))
    }

    /// Runs `operation` in one transaction.
    pub(super) fn write(&self, operation: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.connection, rusqlite::TransactionBehavior::Immediate)?;
        operation(self)?;
        Ok(transaction.commit()?)
    }

    pub(super) fn read_sites(&self, tunnel: &str) -> Result<HashMap<String, StoredSite>> {
        let mut query = self.connection.prepare(
            "SELECT name, version, last_seen, certificate, renewed_at FROM sites WHERE tunnel = ?",
        )?;
        let rows = query.query_map([tunnel], |row| {
            let (name, version, last_seen, certificate, renewed_at) = row.try_into()?;
            Ok((name, StoredSite { version, last_seen, certificate, renewed_at }))
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    pub(super) fn write_site(&self, tunnel: &str, name: &str, site: &StoredSite) -> Result<()> {
        let row = params![tunnel, name, site.version, site.last_seen, site.certificate, site.renewed_at];
        self.execute("REPLACE INTO sites VALUES (?, ?, ?, ?, ?, ?)", row)
    }

    /// By site. With `site`, only that one's.
    pub(super) fn read_usage(
        &self,
        tunnel: &str,
        site: Option<&str>,
        days: Range<Date>,
    ) -> Result<HashMap<String, DailyTraffic>> {
        let mut query = self.connection.prepare(
            "SELECT site, day, wire_bytes, baseline_bytes FROM usage
             WHERE tunnel = ?1 AND day >= ?2 AND day < ?3 AND site = coalesce(?4, site)",
        )?;
        let mut rows = query.query(params![tunnel, days.start.to_string(), days.end.to_string(), site])?;
        let mut usage = HashMap::<_, DailyTraffic>::new();
        while let Some(row) = rows.next()? {
            let (site, day, wire_bytes, baseline_bytes): (String, String, i64, i64) = row.try_into()?;
            let traffic = Traffic { wire_bytes: wire_bytes.max(0) as u64, baseline_bytes };
            usage.entry(site).or_default().extend(day.parse::<Date>().map(|day| (day, traffic)));
        }
        Ok(usage)
    }

    /// It adds, since two processes share the database while one takes over from the other.
    pub(super) fn add_usage(&self, tunnel: &str, site: &str, days: &DailyTraffic) -> Result<()> {
        days.iter().try_for_each(|(day, traffic)| {
            self.execute(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET wire_bytes = wire_bytes + ?4, baseline_bytes = baseline_bytes + ?5",
                params![tunnel, day.to_string(), site, traffic.wire_bytes as i64, traffic.baseline_bytes],
            )
        })
    }

    pub(super) fn read_settings(&self, tunnel: &str) -> Result<Option<StoredSettings>> {
        let sql = "SELECT settings, port_numbers FROM hub_settings WHERE tunnel = ?";
        let row: Option<(String, String)> =
            self.connection.query_one(sql, [tunnel], |row| row.try_into()).optional()?;
        Ok(row.map(|(text, numbers)| StoredSettings {
            text,
            port_numbers: serde_json::from_str(&numbers).unwrap_or_default(),
        }))
    }

    pub(super) fn write_settings(&self, tunnel: &str, settings: &StoredSettings) -> Result<()> {
        let port_numbers = serde_json::json!(settings.port_numbers).to_string();
        self.execute(
            "REPLACE INTO hub_settings VALUES (?, ?, ?)",
            params![tunnel, settings.text, port_numbers],
        )
    }

    pub(super) fn read_package(&self, tunnel: &str, is_complete: bool) -> Result<Option<Package>> {
        let sql = "SELECT id, data FROM dictionaries WHERE tunnel = ? AND is_complete = ?";
        let row =
            self.connection.query_one(sql, params![tunnel, is_complete], |row| row.try_into()).optional()?;
        Ok(row.map(|(id, bytes)| Package { id, bytes }))
    }

    pub(super) fn write_package(
        &self,
        tunnel: &str,
        is_complete: bool,
        package: Option<&Package>,
    ) -> Result<()> {
        match package {
            None => self.execute(
                "DELETE FROM dictionaries WHERE tunnel = ? AND is_complete = ?",
                params![tunnel, is_complete],
            ),
            Some(Package { id, bytes }) => self.execute(
                "INSERT INTO dictionaries VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET id = ?3, data = ?4 WHERE (id, data) != (?3, ?4)",
                params![tunnel, is_complete, id, bytes],
            ),
        }
    }

    fn execute(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<()> {
        self.connection.execute(sql, parameters)?;
        Ok(())
    }
}
