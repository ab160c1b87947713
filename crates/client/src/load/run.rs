//! Sends the requests: once to see that they work, then to warm up, then to be measured.
//!
//! Each phase waits for its last answer, so every request that was due is counted exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use infermux_tensor::NamedTensor;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::tally::{Counts, Tally};
use super::{Arrivals, Plan, Report};
use crate::client::timed_out;
use crate::connection::{Call, Connection, Failure, Keep};
use crate::error::{Context, fail};
use crate::protocol::chat;
use crate::target::Endpoint;
use crate::{Client, Protocol, Result};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub is_warming_up: bool,
    pub elapsed: Duration,
    pub counts: Counts,
    pub p99: Duration,
}

/// The state that all phases share.
struct Sender {
    endpoint: Arc<Endpoint>,
    calls: Vec<Call>,
    is_chat: bool,
    timeout: Duration,
    /// A stack, so that an open loop keeps to as few connections as it needs.
    idle: Mutex<Vec<Connection>>,
}

struct Phase {
    sender: Arc<Sender>,
    plan: Plan,
    start: Instant,
    tally: Mutex<Tally>,
}

/// Sends `requests` in turn. When `stop` ends, so does the run, with a report of what has come back.
pub async fn run(
    mut client: Client,
    requests: Vec<Vec<NamedTensor>>,
    plan: Plan,
    stop: impl Future,
    mut on_progress: impl FnMut(Progress),
) -> Result<Report> {
    let mut report = Report::new(&client, &requests, &plan);
    let calls = requests.into_iter().map(|inputs| client.encode(&inputs)).collect::<Result<Vec<_>>>()?;
    let Some(first) = calls.first() else { fail!("there is no request to send") };
    if let Err(Failure::Failed(error)) = client.call(first.clone()).await {
        let flags = if client.protocol == Protocol::Chat {
            "`--chat` and `--parameter`"
        } else {
            "`--shape`, `--values` and `--input`"
        };
        fail!("a trial request failed: {error}\nhint: {flags} change what is sent");
    }
    let Client { endpoint, timeout, protocol, .. } = client;
    let sender = Arc::new(Sender {
        endpoint,
        calls,
        is_chat: protocol == Protocol::Chat,
        timeout,
        idle: Mutex::default(),
    });

    let warm_up = Plan { duration: plan.warm_up, seed: !plan.seed, ..plan.clone() };
    let mut stop = std::pin::pin!(stop);
    for (plan, is_warming_up) in [(warm_up, true), (plan, false)] {
        let tally = Mutex::new(Tally::new(plan.latency_target)?);
        let phase = Arc::new(Phase { sender: sender.clone(), plan, start: Instant::now(), tally });
        let busy_before = busy_time();
        let mut sending = tokio::spawn(phase.clone().send_all());
        let mut ticks = tokio::time::interval_at((phase.start + PROGRESS_EVERY).into(), PROGRESS_EVERY);
        let is_stopped = loop {
            tokio::select! {
                sent = &mut sending => break sent.context("the generator")?.map(|()| false)?,
                _ = &mut stop => break true,
                _ = ticks.tick() => on_progress(phase.progress(is_warming_up)),
            }
        };
        sending.abort();
        if is_warming_up && is_stopped {
            fail!("stopped during the warm-up");
        }
        report.fill(&phase.tally.lock(), phase.start.elapsed(), busy_time().saturating_sub(busy_before));
    }
    Ok(report)
}

/// How long the generator's threads have had work, on average.
fn busy_time() -> Duration {
    let metrics = tokio::runtime::Handle::current().metrics();
    let threads = metrics.num_workers();
    (0..threads).map(|thread| metrics.worker_total_busy_duration(thread)).sum::<Duration>() / threads as u32
}

