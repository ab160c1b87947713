//! Says which loads are taking long, so that a slow start does not look like a hang.

use std::time::Duration;

use infermux_engine::{Server, VersionState};
use tokio::time::Instant;

const FIRST: Duration = Duration::from_secs(3);
const THEN_EVERY: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 4;

/// Runs `wait`, and meanwhile gives `print_line` a line now and then. Whole lines suit a terminal and a pod's log alike.
pub async fn with_progress<T>(
    server: &Server,
    wait: impl Future<Output = T>,
    print_line: impl Fn(&str),
) -> T {
    let started = Instant::now();
    let mut ticks = tokio::time::interval_at(started + FIRST, THEN_EVERY);
    let mut wait = std::pin::pin!(wait);
    loop {
        tokio::select! {
            done = &mut wait => return done,
            _ = ticks.tick() => line(server, started.elapsed()).iter().for_each(|line| print_line(line)),
        }
    }
}

fn line(server: &Server, elapsed: Duration) -> Option<String> {
    let report = server.report();
    let loading: Vec<&str> = report
        .iter()
        .filter(|status| status.state == VersionState::Loading)
        .map(|status| &*status.name)
        .collect();
    let more = if loading.len() > MAX_NAMED { ", …" } else { "" };
    let names = loading[..loading.len().min(MAX_NAMED)].join(", ");
    let (done, all, seconds) = (report.len() - loading.len(), report.len(), elapsed.as_secs());
    (done < all).then(|| format!("still loading {names}{more} after {seconds} s; {done} of {all} done"))
}
