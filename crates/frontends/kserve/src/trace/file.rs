//! Writes traces on a thread of its own. A file is whole JSON after each one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::record::Record;

/// Traces beyond this many waiting for the disk are dropped, so that requests never wait for it.
const BACKLOG: usize = 1024;

enum Command {
    Write(Box<Record>),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub(super) struct Writer(SyncSender<Command>);

impl Writer {
    pub fn start(path: String, epoch: Instant) -> Self {
        let (commands, inbox) = mpsc::sync_channel(BACKLOG);
        if let Err(cause) =
            std::thread::Builder::new().name("trace".into()).spawn(move || serve(&path, epoch, inbox))
        {
            tracing::error!("traces will not be written: {cause}");
        }
        Self(commands)
    }

    pub fn send(&self, record: Record) {
        let _ = self.0.try_send(Command::Write(Box::new(record)));
    }

    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(1);
        if self.0.send(Command::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(5));
        }
    }
}

fn serve(path: &str, epoch: Instant, inbox: Receiver<Command>) {
    let mut whole = List::at(path.to_owned());
    let (mut number, mut numbered) = (0, List::at(format!("{path}.0")));
    for command in inbox {
        match command {
            Command::Flush(done) => drop(done),
            Command::Write(record) if record.settings.log_frequency == 0 => {
                whole.append(&record.to_json(epoch))
            }
            Command::Write(record) => {
                numbered.append(&record.to_json(epoch));
                if numbered.traces >= record.settings.log_frequency || record.settings.count == Some(0) {
                    number += 1;
                    numbered = List::at(format!("{path}.{number}"));
                }
            }
        }
    }
}

/// A file that holds one JSON list.
struct List {
    path: String,
    file: Option<File>,
    /// Where the closing bracket is.
    end: u64,
    traces: u64,
    failing: bool,
}

impl List {
    fn at(path: String) -> Self {
        Self { path, file: None, end: 0, traces: 0, failing: false }
    }

    fn append(&mut self, items: &[Value]) {
        let result = self.try_append(items);
        if let (Err(cause), false) = (&result, self.failing) {
            tracing::error!("cannot write the trace file {}: {cause}", self.path);
        }
        self.failing = result.is_err();
    }

    fn try_append(&mut self, items: &[Value]) -> io::Result<()> {
        let mut text = serde_json::to_vec(items)?;
        if self.traces > 0 {
            text[0] = b',';
        }
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(File::create(&self.path)?),
        };
        file.write_all_at(&text, self.end)?;
        self.end += text.len() as u64 - 1;
        self.traces += 1;
        Ok(())
    }
}