impl Phase {
    fn progress(&self, is_warming_up: bool) -> Progress {
        let tally = self.tally.lock();
        let p99 = Duration::from_nanos(tally.answers.value_at_quantile(0.99));
        Progress { is_warming_up, elapsed: self.start.elapsed(), counts: tally.counts, p99 }
    }

    async fn send_all(self: Arc<Self>) -> Result<()> {
        match self.plan.arrivals {
            Some(arrivals) => self.open_loop(arrivals).await?,
            None => self.closed_loop().await,
        }
        Ok(())
    }

    async fn closed_loop(self: Arc<Self>) {
        let (turns, mut tasks) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
        for _ in 0..self.plan.connections {
            let (phase, turns, mut connection) = (self.clone(), turns.clone(), self.connection());
            tasks.spawn(async move {
                loop {
                    let (due, turn) = (phase.start.elapsed(), turns.fetch_add(1, Ordering::Relaxed));
                    if due >= phase.plan.duration || turn >= phase.plan.max_requests {
                        break;
                    }
                    phase.send(&mut connection, turn, due).await;
                }
                phase.sender.idle.lock().push(connection);
            });
        }
        tasks.join_all().await;
    }

    async fn open_loop(self: Arc<Self>, arrivals: Arrivals) -> Result<()> {
        let mut times = self.pace(arrivals)?;
        let (permits, mut turn) = (Arc::new(Semaphore::new(self.plan.connections)), 0);
        while let Some(due) = times.recv().await {
            let permit = permits.clone().acquire_owned().await.context("the generator")?;
            let phase = self.clone();
            tokio::spawn(async move {
                let mut connection = phase.connection();
                phase.send(&mut connection, turn, due).await;
                phase.sender.idle.lock().push(connection);
                drop(permit);
            });
            turn += 1;
        }
        permits.acquire_many(self.plan.connections as u32).await.map(drop).context("the generator")
    }

    /// Sends each arrival time when it is due, from a thread, since tokio's timer rounds up to a millisecond.
    fn pace(&self, arrivals: Arrivals) -> Result<mpsc::Receiver<Duration>> {
        let (Plan { duration, max_requests, seed, .. }, start) = (self.plan.clone(), self.start);
        let (sender, receiver) = mpsc::channel(1024);
        let pacer = move || {
            for due in arrivals.times(seed).take(max_requests as usize) {
                std::thread::sleep(due.min(duration).saturating_sub(start.elapsed()));
                if due >= duration || sender.blocking_send(due).is_err() {
                    break;
                }
            }
        };
        std::thread::Builder::new().name("pacer".into()).spawn(pacer).context("cannot start a thread")?;
        Ok(receiver)
    }

    fn connection(&self) -> Connection {
        self.sender.idle.lock().pop().unwrap_or_else(|| Connection::new(self.sender.endpoint.clone()))
    }

    async fn send(&self, connection: &mut Connection, turn: u64, due: Duration) {
        let Sender { calls, is_chat, timeout, .. } = &*self.sender;
        let (sent, limit) = (self.start.elapsed(), due + *timeout);
        let mut stream = chat::Stream::default();
        let failure = if sent < limit {
            let mut on_piece = |piece: &[u8]| stream.read(piece).map(drop);
            let keep = if *is_chat { Keep::Pieces(&mut on_piece) } else { Keep::Nothing };
            let answer = connection.call(calls[turn as usize % calls.len()].clone(), keep);
            let answer = tokio::time::timeout_at((self.start + limit).into(), answer).await;
            answer.map_or_else(|_| Some(timed_out(*timeout)), |answer| answer.err())
        } else {
            Some(timed_out(*timeout))
        };
        let ended = self.start.elapsed();
        let failure = failure.or_else(|| is_chat.then(|| stream.finish())?.err().map(Failure::from));
        let mut tally = self.tally.lock();
        if *is_chat && failure.is_none() {
            tally.record_tokens(self.start + due, &stream);
        }
        tally.record(due, sent, ended, failure);
    }
}
