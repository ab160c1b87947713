//! Stops the server without failing a request.
//!
//! Load balancers learn of a stop some time after the signal. So the server first turns unready
//! and goes on serving, then closes its ports, finishes what it has, and unloads its models.

use std::time::Duration;

use infermux_core::{Error, Result, Server};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, timeout_at};

use crate::net::Bound;

/// What models get to unload in, even if requests have used up the exit timeout.
const LEAST_UNLOAD_TIME: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    /// How long to go on taking requests after SIGTERM.
    pub delay: Duration,
    /// How long running requests and unloads may then take.
    pub timeout: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Duration::from_secs(2), timeout: Duration::from_secs(30) }
    }
}

impl Shutdown {
    /// Each further signal skips the stage that it comes in.
    pub async fn run(self, server: &Server, ports: Bound, signals: &mut Signals, with_delay: bool) {
        server.drain();
        ports.drain();
        if with_delay {
            tracing::info!(seconds = self.delay.as_secs_f64(), "stopping: unready, and still serving");
            tokio::select! {
                () = sleep(self.delay) => {}
                _ = signals.next() => {}
            }
        }
        let deadline = Instant::now() + self.timeout;
        let finish = async {
            if timeout_at(deadline, ports.close()).await.is_err() {
                tracing::warn!("the exit timeout has passed with requests still running");
            }
            if timeout_at(deadline.max(Instant::now() + LEAST_UNLOAD_TIME), server.stop()).await.is_err() {
                tracing::warn!("the exit timeout has passed with models still loaded");
            }
        };
        tokio::select! {
            () = finish => {}
            _ = signals.next() => tracing::warn!("exiting at once, on a further signal"),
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
}
