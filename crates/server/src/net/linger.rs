//! Stays awake for a lone client that asks again at once.
//!
//! When a model runs in microseconds, most of a round trip goes on putting the thread to sleep and
//! waking it. So a thread whose last answers all went to one client, with no waiting, watches that
//! socket for a moment before it sleeps. A client that does not come back in time is soon no longer
//! waited for, and an idle server never spins.

use std::cell::Cell;
use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// As long as Linux itself polls before it lets a virtual processor halt.
const PATIENCE: Duration = Duration::from_micros(200);
/// A watch that took this long lost the core to another thread, which has more use for it.
const PREEMPTED: Duration = Duration::from_millis(1);
/// How many answers in a row make a client the only one.
const LONE_STREAK: u32 = 16;
/// The most answers that pass with no watch, after watches in vain.
const LONGEST_PAUSE: u32 = 1024;

thread_local! {
    static HABIT: Cell<Habit> = const { Cell::new(Habit::NONE) };
}

/// What one thread has seen of late. A client is known by its port: a mix-up costs only one wait.
#[derive(Debug, Clone, Copy)]
struct Habit {
    client: u16,
    streak: u32,
    /// Answers left with no watch, and how many the next watch in vain brings.
    pause: u32,
    next_pause: u32,
    is_due: bool,
}

impl Habit {
    const NONE: Self = Self { client: 0, streak: 0, pause: 0, next_pause: 0, is_due: false };

    fn answered(&mut self, client: Option<u16>) -> bool {
        self.streak = if client == Some(self.client) { (self.streak + 1).min(2 * LONE_STREAK) } else { 0 };
        self.client = client.unwrap_or_default();
        self.pause = self.pause.saturating_sub(1);
        let is_lone = self.streak >= LONE_STREAK;
        self.is_due = is_lone && self.pause == 0;
        is_lone
    }

    /// One such request now and then is a scheduler looking for company, and ends nothing.
    fn left_waiting(&mut self) {
        self.streak = self.streak.saturating_sub(LONE_STREAK);
        self.is_due = false;
    }

    fn should_wait_for(&mut self, client: u16) -> bool {
        self.client == client && std::mem::take(&mut self.is_due)
    }

    fn watched_for(&mut self, time: Duration) {
        if time <= PATIENCE {
            self.next_pause /= 2;
            return;
        }
        self.next_pause = (2 * self.next_pause + 1).min(LONGEST_PAUSE);
        self.pause = if time < PREEMPTED { self.next_pause } else { LONGEST_PAUSE };
    }
}

fn with_habit<T>(change: impl FnOnce(&mut Habit) -> T) -> T {
    let mut habit = HABIT.get();
    let result = change(&mut habit);
    HABIT.set(habit);
    result
}

/// Notes an answer that was made with no waiting, and says whether its client is the only one.
pub fn answered_at_once(client_port: Option<u16>) -> bool {
    with_habit(|habit| habit.answered(client_port))
}

/// Notes that a request waits for other work, which needs the core more than a watch does.
pub fn left_waiting() {
    with_habit(Habit::left_waiting);
}

pub struct Lingering {
    stream: TcpStream,
    client_port: u16,
    has_written: bool,
}

impl Lingering {
    pub fn new(stream: TcpStream, client_port: u16) -> Self {
        Self { stream, client_port, has_written: false }
    }

    /// Reads nothing: the event loop finds the request by itself, and so does not sleep.
    fn watch(&self) {
        let started = Instant::now();
        while rustix::io::ioctl_fionread(&self.stream) == Ok(0) && started.elapsed() <= PATIENCE {
            std::hint::spin_loop();
        }
        with_habit(|habit| habit.watched_for(started.elapsed()));
    }
}

impl AsyncRead for Lingering {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, out)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.has_written = true;
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        self.has_written = true;
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        if std::mem::take(&mut self.has_written)
            && with_habit(|habit| habit.should_wait_for(self.client_port))
        {
            self.watch();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(clients: impl Iterator<Item = Option<u16>>, comes_back_after: Duration) -> u32 {
        let mut habit = Habit::NONE;
        let mut waits = 0;
        for client in clients {
            match client {
                Some(_) => _ = habit.answered(client),
                None => habit.left_waiting(),
            }
            if habit.should_wait_for(client.unwrap_or(7)) {
                waits += 1;
                habit.watched_for(comes_back_after);
            }
        }
        waits
    }

    #[test]
    fn only_a_lone_client_is_waited_for() {
        assert_eq!(waits([Some(7); 100].into_iter(), PATIENCE), 100 - LONE_STREAK);
        assert_eq!(waits([Some(7), Some(7), Some(8)].into_iter().cycle().take(1000), PATIENCE), 0);
        assert_eq!(waits([Some(7), Some(7), None].into_iter().cycle().take(1000), PATIENCE), 0);
    }

    #[test]
    fn a_slow_client_or_a_busy_core_is_seldom_waited_on() {
        let answers = || std::iter::repeat_n(Some(7), 100 * LONGEST_PAUSE as usize);
        assert_eq!(waits(answers(), 2 * PATIENCE), 108);
        assert_eq!(waits(answers(), PREEMPTED), 100);
    }
}
