//! Stops the server without failing a request.
//!
//! Load balancers learn of a stop some time after the signal. So the server first turns unready
//! and goes on serving, then waits for its live sequences to end, then closes its ports, finishes
//! the requests and streams that it has, and unloads its models.

use std::time::Duration;

use infermux_engine::{Error, Result, Server};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::net::Ports;

/// Also how long a connection made during the delay is kept, so clients do not reconnect in a spin.
const DRAIN_POLL: Duration = Duration::from_millis(250);
/// How long connections are drained after the last sequence has ended, before they are closed.
const DRAIN_NOTICE: Duration = Duration::from_millis(500);
/// The least time for running requests to finish in, even if sequences have used up the exit timeout.
const LEAST_CLOSE_TIME: Duration = Duration::from_millis(200);
/// The least time for models to unload in, even if requests have used up the exit timeout.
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
    /// A stop that is not graceful waits only for running requests. Each further signal skips the
    /// stage that it comes in.
    pub async fn run(self, server: &Server, ports: Ports, signals: &mut Signals, is_graceful: bool) {
        server.drain();
        let mut drain = ConnectionDrain { server, ports: &ports, draining_since: None };
        if is_graceful {
            tracing::info!(seconds = self.delay.as_secs_f64(), "stopping: unready, and still serving");
            signals.unless_signalled(timeout(self.delay, drain.serve_until(|_| false))).await;
        }
        let deadline = Instant::now() + self.timeout;
        server.refuse_new_sequences();
        if is_graceful {
            signals.unless_signalled(drain.wait_for_sequences(deadline, self.delay.min(DRAIN_NOTICE))).await;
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

/// Asks clients to reconnect elsewhere, but not while a sequence is live: the connection may be all that
/// brings its next step to this replica.
struct ConnectionDrain<'a> {
    server: &'a Server,
    ports: &'a Ports,
    /// `None` while a sequence is live.
    draining_since: Option<Instant>,
}

impl ConnectionDrain<'_> {
    /// `is_over` is given how long connections have been draining, if they are.
    async fn serve_until(&mut self, is_over: impl Fn(Option<Duration>) -> bool) {
        loop {
            let has_no_sequences = self.server.unfinished_sequences() == 0;
            self.ports.set_draining(has_no_sequences);
            self.draining_since = has_no_sequences.then(|| self.draining_since.unwrap_or_else(Instant::now));
            if is_over(self.draining_since.map(|since| since.elapsed())) {
                return;
            }
            sleep(DRAIN_POLL).await;
        }
    }

    /// Serves until no sequence is live, and connections have drained for `notice`.
    async fn wait_for_sequences(&mut self, deadline: Instant, notice: Duration) {
        let sequences = self.server.unfinished_sequences();
        if sequences > 0 {
            tracing::info!(sequences, "stopping: waiting for live sequences, and starting no more");
        }
        let served = self.serve_until(|drained_for| drained_for.is_some_and(|time| time >= notice));
        if timeout_at(deadline, served).await.is_err() && self.draining_since.is_none() {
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
    pub is_graceful: bool,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let listen =
            |kind| unix::signal(kind).map_err(|e| Error::internal(format!("cannot catch signals: {e}")));
        Ok(Self { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop { is_graceful: true },
            _ = self.interrupt.recv() => Stop { is_graceful: false },
        }
    }

    async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            _ = self.next() => None,
        }
    }
}
