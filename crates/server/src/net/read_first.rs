//! Orders a turn of the event loop so that it does its reads together, and then its writes.
//!
//! A write wakes the peer, which leaves the processor's caches and predictors cold. Alternating writes
//! with reads made a small request half as costly again. HTTP/2 has a task for each stream, and gets
//! this order anyway.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

/// How many answers in a row make a client the only one.
const LONE_STREAK: u32 = 16;

thread_local! {
    /// The port of the client that this thread answered last, and how many times in a row it has done so.
    static LAST_CLIENT: Cell<(u16, u32)> = const { Cell::new((0, 0)) };
}

/// Puts the task behind the connections that are already readable, unless its client is the only one.
/// A client is known by its port: a mix-up changes only the order.
pub async fn let_others_read(client_port: Option<u16>) {
    let mut may_write = client_port.is_some_and(is_lone_client);
    poll_fn(|cx| {
        if std::mem::replace(&mut may_write, true) {
            return Poll::Ready(());
        }
        // Unlike tokio's `yield_now`, this makes no system call.
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn is_lone_client(port: u16) -> bool {
    let (last, streak) = LAST_CLIENT.get();
    let streak = if port == last { streak.saturating_add(1) } else { 0 };
    LAST_CLIENT.set((port, streak));
    streak >= LONE_STREAK
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_a_lone_client_is_answered_without_yielding() {
        let at_once = |ports: &[u16]| {
            let ports = ports.iter().cycle().take(100);
            ports.filter_map(|&port| let_others_read(Some(port)).now_or_never()).count()
        };
        assert_eq!(at_once(&[7]), 100 - LONE_STREAK as usize);
        assert_eq!(at_once(&[8, 7, 7]), 0);
    }
}
