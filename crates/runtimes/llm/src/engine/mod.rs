//! Keeps one engine running for a version: starts it, replaces it if it dies or hangs, and stops it.

mod activity;
mod address;
mod hang;
mod place;
mod program;
mod vllm;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Result};
use infermux_worker::{Backoff, ProcessGroup, WorkerRecord};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub use self::address::{Address, Answer, MAX_ANSWER_BYTES, broke_off, fault, too_large};
use self::hang::Trial;
pub use self::program::Program;

pub const CHAT_PATH: &str = "/v1/chat/completions";
pub const COMPLETIONS_PATH: &str = "/v1/completions";

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// A killed engine may take this long to give back a GPU's memory.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// Failed checks of `/health` in a row, a second apart, after which an engine is replaced.
const STRIKES: u32 = 3;
/// As llama.cpp, vLLM and PyTorch word it.
const MEMORY_SHORTAGES: [&str; 5] = [
    "out of memory",
    "failed to allocate",
    "unable to allocate",
    "free memory on device",
    "no available memory",
];

/// Dropping it blocks until the engine has exited, so that its memory is free for the next.
pub struct Engine {
    supervisor: Arc<Supervisor>,
    /// Gives the outcome of the first start, and disconnects when the supervisor has ended.
    reports: Mutex<mpsc::Receiver<Result<()>>>,
}

struct Supervisor {
    program: Program,
    /// Set while the engine is ready.
    address: Mutex<Option<Arc<Address>>>,
    process_id: AtomicU32,
    stop: Notify,
}

impl Engine {
    /// Blocks until the engine has generated a token.
    pub fn start(program: Program) -> Result<Self> {
        let supervisor =
            Supervisor { program, address: Mutex::default(), process_id: 0.into(), stop: Notify::new() };
        let (supervisor, (report, reports)) = (Arc::new(supervisor), mpsc::channel());
        tokio::spawn(supervisor.clone().run(report));
        reports.recv().map_err(|_| Error::new(Code::Unavailable, "the server is stopping"))??;
        Ok(Self { supervisor, reports: Mutex::new(reports) })
    }

    pub fn program(&self) -> &Program {
        &self.supervisor.program
    }

    pub fn address(&self) -> Option<Arc<Address>> {
        self.supervisor.address.lock().clone()
    }

    pub fn process_id(&self) -> u32 {
        self.supervisor.process_id.load(Relaxed)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.supervisor.stop.notify_one();
        self.reports.get_mut().recv_timeout(STOP_TIMEOUT).ok();
    }
}

impl Supervisor {
    async fn run(self: Arc<Self>, report: mpsc::Sender<Result<()>>) {
        let (mut backoff, mut has_served) = (Backoff::default(), false);
        loop {
            let mut ready_at = None;
            let on_ready = || {
                ready_at = Some(Instant::now());
                if has_served {
                    tracing::info!(model = %self.program.model, "the engine has been replaced");
                } else {
                    report.send(Ok(())).ok();
                }
            };
            let Err(error) = self.run_process(on_ready).await else { return };
            let error = error.prefixed(format_args!("the engine `{}` ", self.program.name));
            has_served |= ready_at.is_some();
            if !has_served {
                report.send(Err(error)).ok();
                return;
            }
            let delay = backoff
                .after(WorkerRecord { served: ready_at.map(|at| at.elapsed()), answered: false })
                .delay;
            tracing::error!(model = %self.program.model, %error, "starting another in {delay:?}");
            if timeout(delay, self.stop.notified()).await.is_ok() {
                return;
            }
        }
    }

