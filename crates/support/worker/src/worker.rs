//! One worker process, from its start to its end: relays frames, and watches for hangs and growth.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use infermux_gpu::{Exchange, SharedBuffer};
use infermux_model::{Code, Error, Response, Result};
use infermux_tensor::Name;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout};

use crate::calls::{Answer, Calls};
use crate::description::{Description, Failure, parse};
use crate::frame::{Frame, Header, flag, kind};
use crate::in_flight::{Batch, InFlightJobs};
use crate::payload;
use crate::pipelining::Pipelining;
use crate::pool::Shared;
use crate::process::Process;
use crate::sharing::{self, Sharing};
use crate::socket::Socket;

/// How often jobs in flight are checked for cancellation and for the hang timeout.
const BUSY_CHECK: Duration = Duration::from_millis(10);
const MEMORY_CHECK: Duration = Duration::from_millis(100);
/// Added to the timeout, so that a worker may first give up a request whose deadline is the same.
const HANG_GRACE: Duration = Duration::from_millis(500);
/// How long a worker whose socket has closed gets to show its exit status.
const EXIT_WAIT: Duration = Duration::from_secs(1);

/// Sent to a worker's task by the tasks of its streams, nested calls and GPU copies.
pub enum Event {
    Delivered { job: u64, cost: usize },
    Cancelled(u64),
    Answer(u64, Answer),
    Allocated { call: u64, jobs: Vec<u64>, buffer: Result<SharedBuffer> },
    Fetched { call: u64, inputs: Result<Response> },
}

/// What the supervisor has to act on.
pub enum WorkerEvent {
    Configured(Option<Value>),
    Loaded(Box<Description>),
    Ended(Exit),
}

pub enum Exit {
    /// Its socket closed, or the process is gone.
    Exited,
    Hung(Duration),
    /// Holds the cause, worded to follow "the worker".
    Fault(String),
    LoadFailed(Error),
    Restart(Restart),
}

#[derive(Deserialize)]
pub struct Restart {
    pub reason: String,
    pub arguments: Map<String, Value>,
}

#[derive(Deserialize)]
struct LogEntry {
    level: String,
    message: String,
}

pub struct Worker {
    model: Name,
    process: Process,
    jobs: Socket,
    control: Socket,
    in_flight: InFlightJobs,
    calls: Calls,
    /// For a worker on a GPU.
    sharing: Option<Sharing>,
    events: mpsc::UnboundedReceiver<Event>,
    queries: HashMap<u64, oneshot::Sender<Value>>,
    last_query: u64,
    busy_check: Interval,
    silent_since: Instant,
    /// When the hang timeout was last found not to apply.
    nothing_due_at: Instant,
    has_loaded: bool,
    memory_check: Option<(Interval, u64)>,
    /// Set once the jobs socket has closed. The control socket may still hold frames.
    closed_at: Option<Instant>,
    pub hang_timeout: Option<Duration>,
    /// Set if the model allows batches to be sent ahead.
    pub pipelining: Option<Pipelining>,
}

