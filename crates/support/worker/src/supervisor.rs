//! Runs one instance of a model: sends batches to its worker, and replaces the worker when it exits.
//!
//! One task owns the worker and all that it holds, so nothing here is locked. Batches come by a
//! channel, which the scheduler's slots bound, and all that have come go out in one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, SyncSender};
use std::time::{Duration, Instant};

use infermux_gpu::Exchange;
use infermux_model::{Code, Error, Result};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::backoff::{Backoff, WorkerRecord};
use crate::description::{Description, Progress};
use crate::in_flight::Batch;
use crate::metrics::Metrics;
use crate::pipelining::Pipelining;
use crate::pool::Shared;
use crate::staging::InputStager;
use crate::worker::{Exit, Worker, WorkerEvent, ticker};

const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long `finalize` and shutdown hooks may take.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const READINESS_PERIOD: Duration = Duration::from_secs(1);
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// How many times in a row a loading worker may ask for a restart.
const MAX_RESTARTS: usize = 3;

enum Command {
    Run(Batch),
    Ask(&'static str, oneshot::Sender<Value>),
}

#[derive(Default)]
struct Health {
    serving: AtomicBool,
    /// Set while the model's own readiness hook says no, or has not answered.
    hook_failed: AtomicBool,
}

/// Dropping it stops the worker.
pub struct Instance {
    commands: mpsc::UnboundedSender<Command>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    /// Set if the instance is on a GPU.
    pub stager: Option<InputStager>,
    runtime: Handle,
}

impl Instance {
    /// Reports the first load to `loaded`, and keeps `alive` until its last worker has ended.
    pub fn start(
        pool: Arc<Shared>,
        index: usize,
        loaded: Sender<Result<Progress>>,
        alive: Option<SyncSender<()>>,
    ) -> Self {
        let (sender, commands) = mpsc::unbounded_channel();
        let health = Arc::new(Health::default());
        let metrics = Arc::new(Metrics::default());
        let exchange = pool.options.program.gpu(index).map(|gpu| Arc::new(Exchange::new(gpu)));
        let stager = exchange.clone().map(|exchange| InputStager { exchange, uploads: false });
        let supervisor = Supervisor {
            pool,
            index,
            commands,
            health: health.clone(),
            metrics: metrics.clone(),
            exchange,
            waiting: Vec::new(),
            refusal: None,
        };
        tokio::spawn(async move {
            supervisor.run(loaded).await;
            drop(alive);
        });
        Self { commands: sender, health, metrics, stager, runtime: Handle::current() }
    }

    pub fn is_ready(&self) -> bool {
        self.health.serving.load(Ordering::Relaxed) && !self.health.hook_failed.load(Ordering::Relaxed)
    }

    pub fn run(&self, mut batch: Batch) {
        let Some(stager) = self.stager.as_ref().filter(|stager| stager.has_work(&batch.jobs)) else {
            self.commands.send(Command::Run(batch)).ok();
            return;
        };
        let (stager, commands) = (stager.clone(), self.commands.clone());
        self.runtime.spawn_blocking(move || {
            stager.stage(&mut batch.jobs);
            commands.send(Command::Run(batch)).ok();
        });
    }

    pub async fn metrics(&self) -> Option<String> {
        Some(self.metrics.page(|reply| drop(self.commands.send(Command::Ask("metrics", reply)))).await)
            .filter(|page| !page.is_empty())
    }

    /// Polls the model's readiness hook, so that probes never wait for it. The instance is unready
    /// until the hook first says yes. `asked` is dropped at the first answer or time-out.
    pub fn watch_readiness(&self, asked: SyncSender<()>) {
        let (commands, health) = (self.commands.downgrade(), self.health.clone());
        health.hook_failed.store(true, Ordering::Relaxed);
        tokio::spawn(async move {
            let (mut period, mut asked) = (ticker(READINESS_PERIOD), Some(asked));
            loop {
                period.tick().await;
                let (reply, mut answer) = oneshot::channel();
                if commands
                    .upgrade()
                    .is_none_or(|commands| commands.send(Command::Ask("is_ready", reply)).is_err())
                {
                    return;
                }
                let verdict = match timeout(QUERY_TIMEOUT, &mut answer).await {
                    Ok(verdict) => verdict,
                    // Asking again now would only queue queries behind this one.
                    Err(_late) => {
                        health.hook_failed.store(true, Ordering::Relaxed);
                        drop(asked.take());
                        answer.await
                    }
                };
                health.hook_failed.store(!verdict.is_ok_and(|value| value == true), Ordering::Relaxed);
                drop(asked.take());
            }
        });
    }
}

struct Supervisor {
    pool: Arc<Shared>,
    index: usize,
    commands: mpsc::UnboundedReceiver<Command>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    exchange: Option<Arc<Exchange>>,
    /// Batches that wait for the next worker.
    waiting: Vec<Batch>,
    /// The error for new batches during a long back-off or after a failed load.
    refusal: Option<Error>,
}

/// Its methods return `None` once the model is being unloaded.
impl Supervisor {
    async fn run(mut self, loaded: Sender<Result<Progress>>) -> Option<()> {
        let (worker, first) = match self.load(Some(&loaded)).await? {
            Ok(started) => started,
            Err(error) => return loaded.send(Err(error)).ok(),
        };
        self.health.serving.store(true, Ordering::Relaxed);
        loaded.send(Ok(Progress::Loaded(Box::new(first.clone())))).ok();
        drop(loaded);
        let (mut backoff, mut started) = (Backoff::default(), Ok(worker));
        loop {
            let (record, cause) = match started {
                Ok(worker) => self.serve(worker).await?,
                Err(error) => (WorkerRecord::default(), error),
            };
            let restart = backoff.after(record);
            tracing::error!(model = %self.pool.options.name, "{cause}; starting another worker in {:?}", restart.delay);
            if !restart.holds_requests {
                let message =
                    format!("model '{}' has no worker, and is starting another", self.pool.options.name);
                let refusal = Error::new(Code::Unavailable, message).with_hint("the server's log says why");
                let refusal = self.refusal.insert(refusal);
                self.waiting.drain(..).for_each(|batch| batch.fail(refusal));
            }
            self.without_worker(sleep(restart.delay)).await?;
            started = self.load(None).await?.and_then(|(worker, description)| {
                if description.signatures == first.signatures {
                    return Ok(worker);
                }
                Err(Error::internal("its code now has other entry points than it was loaded with")
                    .with_hint("load the model again, or restart the server"))
            });
        }
    }