    /// One process, from its start until it has gone. `Ok` if it was told to stop.
    async fn run_process(&self, on_ready: impl FnOnce()) -> Result<()> {
        let (address, command) = self.program.command()?;
        let address = Arc::new(address);
        let mut process = ProcessGroup::start(command, self.program.model.clone()).await?;
        self.process_id.store(process.id().unwrap_or(0), Relaxed);
        let group = process.id().filter(|_| self.program.computes_itself());
        let serve = async {
            let limit = self.program.timeout;
            let late = |_| {
                let error = Error::new(Code::DeadlineExceeded, format!("was not ready within {limit:?}"));
                error.with_hint("raise `engine.timeout_secs`")
            };
            let trial = timeout(limit, self.wait_until_ready(&address)).await.map_err(late)??;
            *self.address.lock() = Some(address.clone());
            on_ready();
            Err::<(), _>(tokio::select! {
                error = self.watch_health(&address) => error,
                error = hang::watch(&address, &trial, limit, group) => error,
            })
        };
        let (end, has_exited) = tokio::select! {
            biased;
            () = self.stop.notified() => (Ok(()), false),
            error = process.exited() => (Err(error), true),
            failure = serve => (failure, false),
        };
        *self.address.lock() = None;
        process.stop(GRACE).await;
        let lines = process.last_lines().await;
        end.map_err(|error| explain(error, &lines, has_exited))
    }

    /// Gives the trial that it answered.
    async fn wait_until_ready(&self, address: &Arc<Address>) -> Result<Trial> {
        let mut pause = Duration::from_millis(10);
        while !address.health().await.is_ok_and(|status| status.is_success()) {
            sleep(pause).await;
            pause = (pause * 5 / 4).min(Duration::from_millis(500));
        }
        // A base model may have no chat template, and some engines only chat.
        let model = &self.program.served_name;
        let completion = json!({ "model": model, "prompt": "Hello", "max_tokens": 1 });
        let chat =
            json!({ "model": model, "messages": [{ "role": "user", "content": "Hello" }], "max_tokens": 1 });
        let mut failures = Vec::new();
        for (path, body) in [(COMPLETIONS_PATH, completion), (CHAT_PATH, chat)] {
            let trial = Trial { path, body: body.to_string() };
            let answer = trial.send(address).await;
            match answer.map(|json| serde_json::from_slice::<serde_json::Value>(&json).unwrap_or_default()) {
                Ok(answer) if answer["choices"][0].is_object() => return Ok(trial),
                Ok(_) => failures.push("its answer has no `choices`".to_owned()),
                Err(error) => failures.push(error.message().to_owned()),
            }
        }
        failures.dedup();
        Err(Error::internal(format!("failed to generate a trial token: {}", failures.join("; "))))
    }

    /// Returns when the engine has to be replaced. One that is slow to say, but answers requests, is only busy.
    async fn watch_health(&self, address: &Arc<Address>) -> Error {
        let (limit, mut strikes) = (self.program.timeout, 0);
        loop {
            if strikes == 0 {
                timeout(limit / 10, address.suspicion.notified()).await.ok();
            } else {
                sleep(Duration::from_secs(1)).await;
            }
            let before = address.progress();
            let has_failed = match timeout(limit, address.health()).await {
                Err(_) if address.progress() == before => {
                    return Error::internal(format!("answered nothing for {limit:?}"));
                }
                Err(_) => false,
                Ok(Ok(status)) => status.is_server_error(),
                Ok(Err(error)) => matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound),
            };
            strikes = if has_failed { strikes + 1 } else { 0 };
            if strikes == STRIKES {
                return Error::internal("keeps failing its health check");
            }
        }
    }
}

/// Adds what the engine printed. A lack of memory gets its own code, since a paused swap may cure it.
fn explain(error: Error, lines: &VecDeque<String>, has_exited: bool) -> Error {
    let with_line = |line: &str| format!("{}: {line:.500}", error.message());
    let is_shortage =
        |line: &&String| MEMORY_SHORTAGES.iter().any(|words| line.to_lowercase().contains(words));
    match (lines.iter().rfind(is_shortage), lines.back()) {
        (Some(line), _) => {
            Error::new(Code::ResourceExhausted, with_line(line)).with_hint("free some memory").transient()
        }
        (None, Some(line)) if has_exited => {
            error.clone().with_message(with_line(line)).with_hint("the server's log has all that it printed")
        }
        _ => error.clone(),
    }
}
