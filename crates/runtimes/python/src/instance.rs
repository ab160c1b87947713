//! Keeps one worker of a model alive, and feeds it.
//!
//! One task owns the worker and all that it holds, so nothing here is locked. Batches come by a
//! channel, which the scheduler's slots bound, and all that have come go out in one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, SyncSender};
use std::time::{Duration, Instant};

use infermux_engine::{Code, Error, Result};
use infermux_gpu::Exchange;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::backoff::{Backoff, Life};
use crate::description::{Description, Progress};
use crate::fetcher::Fetcher;
use crate::ledger::Batch;
use crate::metrics::Metrics;
use crate::model::Plan;
use crate::pace::Pace;
use crate::worker::{Ending, Worker, WorkerEvent, ticker};

const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long `finalize` and shutdown hooks may take.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const READINESS_PERIOD: Duration = Duration::from_secs(1);
pub const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);
/// How many times in a row a load may ask to be started afresh.
const MAX_RESTARTS: usize = 3;

enum Command {
    Run(Batch),
    Ask(&'static str, oneshot::Sender<Value>),
}

#[derive(Default)]
struct Health {
    serving: AtomicBool,
    /// By the word of the model's own readiness hook.
    unwell: AtomicBool,
}

/// Dropping it stops the worker.
pub struct Instance {
    commands: mpsc::UnboundedSender<Command>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    /// If it is on a GPU.
    pub fetcher: Option<Fetcher>,
    runtime: Handle,
}

impl Instance {
    /// Reports the first load to `loaded`, and keeps `alive` until its last worker has ended.
    pub fn start(
        plan: Arc<Plan>,
        index: usize,
        loaded: Sender<Result<Progress>>,
        alive: SyncSender<()>,
    ) -> Self {
        let (sender, commands) = mpsc::unbounded_channel();
        let health = Arc::new(Health::default());
        let metrics = Arc::new(Metrics::default());
        let exchange = plan.gpu(index).map(|gpu| Arc::new(Exchange::new(gpu)));
        let fetcher = exchange.clone().map(|exchange| Fetcher { exchange, uploads: false });
        let supervisor = Supervisor {
            plan,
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
        Self { commands: sender, health, metrics, fetcher, runtime: Handle::current() }
    }

    pub fn is_ready(&self) -> bool {
        self.health.serving.load(Ordering::Relaxed) && !self.health.unwell.load(Ordering::Relaxed)
    }

    pub fn run(&self, mut batch: Batch) {
        let Some(fetcher) = self.fetcher.as_ref().filter(|fetcher| fetcher.has_work(&batch.jobs)) else {
            self.commands.send(Command::Run(batch)).ok();
            return;
        };
        let (fetcher, commands) = (fetcher.clone(), self.commands.clone());
        self.runtime.spawn_blocking(move || {
            fetcher.fetch(&mut batch.jobs);
            commands.send(Command::Run(batch)).ok();
        });
    }

    pub async fn metrics(&self) -> Option<String> {
        Some(self.metrics.page(|asker| drop(self.commands.send(Command::Ask("metrics", asker)))).await)
            .filter(|page| !page.is_empty())
    }

    /// Asks the model's own hook now and then, so that probes never wait for it. A worker is unready
    /// until its hook has first said yes. `asked` is dropped once that has answered, or is late.
    pub fn watch_readiness(&self, asked: SyncSender<()>) {
        let (commands, health) = (self.commands.downgrade(), self.health.clone());
        health.unwell.store(true, Ordering::Relaxed);
        tokio::spawn(async move {
            let (mut period, mut asked) = (ticker(READINESS_PERIOD), Some(asked));
            loop {
                period.tick().await;
                let (asker, mut answer) = oneshot::channel();
                if commands
                    .upgrade()
                    .is_none_or(|commands| commands.send(Command::Ask("is_ready", asker)).is_err())
                {
                    return;
                }
                let verdict = match timeout(QUESTION_TIMEOUT, &mut answer).await {
                    Ok(verdict) => verdict,
                    // Asking again now would only queue questions behind this one.
                    Err(_late) => {
                        health.unwell.store(true, Ordering::Relaxed);
                        drop(asked.take());
                        answer.await
                    }
                };
                health.unwell.store(!verdict.is_ok_and(|value| value == true), Ordering::Relaxed);
                drop(asked.take());
            }
        });
    }
}

struct Supervisor {
    plan: Arc<Plan>,
    index: usize,
    commands: mpsc::UnboundedReceiver<Command>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    exchange: Option<Arc<Exchange>>,
    /// Batches that wait for the next worker.
    waiting: Vec<Batch>,
    /// What batches get in place of waiting, while the next worker is in doubt.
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
            let (life, cause) = match started {
                Ok(worker) => self.serve(worker).await?,
                Err(error) => (Life::default(), error),
            };
            let restart = backoff.after(life);
            tracing::error!(model = %self.plan.name, "{cause}; starting another worker in {:?}", restart.delay);
            if !restart.holds_requests {
                let message = format!("model '{}' has no worker, and is starting another", self.plan.name);
                let refusal = Error::new(Code::Unavailable, message).with_hint("the server's log says why");
                let refusal = self.refusal.insert(refusal);
                self.waiting.drain(..).for_each(|batch| batch.fail(refusal));
            }
            self.meanwhile(sleep(restart.delay)).await?;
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
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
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

