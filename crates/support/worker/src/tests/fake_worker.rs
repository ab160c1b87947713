//! A worker for the tests of supervision: this test binary, run again with one test selected.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::{Command, exit};

use infermux_model::Result;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::Program;
use crate::frame::{Frame, Header, Outbox, flag, kind};
use crate::socket::Socket;

/// Holds how each worker's load goes, in the order in which they start. Later loads succeed.
pub struct FakeProgram(pub Mutex<std::vec::IntoIter<&'static str>>);

impl Program for FakeProgram {
    fn name(&self) -> &str {
        "the fake worker"
    }

    fn command(&self) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--nocapture", "--exact", "tests::fake_worker::main"]);
        Ok(command)
    }

    fn load_message(&self, _instance: usize, _first: bool, arguments: Map<String, Value>) -> Value {
        json!({ "load": self.0.lock().next().unwrap_or_default(), "arguments": arguments })
    }
}

fn report(load: Value) -> (u8, Value) {
    match load["load"].as_str().unwrap() {
        "fail" => (kind::FAILED, json!({ "message": "no weights", "hint": "add them" })),
        "restart" => (kind::RESTART, json!({ "reason": "it must", "arguments": { "engine": "restarted" } })),
        "exit" => {
            eprintln!("\nits last line");
            exit(3)
        }
        name => {
            let signature = json!({
                "name": name, "inputs": [], "outputs": [], "max_batch_size": 0, "concurrency": 1, "streams": false,
            });
            let description = json!({
                "signatures": [signature], "engine": load["arguments"]["engine"].as_str().unwrap_or("fake"),
                "instances": 1, "service": null, "gpu_obstacle": "", "from_config": false, "runs_ahead": false,
                "takes_device_tensors": false, "gives_device_tensors": false, "uploads_inputs": false,
                "checks_readiness": false, "has_metrics": false,
            });
            (kind::LOADED, description)
        }
    }
}

/// Does what the job's head says. The answer's body is the process id.
fn run(job: &Frame, outbox: &mut Outbox, journal: &File, socket: &mut File) {
    journal.write_all_at(&job.header.id.to_le_bytes(), 0).unwrap();
    let id = std::process::id().to_string();
    outbox.begin(
        Header::new(kind::RESULT, job.header.id).with(flag::MESSAGE | flag::LAST),
        &[],
        &[],
        id.len(),
    );
    outbox.append(&id.into());
    match &job.head[..] {
        b"crash" => exit(3),
        b"crash with the answer buffered" => {
            let mut answer = [std::io::IoSlice::new(&[])];
            outbox.slices(&mut answer);
            journal.write_all_at(&[&answer[0].len().to_le_bytes()[..], &answer[0]].concat(), 8).unwrap();
            exit(3)
        }
        b"hang" => loop {
            std::thread::park();
        },
        b"print to the socket" => socket.write_all(b"some text that is longer than a header").unwrap(),
        _ => {}
    }
}

#[tokio::test]
#[ignore = "not a test, but the process that the tests of supervision start"]
async fn main() {
    let mut descriptors = std::env::args().rev().map_while(|argument| argument.parse().ok());
    // SAFETY: the server passed these open descriptors, and nothing else in this process owns them.
    let mut inherit = || descriptors.next().map(|number| unsafe { OwnedFd::from_raw_fd(number) });
    // Without them, someone has run the ignored tests.
    let (Some(journal), Some(control), Some(jobs)) = (inherit(), inherit(), inherit()) else { return };
    let (journal, mut raw_jobs) = (File::from(journal), File::from(jobs.try_clone().unwrap()));
    let [mut control, mut jobs] = [control, jobs].map(|socket| Socket::new(socket.into()).unwrap());
    loop {
        tokio::select! {
            Ok(Some(frame)) = control.next() => if frame.header.kind == kind::LOAD {
                let (kind, message) = report(serde_json::from_slice(&frame.meta).unwrap());
                control.outbox.json(Header::new(kind, 0), &message);
            },
            job = jobs.next() => match job.unwrap() {
                Some(job) => run(&job, &mut jobs.outbox, &journal, &mut raw_jobs),
                None => return,
            },
        }
    }
}
