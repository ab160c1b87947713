//! Takes tasks from queued to running to ended, and recovers those whose replica has died.

use std::collections::HashSet;
use std::time::SystemTime;

use http::StatusCode;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::bodies::{self, Kind};
use super::{Database, State, micros, read, write};
use crate::errors;
use crate::tasks::error::Result;
use crate::tasks::record::Record;

const CUT_OFF: &str = "the task was cut off when its server stopped; retry it if it is safe to run again";
const NO_API: &str = "the service no longer has the API that the task was submitted to";
const NO_ROOM: &str = "the task ran, but its result is too large to be kept within the limit on all tasks";
const NOT_WRITTEN: &str = "the task ran, but its result could not be written; the server's log says why";

pub struct Claimed {
    pub id: String,
    pub route: String,
    pub owner: Option<String>,
    pub request: Record,
}

impl Database {
    /// The ids and routes of the tasks that this replica may run, oldest first. Of each route's,
    /// at least the first `count` are given.
    pub fn queued<'a>(&mut self, routes: &[&'a str], count: usize) -> Result<Vec<(String, &'a str)>> {
        let transaction = read(&mut self.connection)?;
        let mut select = transaction.prepare(
            "SELECT number, id FROM tasks WHERE state = 'queued' AND replica IS ?1 AND route = ?2
             ORDER BY number LIMIT ?3",
        )?;
        let mut found: Vec<(i64, String, &str)> = Vec::new();
        for &route in routes {
            for replica in [Some(&self.replica.id), None] {
                let parameters = params![replica, route, count as i64];
                for row in select.query_map(parameters, |row| Ok((row.get(0)?, row.get(1)?, route)))? {
                    found.push(row?);
                }
            }
        }
        found.sort_unstable();
        Ok(found.into_iter().map(|(_, id, route)| (id, route)).collect())
    }

    /// Marks as running those that are still queued. They will never be given out again.
    pub fn claim(&mut self, ids: Vec<String>) -> Result<Vec<Claimed>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (transaction, mut claimed) = (write(&mut self.connection)?, Vec::new());
        for id in ids {
            let found = transaction.query_row(
                "UPDATE tasks SET state = 'running', replica = ?2
                 WHERE id = ?1 AND state = 'queued' AND coalesce(replica, ?2) = ?2
                 RETURNING number, route, owner",
                [&id, &self.replica.id],
                |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)),
            );
            if let Some((number, route, owner)) = found.optional()? {
                claimed.push(Claimed {
                    request: bodies::load_request(&transaction, number, &id)?,
                    id,
                    route,
                    owner,
                });
            }
        }
        transaction.commit()?;
        Ok(claimed)
    }

    /// Does nothing if the task has been cancelled.
    pub fn finish(&mut self, id: &str, state: State, response: &Record, now: SystemTime) -> Result<()> {
        let transaction = write(&mut self.connection)?;
        let Some(number) = running(&transaction, id)? else { return Ok(()) };
        if self.limits.make_room_for_result(&transaction, response.size())? {
            end(&transaction, (number, id), state, response, response.size(), now)?;
        } else {
            fail(&transaction, (number, id), StatusCode::PAYLOAD_TOO_LARGE, NO_ROOM, now)?;
        }
        Ok(transaction.commit()?)
    }

    /// For a result that the disk would not take.
    pub fn finish_unwritten(&mut self, id: &str, now: SystemTime) -> Result<()> {
        self.fail_running(id, StatusCode::INSUFFICIENT_STORAGE, NOT_WRITTEN, now)
    }

    /// Compares the tasks that this process is running with those recorded as running here. Gives
    /// those that it should stop, as after a cancellation, and fails those that it has lost.
    pub fn reconcile(&mut self, mut runs: HashSet<String>, now: SystemTime) -> Result<HashSet<String>> {
        let query = "SELECT id FROM tasks WHERE state = 'running' AND replica = ?1";
        let recorded = texts(&*read(&mut self.connection)?, query, [&self.replica.id])?;
        for id in recorded {
            if !runs.remove(&id) {
                self.fail_running(&id, StatusCode::INTERNAL_SERVER_ERROR, CUT_OFF, now)?;
            }
        }
        Ok(runs)
    }

    /// Fails the tasks that dead replicas were running, and frees those that they had queued.
    pub fn recover(&mut self, now: SystemTime) -> Result<()> {
        let query =
            "SELECT DISTINCT replica FROM tasks WHERE state IN ('queued', 'running') AND replica NOT NULL";
        let replicas = texts(&*read(&mut self.connection)?, query, [])?;
        for dead in replicas.iter().filter(|id| self.replica.is_dead(id)) {
            let transaction = write(&mut self.connection)?;
            let query = "SELECT number, id FROM tasks WHERE state = 'running' AND replica = ?1";
            let failed =
                fail_all(&transaction, query, [dead], StatusCode::INTERNAL_SERVER_ERROR, CUT_OFF, now)?;
            let queued = transaction
                .execute("UPDATE tasks SET replica = NULL WHERE state = 'queued' AND replica = ?1", [dead])?;
            transaction.commit()?;
            if failed + queued > 0 {
                tracing::warn!(
                    failed,
                    queued,
                    "a server stopped with tasks: the running have failed, the queued will run"
                );
            }
        }
        Ok(())
    }

    /// Fails the tasks that wait for this replica, if their route is none of `routes`.
    pub fn fail_unknown(&mut self, routes: &[&str], now: SystemTime) -> Result<()> {
        for replica in [Some(&self.replica.id), None] {
            let query = "SELECT DISTINCT route FROM tasks WHERE state = 'queued' AND replica IS ?1";
            let waiting = texts(&*read(&mut self.connection)?, query, [replica])?;
            for route in waiting.iter().filter(|route| !routes.contains(&route.as_str())) {
                let transaction = write(&mut self.connection)?;
                let query =
                    "SELECT number, id FROM tasks WHERE state = 'queued' AND replica IS ?1 AND route = ?2";
                fail_all(&transaction, query, params![replica, route], StatusCode::GONE, NO_API, now)?;
                transaction.commit()?;
            }
        }
        Ok(())
    }

    fn fail_running(&mut self, id: &str, status: StatusCode, why: &str, now: SystemTime) -> Result<()> {
        let transaction = write(&mut self.connection)?;
        if let Some(number) = running(&transaction, id)? {
            fail(&transaction, (number, id), status, why, now)?;
        }
        Ok(transaction.commit()?)
    }
}

