//! Writes and reads the bodies and credentials of records.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};

use crate::tasks::error::Result;
use crate::tasks::record::Record;

const PART_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Kind {
    Request,
    Response,
}

impl Kind {
    /// Also the name of the column that has its head.
    fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Response => "response",
        }
    }
}

/// All but the head, which is in the task's own row.
pub fn store(connection: &Connection, number: i64, id: &str, kind: Kind, record: &Record) -> Result<()> {
    let mut insert = connection.prepare("INSERT INTO bodies VALUES (?1, ?2, ?3, ?4)")?;
    for (part, data) in (0_i64..).zip(record.body.chunks(PART_BYTES)) {
        insert.execute(params![number, kind.name(), part, data])?;
    }
    if let Some(headers) = &record.credentials {
        connection
            .execute("INSERT INTO credentials VALUES (?1, ?2, ?3)", params![id, kind.name(), headers])?;
    }
    Ok(())
}

pub fn load_request(connection: &Connection, number: i64, id: &str) -> Result<Record> {
    load(connection, number, id, Kind::Request, body(connection, number, Kind::Request)?.into())
}

/// The bodies of the responses that are being sent, by task. However many clients fetch a
/// result at once, it is in memory once.
#[derive(Default)]
pub struct Responses(HashMap<String, Weak<Vec<u8>>>);

struct Shared(Arc<Vec<u8>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Responses {
    pub fn load(&mut self, connection: &Connection, number: i64, id: &str) -> Result<Record> {
        self.0.retain(|_, body| body.strong_count() > 0);
        let shared = match self.0.get(id).and_then(Weak::upgrade) {
            Some(shared) => shared,
            None => Arc::new(body(connection, number, Kind::Response)?),
        };
        self.0.insert(id.to_owned(), Arc::downgrade(&shared));
        load(connection, number, id, Kind::Response, Bytes::from_owner(Shared(shared)))
    }
}

fn load(connection: &Connection, number: i64, id: &str, kind: Kind, body: Bytes) -> Result<Record> {
    let query = format!("SELECT {} FROM tasks WHERE number = ?1", kind.name());
    let head = connection.query_row(&query, [number], |row| row.get(0))?;
    let query = "SELECT headers FROM credentials WHERE id = ?1 AND kind = ?2";
    let credentials = connection.query_row(query, [id, kind.name()], |row| row.get(0)).optional()?;
    Ok(Record { head, credentials, body })
}

fn body(connection: &Connection, number: i64, kind: Kind) -> Result<Vec<u8>> {
    let mut select =
        connection.prepare("SELECT data FROM bodies WHERE task = ?1 AND kind = ?2 ORDER BY part")?;
    let (mut rows, mut body) = (select.query(params![number, kind.name()])?, Vec::new());
    while let Some(row) = rows.next()? {
        body.append(&mut row.get::<_, Vec<u8>>(0)?);
    }
    Ok(body)
}
