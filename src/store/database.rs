//! The state file: SQLite, in WAL mode.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, params};
use rusqlite_migration::{M, Migrations};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::batch::{Batch, Stored};
use super::reasons::{from_stored, to_stored};
use crate::policy::{Counter, Exit, Record};
use crate::spec::Name;
use crate::sys;

/// A migration only adds, and updates `format`: `oldest_schema` rises only when an older release would misread the file.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("schema-1.sql")), M::up(include_str!("schema-2.sql"))];
const SCHEMA: i64 = MIGRATIONS.len() as i64;
/// A commit waits this long for someone else's lock, such as a `sqlite3` shell's.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is corrupt ({0})")]
    Corrupt(String),
    #[error("it was written by a newer release (schema {schema}, and this release reads up to {SCHEMA})")]
    TooNew { schema: i64, oldest_release: Option<String> },
    #[error("{0}")]
    Unavailable(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                Error::Corrupt(error.to_string())
            }
            Some(_) => Error::Unavailable(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Error::Corrupt(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::Unavailable(sys::describe(&error))
    }
}

#[derive(Deserialize)]
struct Format {
    schema: i64,
    oldest_schema: i64,
    oldest_release: String,
}

/// How much of the file is checked when it is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum Verify {
    PagesRead,
    AllPages,
}

/// What is done when somebody else has locked the file.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenBusy {
    Wait,
    Fail,
}

/// Reads the state and the number of its commits, and never changes the file.
pub fn load(path: &Path, verify: Verify) -> Result<(Stored, u64), Error> {
    read_only(path, |db| Ok((read_all(db, verify)?, meta(db, "commits")?.unwrap_or(0))))
}

pub fn read_only<T>(path: &Path, read: impl Fn(&Connection) -> Result<T, Error>) -> Result<T, Error> {
    // SQLite would take an empty file for a new database, and delete its WAL.
    if path.metadata()?.len() == 0 {
        return Err(Error::Corrupt("it is empty".to_owned()));
    }
    let read = |file: &str, setup| {
        let db = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        db.execute_batch(setup)?;
        read(&db)
    };
    let uri = format!("file:{}", path.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23"));
    read(&uri, "PRAGMA cache_size = -128; BEGIN").or_else(|error| match error {
        // WAL mode wants to write an index beside the file even to read. On a full disk, that is kept in memory.
        Error::Unavailable(_) => {
            read(&format!("{uri}?vfs=unix-none"), "PRAGMA locking_mode = EXCLUSIVE").map_err(|_| error)
        }
        Error::Corrupt(_) | Error::TooNew { .. } => Err(error),
    })
}

fn read_all(db: &Connection, verify: Verify) -> Result<Stored, Error> {
    let schema: i64 = db.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if schema <= 0 {
        let has_tables: bool = db.query_row("SELECT count(*) > 0 FROM sqlite_schema", [], |row| row.get(0))?;
        let cause = if has_tables { "its tables are not dacapo's" } else { "it has no tables" };
        return Err(Error::Corrupt(cause.to_owned()));
    }
    if schema > SCHEMA {
        match meta::<Format>(db, "format").ok().flatten().filter(|format| format.schema == schema) {
            Some(format) if format.oldest_schema <= SCHEMA => {}
            format => return Err(Error::TooNew { schema, oldest_release: format.map(|format| format.oldest_release) }),
        }
    }
    if verify == Verify::AllPages {
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::Corrupt(verdict.replace('\n', " ")));
        }
    }

    let mut stored = Stored { clock: meta(db, "clock")?, keeper: meta(db, "tenure")?, ..Stored::default() };
    stored.saved.node = meta(db, "node")?.unwrap_or_default();
    stored.saved.pods = meta_below(db, "pod")?;
    stored.cluster = meta_below(db, "cluster")?;
    // These only say who gave a command, so one that a later release has written is no reason to refuse the state.
    stored.attributions = meta_below(db, "by").unwrap_or_default();
    stored.last_event = meta(db, "last_event")?.unwrap_or(0);
    for row in db.prepare("SELECT name, record FROM process")?.query_map([], |row| <(String, String)>::try_from(row))? {
        let (name, record) = row?;
        stored.saved.processes.insert(name.into(), from_stored::<Record>(&record)?);
    }
    for row in db
        .prepare("SELECT process, name, value FROM counter")?
        .query_map([], |row| <(String, String, i64)>::try_from(row))?
    {
        let (process, key, value) = row?;
        // A counter that only a later release knows is left as it is.
        if let Some((record, counter)) = stored.saved.processes.get_mut(process.as_str()).zip(Counter::from_key(&key)) {
            record.counters.add(counter, value as u64);
        }
    }
    Ok(stored)
}

fn meta<T: DeserializeOwned>(db: &Connection, key: &str) -> Result<Option<T>, Error> {
    let json: Option<String> =
        db.query_row("SELECT value FROM meta WHERE key = ?", [key], |row| row.get(0)).optional()?;
    Ok(json.map(|json| from_stored(&json)).transpose()?)
}