fn texts(connection: &Connection, query: &str, parameters: impl Params) -> Result<Vec<String>> {
    Ok(connection.prepare(query)?.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn running(connection: &Connection, id: &str) -> Result<Option<i64>> {
    let query = "SELECT number FROM tasks WHERE id = ?1 AND state = 'running'";
    Ok(connection.query_row(query, [id], |row| row.get(0)).optional()?)
}

/// `query` selects the tasks' numbers and ids. Gives how many there were.
fn fail_all(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
    status: StatusCode,
    why: &str,
    now: SystemTime,
) -> Result<usize> {
    let mut select = connection.prepare(query)?;
    let rows = select.query_map(parameters, |row| Ok((row.get(0)?, row.get(1)?)))?;
    let tasks: Vec<(i64, String)> = rows.collect::<Result<_, _>>()?;
    tasks.iter().try_for_each(|(number, id)| fail(connection, (*number, id), status, why, now))?;
    Ok(tasks.len())
}

/// It needs no room, since each task's overhead covers it.
fn fail(
    connection: &Connection,
    task: (i64, &str),
    status: StatusCode,
    why: &str,
    now: SystemTime,
) -> Result<()> {
    end(connection, task, State::Failed, &Record::of_response(errors::error(status, why)), 0, now)
}

fn end(
    connection: &Connection,
    (number, id): (i64, &str),
    state: State,
    response: &Record,
    bytes: i64,
    now: SystemTime,
) -> Result<()> {
    connection.execute(
        "UPDATE tasks SET state = ?2, ended = ?3, response = ?4, bytes = bytes + ?5 WHERE number = ?1",
        params![number, state.name(), micros(now), response.head, bytes],
    )?;
    bodies::store(connection, number, id, Kind::Response, response)
}