    /// `first` is where the first worker reports; a replacement has nobody to tell.
    async fn load(
        &mut self,
        first: Option<&Sender<Result<Progress>>>,
    ) -> Option<Result<(Worker, Description)>> {
        let (plan, index, exchange) = (self.plan.clone(), self.index, self.exchange.clone());
        let late =
            |_| Error::new(Code::DeadlineExceeded, format!("the load did not end within {LOAD_TIMEOUT:?}"));
        let loading = timeout(LOAD_TIMEOUT, load(&plan, index, first, exchange.as_ref()));
        Some(self.meanwhile(loading).await?.map_err(late).flatten())
    }

    async fn serve(&mut self, mut worker: Worker) -> Option<(Life, Error)> {
        let since = Instant::now();
        self.refusal = None;
        self.metrics.begin_worker();
        self.health.serving.store(true, Ordering::Relaxed);
        self.waiting.drain(..).for_each(|batch| worker.send(batch));
        let mut commands = Vec::new();
        let ending = loop {
            tokio::select! {
                biased;
                count = self.commands.recv_many(&mut commands, usize::MAX) => if count == 0 {
                    worker.stop(STOP_TIMEOUT).await;
                    return None;
                },
                news = worker.run() => if let WorkerEvent::Ended(ending) = news {
                    break ending;
                },
            }
            for command in commands.drain(..) {
                match command {
                    Command::Run(batch) => worker.send(batch),
                    Command::Ask(question, asker) => worker.ask(&json!([question]), asker),
                }
            }
        };
        self.health.serving.store(false, Ordering::Relaxed);
        if let Ending::Restart(restart) = &ending {
            self.plan.adopt(restart);
        }
        let life = Life { served: Some(since.elapsed()), answered: worker.has_answered() };
        let (cause, untouched) = worker.reap(ending).await;
        self.waiting = untouched;
        Some((life, cause))
    }
}

async fn load(
    plan: &Plan,
    index: usize,
    first: Option<&Sender<Result<Progress>>>,
    exchange: Option<&Arc<Exchange>>,
) -> Result<(Worker, Description)> {
    let files = plan.files.clone();
    if first.is_none() && spawn_blocking(move || files.are_being_written()).await.unwrap_or(false) {
        return Err(Error::new(Code::Unavailable, "its code is being overwritten, and may not be whole yet"));
    }
    let mut restarts = 0;
    let mut worker = Worker::start(plan, index, first.is_some(), exchange).await?;
    loop {
        match worker.run().await {
            WorkerEvent::Configured(config) => {
                drop(first.map(|loaded| loaded.send(Ok(Progress::Configured(config)))))
            }
            WorkerEvent::Loaded(description) => {
                let limit = plan.options.worker_timeout.or(description.timeout());
                worker.hang_timeout = limit.filter(|limit| !limit.is_zero());
                worker.pace = description.runs_ahead.then(Pace::default);
                return Ok((worker, *description));
            }
            WorkerEvent::Ended(Ending::Restart(restart)) if restarts < MAX_RESTARTS => {
                restarts += 1;
                tracing::info!(model = %plan.name, "starting its worker again: {}", restart.reason);
                plan.adopt(&restart);
                drop(worker);
                worker = Worker::start(plan, index, first.is_some(), exchange).await?;
            }
            WorkerEvent::Ended(ending) => return Err(worker.reap(ending).await.0),
        }
    }
}