/// Returns the values whose keys are `KIND/NAME`, by name.
fn meta_below<T: DeserializeOwned>(db: &Connection, kind: &str) -> Result<BTreeMap<Name, T>, Error> {
    let mut query = db.prepare("SELECT substr(key, length(?1) + 2), value FROM meta WHERE key GLOB ?1 || '/*'")?;
    let rows = query.query_map([kind], |row| <(String, String)>::try_from(row))?;
    rows.map(|row| row.map_err(Error::from).and_then(|(name, json)| Ok((name.into(), serde_json::from_str(&json)?))))
        .collect()
}

fn migrate(db: &mut Connection) -> Result<(), Error> {
    if db.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0))? >= SCHEMA {
        return Ok(());
    }
    Migrations::from_slice(MIGRATIONS).to_latest(db).map_err(|error| match error {
        rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
        other => Error::Unavailable(other.to_string()),
    })
}

pub struct Database(Connection);

impl Database {
    /// Gives an empty file its tables. The caller syncs it.
    pub fn create(path: &Path) -> Result<(), Error> {
        let mut db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        migrate(&mut db)
    }

    /// Opens and migrates a file that [`load`] has accepted.
    pub fn open(path: &Path, when_busy: WhenBusy) -> Result<Self, Error> {
        let mut db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.busy_timeout(if when_busy == WhenBusy::Wait { BUSY_TIMEOUT } else { Duration::ZERO })?;
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -128;
             PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 1048576; PRAGMA temp_store = MEMORY",
        )?;
        migrate(&mut db)?;
        Ok(Self(db))
    }

    /// Fills an empty file. The caller syncs it.
    pub fn copy_to(&self, path: &Path) -> Result<(), Error> {
        self.0.execute("VACUUM INTO CAST(? AS TEXT)", [path.as_os_str().as_encoded_bytes()])?;
        Ok(())
    }

    /// Returns how many commits the file has had.
    pub fn commit(&mut self, batch: &Batch) -> Result<u64, Error> {
        let tx = self.0.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| tx.prepare_cached(sql)?.execute(values);
        let put = |key: &str, json: Option<String>| match json {
            Some(json) => run(
                "INSERT INTO meta VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2",
                params![key, json],
            ),
            None => run("DELETE FROM meta WHERE key = ?", params![key]),
        };
        put("clock", Some(serde_json::to_string(&batch.clock)?))?;
        put("tenure", Some(serde_json::to_string(&batch.keeper)?))?;
        put("node", Some(to_stored(&batch.node)?))?;
        for (name, record) in &batch.pods {
            put(&format!("pod/{name}"), record.as_ref().map(serde_json::to_string).transpose()?)?;
        }
        for (key, value) in &batch.cluster {
            put(&format!("cluster/{key}"), value.as_ref().map(ToString::to_string))?;
        }
        for (name, attribution) in &batch.attributions {
            put(&format!("by/{name}"), attribution.as_ref().map(serde_json::to_string).transpose()?)?;
        }
        for name in &batch.forgotten {
            run("DELETE FROM process WHERE name = ?", params![name])?;
            run("DELETE FROM counter WHERE process = ?", params![name])?;
            run("DELETE FROM history WHERE process = ?", params![name])?;
        }
        for (name, record) in &batch.records {
            let json = to_stored(record)?;
            run(
                "INSERT INTO process VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2 WHERE record != ?2",
                params![name, json],
            )?;
            for (counter, value) in record.counters.iter() {
                let values = params![name, counter.key(), value as i64];
                run(
                    "INSERT INTO counter VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3 WHERE value != ?3",
                    values,
                )?;
            }
        }
        for (name, exits) in &batch.exits {
            for exit in exits {
                run(
                    "INSERT OR REPLACE INTO history VALUES (?, ?, ?)",
                    params![name, exit.run as i64, to_stored(exit)?],
                )?;
            }
            let newest = exits.back().map_or(0, |exit| exit.run as i64);
            run(
                "DELETE FROM history WHERE process = ? AND run <= ?",
                params![name, newest - i64::from(batch.history)],
            )?;
        }
        batch.events.write(&tx)?;
        put("last_event", Some(batch.last_event.to_string()))?;
        let commits = meta::<u64>(&tx, "commits")?.unwrap_or(0) + 1;
        put("commits", Some(commits.to_string()))?;
        tx.commit()?;
        self.0.busy_timeout(BUSY_TIMEOUT)?;
        Ok(commits)
    }

    pub fn connection(&self) -> &Connection {
        &self.0
    }

    /// The runs come oldest first.
    pub fn history(&self, name: &str) -> Result<Vec<Exit>, Error> {
        let mut query = self.0.prepare_cached("SELECT exit FROM history WHERE process = ? ORDER BY run")?;
        let rows = query.query_map([name], |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(from_stored(&json?)?)).collect()
    }
}