pub fn ticker(period: Duration) -> Interval {
    let mut ticker = interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

impl Worker {
    pub async fn start(
        pool: &Shared,
        instance: usize,
        first: bool,
        exchange: Option<&Arc<Exchange>>,
    ) -> Result<Self> {
        let (process, jobs, mut control) = Process::start(&pool.options.program, &pool.options.name).await?;
        pool.process_ids.lock().extend(process.group.id().map(|id| (instance, id)));
        let arguments = pool.restart_arguments.lock().clone();
        let message = pool.options.program.load_message(instance, first, arguments);
        control.outbox.json(Header::new(kind::LOAD, 0), &message);
        let (sender, events) = mpsc::unbounded_channel();
        let memory_limit = pool.options.memory_limit.filter(|&limit| limit > 0);
        Ok(Self {
            model: pool.options.name.clone(),
            process,
            jobs,
            control,
            in_flight: InFlightJobs::new(instance, sender.clone(), !first),
            sharing: exchange.map(|exchange| Sharing::new(Arc::clone(exchange), sender.clone())),
            calls: Calls::new(pool, instance, sender),
            events,
            queries: HashMap::new(),
            last_query: 0,
            busy_check: ticker(BUSY_CHECK),
            silent_since: Instant::now(),
            nothing_due_at: Instant::now(),
            has_loaded: false,
            memory_check: memory_limit.map(|limit| (ticker(MEMORY_CHECK), limit)),
            closed_at: None,
            hang_timeout: None,
            pipelining: None,
        })
    }

    pub fn send(&mut self, mut batch: Batch) {
        if self.pipelining.as_ref().is_some_and(|pipelining| pipelining.has_room(self.in_flight.len() + 1)) {
            batch.slot = None;
        }
        if self.in_flight.is_empty() {
            self.silent_since = Instant::now();
        }
        self.in_flight.send(batch, self.sharing.as_mut(), &mut self.jobs.outbox);
    }

    /// Sends one of the queries in `python/infermux/_worker/control.py`: its name, then its arguments.
    pub fn ask(&mut self, query: &Value, answer: oneshot::Sender<Value>) {
        self.last_query += 1;
        self.queries.retain(|_, reply| !reply.is_closed());
        self.queries.insert(self.last_query, answer);
        self.control.outbox.json(Header::new(kind::CALL, self.last_query), query);
    }

    pub fn has_answered(&self) -> bool {
        self.in_flight.has_answered
    }

    /// Relays frames until the worker loads or ends. It may be cancelled at any point.
    pub async fn run(&mut self) -> WorkerEvent {
        loop {
            let event = tokio::select! {
                frame = self.jobs.next(), if self.closed_at.is_none() => self.on_answers(frame).err().map(protocol_error),
                frame = self.control.next() => match frame {
                    Ok(Some(frame)) => self.on_control(frame).unwrap_or_else(|error| Some(protocol_error(error))),
                    Ok(None) => Some(WorkerEvent::Ended(Exit::Exited)),
                    Err(error) => Some(protocol_error(error)),
                },
                Some(event) = self.events.recv() => { self.on_event(event); None }
                _ = self.busy_check.tick(), if self.closed_at.is_some() || !self.in_flight.is_empty() => self.check_jobs(),
                limit = next_memory_check(&mut self.memory_check) => self.check_memory(limit),
                (handles, blocks) = sharing::retired(&mut self.sharing) => {
                    let (reply, closed) = oneshot::channel();
                    self.ask(&json!(["close_blocks", handles]), reply);
                    tokio::spawn(async move { (closed.await, blocks) });
                    None
                }
                // Its sockets stay open if a process that it forked lives on.
                _ = self.process.group.exited(), if self.closed_at.is_none() => {
                    self.process.group.kill();
                    self.closed_at = Some(Instant::now());
                    None
                }
            };
            if let Some(event) = event {
                return event;
            }
        }
    }

    fn on_answers(&mut self, first: std::io::Result<Option<Frame>>) -> std::io::Result<()> {
        let mut next = first?;
        if next.is_none() {
            self.closed_at = Some(Instant::now());
        }
        let held = self.in_flight.len();
        while let Some(frame) = next {
            self.in_flight.receive(frame, &mut self.control.outbox);
            next = self.jobs.inbox.next()?;
        }
        let silence = std::mem::replace(&mut self.silent_since, Instant::now());
        if let Some(pipelining) = &mut self.pipelining {
            pipelining.observe(held - self.in_flight.len(), self.silent_since - silence);
        }
        Ok(())
    }

    fn on_control(&mut self, frame: Frame) -> Result<Option<WorkerEvent>> {
        let id = frame.header.id;
        let ended = |exit| Ok(Some(WorkerEvent::Ended(exit)));
        match frame.header.kind {
            kind::CALL => self.calls.start(frame, &self.in_flight),
            kind::CANCEL => self.calls.cancel(id, &mut self.control.outbox),
            kind::CREDIT => self.calls.credit(id, parse(&frame.meta)?),
            kind::HELD => self.calls.hold(id, parse(&frame.meta)?),
            kind::BORROW => self.sharing()?.allocate(id, parse(&frame.meta)?),
            kind::FETCH => self.sharing()?.fetch(id, self.in_flight.inputs_of(parse(&frame.meta)?)),
            kind::LOG => log(&self.model, &parse(&frame.meta)?),
            kind::REPLY => {
                if let Some(reply) = self.queries.remove(&id) {
                    reply.send(parse(&frame.meta)?).ok();
                }
            }
            kind::CONFIGURED => return Ok(Some(WorkerEvent::Configured(parse(&frame.meta)?))),
            kind::LOADED => {
                self.has_loaded = true;
                return Ok(Some(WorkerEvent::Loaded(parse(&frame.meta)?)));
            }
            kind::FAILED => return ended(Exit::LoadFailed(parse::<Failure>(&frame.meta)?.into_error())),
            kind::RESTART => return ended(Exit::Restart(parse(&frame.meta)?)),
            other => return Err(Error::internal(format!("a frame of kind {other} came out of place"))),
        }
        Ok(None)
    }

    fn sharing(&self) -> Result<&Sharing> {
        self.sharing.as_ref().ok_or_else(|| Error::internal("it has no GPU to share memory on"))
    }

    fn on_event(&mut self, event: Event) {
        let control = &mut self.control.outbox;
        match event {
            Event::Delivered { job, cost } => self.in_flight.credit(job, cost, control),
            Event::Cancelled(job) => self.in_flight.cancel(job, control),
            Event::Answer(call, answer) => self.calls.answer(call, answer, control),
            Event::Allocated { call, jobs, buffer } => {
                let buffer = buffer.inspect_err(sharing::warn_of_host_copy).ok();
                let place = buffer
                    .as_ref()
                    .filter(|it| self.in_flight.set_output_memory(&jobs, it))
                    .and_then(SharedBuffer::place);
                let handle =
                    self.sharing.as_mut().zip(place).map(|(sharing, place)| sharing.export_handle(&place));
                control.json(Header::new(kind::REPLY, call).with(flag::LAST), &json!({ "value": handle }));
            }
            Event::Fetched { call, inputs } => {
                payload::write_response(control, Header::new(kind::REPLY, call).with(flag::LAST), &inputs);
            }
        }
    }

    fn check_jobs(&mut self) -> Option<WorkerEvent> {
        if self.closed_at.is_some_and(|since| since.elapsed() > EXIT_WAIT) {
            return Some(WorkerEvent::Ended(Exit::Exited));
        }
        self.in_flight.cancel_abandoned(&mut self.control.outbox);
        let silence = self.silent_since.elapsed();
        // The worker may have buffered answers and then begun a slow batch. Its control thread flushes them.
        if self.in_flight.len() > 1 && (BUSY_CHECK / 2..BUSY_CHECK * 5).contains(&silence) {
            self.control.outbox.signal(kind::FLUSH, 0);
        }
        let limit = self.hang_timeout?;
        if !self.in_flight.has_answers_due() {
            self.nothing_due_at = Instant::now();
        }
        (silence.min(self.nothing_due_at.elapsed()) > limit.saturating_add(HANG_GRACE))
            .then_some(WorkerEvent::Ended(Exit::Hung(limit)))
    }

    fn check_memory(&self, limit: u64) -> Option<WorkerEvent> {
        let used = self.process.group.resident_bytes().filter(|&used| used > limit)?;
        let fault = format!("passed its memory limit of {} MiB, with {} MiB", limit >> 20, used >> 20);
        Some(WorkerEvent::Ended(Exit::Fault(fault)))
    }

    /// Lets it close its model and exit, within `limit`.
    pub async fn stop(mut self, limit: Duration) {
        self.jobs.close().await;
        let exited = async { while let WorkerEvent::Loaded(_) = self.run().await {} };
        if timeout(limit, exited).await.is_err() {
            tracing::warn!(model = %self.model, "a worker did not end within {limit:?} and was killed");
        }
        self.reap(Exit::Fault("was stopped".into())).await;
    }

    /// Makes sure that the process is gone, and fails the jobs that it had begun. Returns their
    /// error, and the batches that it had not begun.
    pub async fn reap(mut self, exit: Exit) -> (Error, Vec<Batch>) {
        let of_worker =
            |code, what: &str| Error::new(code, format!("the worker of model '{}' {what}", self.model));
        let mut error = match &exit {
            Exit::Exited => {
                let how = timeout(EXIT_WAIT, self.process.group.exited()).await;
                how.unwrap_or_else(|_| Error::internal("closed its connection to the server"))
                    .prefixed(format_args!("the worker of model '{}' ", self.model))
            }
            Exit::Hung(limit) => {
                self.process.group.dump_stacks().await;
                of_worker(Code::DeadlineExceeded, &format!("gave no answer within its timeout of {limit:?}"))
            }
            Exit::Fault(fault) => of_worker(Code::Internal, fault),
            Exit::LoadFailed(error) => error.clone(),
            Exit::Restart(restart) => {
                of_worker(Code::Unavailable, &format!("is restarting: {}", restart.reason))
            }
        };
        self.process.group.kill();
        timeout(EXIT_WAIT, self.process.group.exited()).await.ok();
        while let Ok(Ok(Some(frame))) = timeout(BUSY_CHECK, self.jobs.next()).await {
            self.in_flight.receive(frame, &mut self.control.outbox);
        }
        // Answers that also came by the socket are for jobs that have ended, and are ignored.
        let journal = self.process.journal.read();
        journal.answers.into_iter().for_each(|frame| self.in_flight.receive(frame, &mut self.control.outbox));
        let last_line = self.process.group.last_lines().await.pop_back().unwrap_or_default();
        if matches!(exit, Exit::Exited) && !self.has_loaded && !last_line.is_empty() {
            let message = format!("{error} while loading; it last printed: {last_line}");
            error = error.with_message(message);
        }
        let not_begun = self.in_flight.fail_begun(journal.last_begun, &error);
        (error, not_begun)
    }
}

async fn next_memory_check(check: &mut Option<(Interval, u64)>) -> u64 {
    let Some((ticker, limit)) = check else { return pending().await };
    ticker.tick().await;
    *limit
}

fn protocol_error(cause: impl std::fmt::Display) -> WorkerEvent {
    WorkerEvent::Ended(Exit::Fault(format!("could not be understood: {cause}")))
}

fn log(model: &Name, LogEntry { level, message }: &LogEntry) {
    match level.as_str() {
        "error" => tracing::error!(%model, "{message}"),
        "warn" => tracing::warn!(%model, "{message}"),
        "debug" => tracing::debug!(%model, "{message}"),
        _ => tracing::info!(%model, "{message}"),
    }
}
