//! Stops the server without failing a request.
//!
//! Load balancers learn of a stop some time after the signal. So the server first turns unready
//! and goes on serving, then sees its live sequences to their ends, then closes its ports, finishes
//! the requests and streams that it has, and unloads its models.

use std::time::Duration;

use infermux_engine::{Error, Result, Server};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::net::Bound;

/// Also how long a connection made during the delay is kept, so clients do not reconnect in a spin.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// How long connections that sequences held back are asked to leave before they are closed.
const NOTICE: Duration = Duration::from_millis(500);
/// What answers under way get, even if sequences have used up the exit timeout.
const LEAST_CLOSE_TIME: Duration = Duration::from_millis(200);
/// What models get to unload in, even if requests have used up the exit timeout.
const LEAST_UNLOAD_TIME: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    /// How long to go on taking requests after SIGTERM.
    pub delay: Duration,
    /// How long sequences, running requests and unloads may then take.
    pub timeout: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Duration::from_secs(2), timeout: Duration::from_secs(30) }
    }
}

impl Shutdown {
    /// A stop that is not orderly waits only for running requests. Each further signal skips the
    /// stage that it comes in.
    pub async fn run(self, server: &Server, ports: Bound, signals: &mut Signals, is_orderly: bool) {
        server.drain();
        let mut farewell = ConnectionDrain { server, ports: &ports, asked: None };
        if is_orderly {
            tracing::info!(seconds = self.delay.as_secs_f64(), "stopping: unready, and still serving");
            signals.unless_signalled(timeout(self.delay, farewell.serve_until(|_| false))).await;
        }
        let deadline = Instant::now() + self.timeout;
        server.refuse_new_sequences();
        if is_orderly {
            signals.unless_signalled(farewell.outlast_sequences(deadline, self.delay.min(NOTICE))).await;
        }
        let at_least = |time| deadline.max(Instant::now() + time);
        let finish = async {
            if timeout_at(at_least(LEAST_CLOSE_TIME), ports.close()).await.is_err() {
                tracing::warn!("the exit timeout has passed with requests still running");
            }
            if timeout_at(at_least(LEAST_UNLOAD_TIME), server.stop()).await.is_err() {
                tracing::warn!("the exit timeout has passed with models still loaded");
            }
        };
        if signals.unless_signalled(finish).await.is_none() {
            tracing::warn!("exiting at once, on a further signal");
        }
    }
}

/// Asks connections to leave, but not while a sequence is live: the connection may be all that
/// brings its next step to this replica.
struct ConnectionDrain<'a> {
    server: &'a Server,
    ports: &'a Bound,
    /// Since when they have been asked.
    asked: Option<Instant>,
}

impl ConnectionDrain<'_> {
    /// `is_over` is told for how long connections have been asked to leave, if they are.
    async fn serve_until(&mut self, is_over: impl Fn(Option<Duration>) -> bool) {
        loop {
            let is_free = self.server.unfinished_sequences() == 0;
            self.ports.ask_to_leave(is_free);
            self.asked = is_free.then(|| self.asked.unwrap_or_else(Instant::now));
            if is_over(self.asked.map(|since| since.elapsed())) {
                return;
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Serves until no sequence is live, and connections have had their `notice`.
    async fn outlast_sequences(&mut self, deadline: Instant, notice: Duration) {
        let sequences = self.server.unfinished_sequences();
        if sequences > 0 {
            tracing::info!(sequences, "stopping: waiting for live sequences, and starting no more");
        }
        let served = self.serve_until(|asked_for| asked_for.is_some_and(|time| time >= notice));
        if timeout_at(deadline, served).await.is_err() && self.asked.is_none() {
            tracing::warn!("the exit timeout has passed with sequences still live");
        }
    }
}

pub struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

pub struct Stop {
    /// SIGTERM, from a supervisor, and not Ctrl-C from someone who is waiting.
    pub is_orderly: bool,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let listen =
            |kind| unix::signal(kind).map_err(|e| Error::internal(format!("cannot catch signals: {e}")));
        Ok(Self { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop { is_orderly: true },
            _ = self.interrupt.recv() => Stop { is_orderly: false },
        }
    }

    async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            _ = self.next() => None,
        }
    }
}
