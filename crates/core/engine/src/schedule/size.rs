//! Decides how many waiting requests make the next batch, by Triton's preferred sizes and queue delay.

use std::time::Instant;

use infermux_model::scheduling::SizeRules;

use super::after;

/// Given the rows and arrival of each request that could join a batch, in order, says how many
/// of them run now, or else until when they wait for more, which they do only if they `may_wait`.
pub(super) fn cut(
    rules: &SizeRules,
    now: Instant,
    max_rows: usize,
    may_wait: bool,
    queue: impl Iterator<Item = (usize, Instant)>,
) -> Result<usize, Instant> {
    let largest = rules.preferred.iter().max().map_or(max_rows, |&size| size.min(max_rows));
    let (mut count, mut total, mut oldest, mut preferred) = (0, 0usize, now, None);
    for (rows, arrived) in queue {
        let grown = total.saturating_add(rows);
        // No preferred size can be reached any more, so there is nothing to wait for.
        if count > 0 && grown > largest {
            preferred.get_or_insert(count);
            if grown > max_rows {
                break;
            }
        }
        (count, total, oldest) = (count + 1, grown, oldest.min(arrived));
        if total == largest || rules.preferred.contains(&total) {
            preferred = Some(count);
        }
    }
    let due = after(oldest, rules.delay);
    let waited_in_full = !rules.delay.is_zero() && due <= now;
    match preferred {
        Some(count) if !waited_in_full => Ok(count),
        _ if !may_wait || total >= largest || due <= now => Ok(count),
        _ => Err(due),
    }
}