    /// Waits for `work` while there is no worker to give commands to.
    async fn without_worker<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return Some(outcome),
                command = self.commands.recv() => match (command?, &self.refusal) {
                    (Command::Run(batch), Some(refusal)) => batch.fail(refusal),
                    (Command::Run(batch), None) => self.waiting.push(batch),
                    (Command::Ask(..), _) => {}
                },
            }
        }
    }

    /// `first` receives the first worker's progress, and is `None` for a replacement.
    async fn load(
        &mut self,
        first: Option<&Sender<Result<Progress>>>,
    ) -> Option<Result<(Worker, Description)>> {
        let (pool, index, exchange) = (self.pool.clone(), self.index, self.exchange.clone());
        let late =
            |_| Error::new(Code::DeadlineExceeded, format!("the load did not end within {LOAD_TIMEOUT:?}"));
        let loading = timeout(LOAD_TIMEOUT, load(&pool, index, first, exchange.as_ref()));
        Some(self.without_worker(loading).await?.map_err(late).flatten())
    }

    async fn serve(&mut self, mut worker: Worker) -> Option<(WorkerRecord, Error)> {
        let since = Instant::now();
        self.refusal = None;
        self.metrics.begin_worker();
        self.health.serving.store(true, Ordering::Relaxed);
        self.waiting.drain(..).for_each(|batch| worker.send(batch));
        let mut commands = Vec::new();
        let exit = loop {
            tokio::select! {
                biased;
                count = self.commands.recv_many(&mut commands, usize::MAX) => if count == 0 {
                    worker.stop(STOP_TIMEOUT).await;
                    return None;
                },
                event = worker.run() => if let WorkerEvent::Ended(exit) = event {
                    break exit;
                },
            }
            for command in commands.drain(..) {
                match command {
                    Command::Run(batch) => worker.send(batch),
                    Command::Ask(query, reply) => worker.ask(&json!([query]), reply),
                }
            }
        };
        self.health.serving.store(false, Ordering::Relaxed);
        if let Exit::Restart(restart) = &exit {
            self.pool.restart_arguments.lock().extend(restart.arguments.clone());
        }
        let record = WorkerRecord { served: Some(since.elapsed()), answered: worker.has_answered() };
        let (cause, not_begun) = worker.reap(exit).await;
        self.waiting = not_begun;
        Some((record, cause))
    }
}

async fn load(
    pool: &Shared,
    index: usize,
    first: Option<&Sender<Result<Progress>>>,
    exchange: Option<&Arc<Exchange>>,
) -> Result<(Worker, Description)> {
    let files = pool.options.files.clone();
    if first.is_none() && spawn_blocking(move || files.are_being_written()).await.unwrap_or(false) {
        return Err(Error::new(Code::Unavailable, "its code is being overwritten, and may not be whole yet"));
    }
    let mut restarts = 0;
    let mut worker = Worker::start(pool, index, first.is_some(), exchange).await?;
    loop {
        match worker.run().await {
            WorkerEvent::Configured(config) => {
                drop(first.map(|loaded| loaded.send(Ok(Progress::Configured(config)))))
            }
            WorkerEvent::Loaded(description) => {
                let limit = pool.options.hang_timeout.or(description.timeout());
                worker.hang_timeout = limit.filter(|limit| !limit.is_zero());
                worker.pipelining = description.runs_ahead.then(Pipelining::default);
                return Ok((worker, *description));
            }
            WorkerEvent::Ended(Exit::Restart(restart)) if restarts < MAX_RESTARTS => {
                restarts += 1;
                tracing::info!(model = %pool.options.name, "starting its worker again: {}", restart.reason);
                pool.restart_arguments.lock().extend(restart.arguments);
                drop(worker);
                worker = Worker::start(pool, index, first.is_some(), exchange).await?;
            }
            WorkerEvent::Ended(exit) => return Err(worker.reap(exit).await.0),
        }
    }
}
