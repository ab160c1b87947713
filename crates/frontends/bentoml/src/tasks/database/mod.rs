//! The SQLite file that holds one service's tasks. Every call blocks, and is told the time.
//!
//! It has a rollback journal and no write-ahead log, which would need every replica on one machine.
//! Each change of state names the state that it expects, so of two replicas only one makes it.

mod bodies;
mod limits;
mod queue;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, params};

use self::bodies::{Kind, Responses};
pub use self::limits::{LIMITS, Limits, NoRoom};
pub use self::queue::Claimed;
use super::error::{Result, StorageError};
use super::folder::{make_private_file, make_private_folder};
use super::record::Record;
use super::replica::Replica;

pub const FORMAT: i64 = 1;
const APPLICATION_ID: i64 = 0x494d_5854;
const FILE: &str = "tasks.sqlite";
/// How long another replica may keep the file locked.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

const SETTINGS: &str = "
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA synchronous = FULL;
    PRAGMA foreign_keys = ON;
    PRAGMA temp_store = MEMORY;";
/// The table of credentials is in memory, and this process's alone.
const CREDENTIALS: &str = "
    CREATE TEMP TABLE credentials (id TEXT, kind TEXT, headers TEXT NOT NULL, PRIMARY KEY (id, kind));
    CREATE TEMP TRIGGER forgotten AFTER DELETE ON main.tasks BEGIN
        DELETE FROM credentials WHERE id = old.id;
    END;";

pub struct Database {
    connection: Connection,
    replica: Replica,
    limits: Limits,
    responses: Responses,
}

/// A task as a client names it. To any other owner it does not exist.
#[derive(Debug, Clone)]
pub struct Owned {
    pub id: String,
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Queued or running.
    InProgress,
    Completed,
    Failed,
    Canceled,
}

#[derive(Debug)]
pub struct Status {
    pub state: State,
    pub created: SystemTime,
    pub ended: Option<SystemTime>,
    number: i64,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
        }
    }
}

impl Database {
    pub fn exists(folder: &Path) -> Result<bool> {
        match folder.join(FILE).try_exists() {
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(false),
            found => Ok(found?),
        }
    }

    pub fn open(folder: &Path, limits: Limits, now: SystemTime) -> Result<Self> {
        make_private_folder(folder)?;
        make_private_file(&folder.join(FILE))?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(folder.join(FILE), flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // A file that is not ours to change is refused before anything is set.
        if is_empty(&*connection.transaction()?)? {
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        connection.execute_batch(SETTINGS)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if is_empty(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
        }
        transaction.execute_batch(CREDENTIALS)?;
        let replica = Replica::register(folder.join("replicas"))?;
        transaction.commit()?;
        let mut database = Self { connection, replica, limits, responses: Responses::default() };
        // On a full disk results can still be read, and the runner tries these again.
        database.recover(now).and_then(|()| database.expire(now)).ok();
        Ok(database)
    }

    /// Whether the folder has been deleted, so that what is written here would be lost.
    pub fn was_removed(&self) -> bool {
        self.replica.was_removed()
    }

    pub fn status(&mut self, task: &Owned) -> Result<Option<Status>> {
        find(&*read(&mut self.connection)?, task)
    }

    /// With the response, if the task has one.
    pub fn result(&mut self, task: &Owned) -> Result<Option<(State, Option<Record>)>> {
        let transaction = read(&mut self.connection)?;
        let Some(Status { state, number, .. }) = find(&transaction, task)? else { return Ok(None) };
        let has_one = matches!(state, State::Completed | State::Failed);
        let response = has_one.then(|| self.responses.load(&transaction, number, &task.id)).transpose()?;
        Ok(Some((state, response)))
    }

    pub fn submit(
        &mut self,
        task: &Owned,
        route: &str,
        request: &Record,
        now: SystemTime,
    ) -> Result<Result<(), NoRoom>> {
        let transaction = write(&mut self.connection)?;
        let bytes = limits::OVERHEAD + request.size();
        if let Err(no_room) = self.limits.make_room_for_task(&transaction, bytes)? {
            return Ok(Err(no_room));
        }
        transaction.execute(
            "INSERT INTO tasks (id, owner, route, state, replica, created, bytes, request)
             VALUES (?1, ?2, ?3, 'queued', ?4, ?5, ?6, ?7)",
            params![task.id, task.owner, route, self.replica.id, micros(now), bytes, request.head],
        )?;
        bodies::store(&transaction, transaction.last_insert_rowid(), &task.id, Kind::Request, request)?;
        Ok(Ok(transaction.commit()?))
    }

    /// The route and request that a task was submitted with.
    pub fn request(&mut self, task: &Owned) -> Result<Option<(String, Record)>> {
        let transaction = read(&mut self.connection)?;
        let Some(Status { number, .. }) = find(&transaction, task)? else { return Ok(None) };
        let route =
            transaction.query_row("SELECT route FROM tasks WHERE number = ?1", [number], |row| row.get(0))?;
        Ok(Some((route, bodies::load_request(&transaction, number, &task.id)?)))
    }

    /// Gives the state that the task is left in, which is another if it had finished.
    pub fn cancel(&mut self, task: &Owned, now: SystemTime) -> Result<Option<State>> {
        let transaction = write(&mut self.connection)?;
        transaction.execute(
            "UPDATE tasks SET state = 'canceled', ended = ?3 WHERE id = ?1 AND owner IS ?2 AND ended IS NULL",
            params![task.id, task.owner, micros(now)],
        )?;
        let state = find(&transaction, task)?.map(|status| status.state);
        transaction.commit()?;
        Ok(state)
    }
}

fn find(connection: &Connection, task: &Owned) -> Result<Option<Status>> {
    let time = |micros: i64| SystemTime::UNIX_EPOCH + Duration::from_micros(micros.unsigned_abs());
    let query = "SELECT number, state, created, ended FROM tasks WHERE id = ?1 AND owner IS ?2";
    let found = connection.query_row(query, params![task.id, task.owner], |row| {
        let name: String = row.get(1)?;
        let ended =
            [State::Completed, State::Failed, State::Canceled].into_iter().find(|it| it.name() == name);
        Ok(Status {
            number: row.get(0)?,
            state: ended.unwrap_or(State::InProgress),
            created: time(row.get(2)?),
            ended: row.get::<_, Option<i64>>(3)?.map(time),
        })
    });
    Ok(found.optional()?)
}

fn micros(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

fn read(connection: &mut Connection) -> Result<Transaction<'_>> {
    begin(connection, TransactionBehavior::Deferred)
}

fn write(connection: &mut Connection) -> Result<Transaction<'_>> {
    begin(connection, TransactionBehavior::Immediate)
}

/// The format is checked each time, since a replica of a later release may have changed it.
fn begin(connection: &mut Connection, behavior: TransactionBehavior) -> Result<Transaction<'_>> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    if is_empty(&transaction)? { Err(StorageError::Foreign) } else { Ok(transaction) }
}

/// Fails for a database that is neither empty nor of our format.
fn is_empty(connection: &Connection) -> Result<bool> {
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i64>(0));
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, FORMAT) => Ok(false),
        (APPLICATION_ID, format) if format > FORMAT => Err(StorageError::Newer(format)),
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(true),
        _ => Err(StorageError::Foreign),
    }
}
