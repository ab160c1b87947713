//! Keeps the tasks within their limits. Only those that have ended are evicted, the oldest first.

use std::time::{Duration, SystemTime};

use rusqlite::Connection;

use super::{Database, micros, read, write};
use crate::tasks::error::Result;

pub const LIMITS: Limits = Limits { tasks: 100_000, bytes: 1 << 30, result_bytes: 256 << 20 };
/// Counted for each task: its row, and the answer that the server stores if it fails the task.
pub const OVERHEAD: i64 = 1024;
pub(super) const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// Tasks removed in one transaction. It is bounded so that no request waits long.
const EXPIRED_AT_ONCE: i64 = 1000;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub tasks: i64,
    /// Of requests and results together.
    pub bytes: i64,
    /// What the requests of unfinished tasks must leave free, so that a result of this size always fits.
    pub result_bytes: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoRoom {
    /// Until some tasks have finished.
    ForNow,
    Ever,
}

impl Limits {
    pub fn request_bytes(self) -> i64 {
        self.bytes - self.result_bytes
    }

    /// On a refusal, the caller rolls the transaction back.
    pub(super) fn make_room_for_task(
        self,
        connection: &Connection,
        bytes: i64,
    ) -> Result<Result<(), NoRoom>> {
        if bytes > self.request_bytes() {
            return Ok(Err(NoRoom::Ever));
        }
        let fits = unfinished_bytes(connection)? + bytes <= self.request_bytes()
            && self.evict(connection, 1, bytes)?;
        Ok(if fits { Ok(()) } else { Err(NoRoom::ForNow) })
    }

    /// Evicts nothing for a result that would still not fit.
    pub(super) fn make_room_for_result(self, connection: &Connection, bytes: i64) -> Result<bool> {
        Ok(unfinished_bytes(connection)? + bytes <= self.bytes && self.evict(connection, 0, bytes)?)
    }

    fn evict(self, connection: &Connection, tasks: i64, bytes: i64) -> Result<bool> {
        let mut fits = connection.prepare("SELECT tasks <= ?1 AND bytes <= ?2 FROM totals")?;
        while !fits.query_row([self.tasks - tasks, self.bytes - bytes], |row| row.get::<_, bool>(0))? {
            let oldest = "DELETE FROM tasks WHERE number =
                (SELECT number FROM tasks WHERE ended IS NOT NULL ORDER BY ended LIMIT 1)";
            if connection.execute(oldest, [])? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn unfinished_bytes(connection: &Connection) -> Result<i64> {
    Ok(connection.query_row("SELECT unfinished_bytes FROM totals", [], |row| row.get(0))?)
}

impl Database {
    /// Removes the tasks that ended over a day ago, and shrinks the file.
    pub fn expire(&mut self, now: SystemTime) -> Result<()> {
        let before = micros(now) - KEPT_FOR.as_micros() as i64;
        if !read(&mut self.connection)?.prepare("SELECT 1 FROM tasks WHERE ended < ?1")?.exists([before])? {
            return Ok(());
        }
        let transaction = write(&mut self.connection)?;
        transaction.execute(
            "DELETE FROM tasks WHERE number IN (SELECT number FROM tasks WHERE ended < ?1 LIMIT ?2)",
            [before, EXPIRED_AT_ONCE],
        )?;
        // Each step frees one page.
        transaction
            .prepare("PRAGMA incremental_vacuum")?
            .query_map([], |_| Ok(()))?
            .try_for_each(|step| step)?;
        Ok(transaction.commit()?)
    }

    /// Drops the credentials of the tasks that other replicas have removed.
    pub fn forget_credentials(&mut self) -> Result<()> {
        let transaction = read(&mut self.connection)?;
        transaction.execute("DELETE FROM credentials WHERE id NOT IN (SELECT id FROM tasks)", [])?;
        Ok(transaction.commit()?)
    }
}
