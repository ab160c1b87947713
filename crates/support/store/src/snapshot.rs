//! What a root held at its last listing, and which of its objects may belong to an unfinished upload.
//!
//! A store shows each object whole, but not each folder. So a change counts as settled only when a
//! listing begun some time later has found nothing more. That time is measured on our own clock:
//! an object that was uploaded in parts bears the time at which its upload began.
//!
//! Nothing here touches a network or reads a clock.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::{Duration, Instant, SystemTime};

use infermux_system::storage::LONGEST_QUIET;

use crate::address::join;
use crate::source::{Item, Items};

pub struct Snapshot {
    items: Items,
    /// Of each path that lately appeared, changed or vanished.
    changes: BTreeMap<String, Change>,
    /// The least that any version must have been left alone.
    settle: Duration,
    /// When the last listing that changed anything began. One that began earlier is out of date.
    latest: Option<Instant>,
}

struct Change {
    at: Instant,
    /// How long after it a listing found no further one.
    quiet_for: Duration,
}

impl Snapshot {
    /// With nothing to compare them to, the objects' own times must do.
    pub fn first(items: Items, settle: Duration, now: Instant, wall_clock: SystemTime) -> Self {
        let changes = items.iter().filter_map(|(path, item)| {
            let age = wall_clock.duration_since(item.modified?).unwrap_or_default();
            let change = Change { at: now.checked_sub(age)?, quiet_for: age };
            (age < settle.max(LONGEST_QUIET)).then(|| (path.clone(), change))
        });
        Self { changes: changes.collect(), items, settle, latest: None }
    }

    /// The objects at or under `path`, by their paths below it.
    pub fn under<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a Item)> {
        under(&self.items, path)
    }

    /// When to list again before trusting the `wanted` objects under `path`, if they have not yet been
    /// seen to be left alone for `quiet`.
    pub fn settles_at(&self, path: &str, wanted: &dyn Fn(&str) -> bool, quiet: Duration) -> Option<Instant> {
        let quiet = quiet.max(self.settle);
        let unsettled =
            under(&self.changes, path).filter(|(below, it)| it.quiet_for < quiet && wanted(below));
        unsettled.map(|(_, change)| change.at + quiet).max()
    }

    /// Takes in a listing of `path`.
    pub fn amend(&mut self, path: &str, listed: Items, began: Instant, ended: Instant) {
        if self.latest.is_some_and(|latest| began < latest) {
            return;
        }
        self.changes.retain(|whole, change| {
            let below = whole.strip_prefix(path);
            if below.is_some_and(|below| path.is_empty() || below.is_empty() || below.starts_with('/')) {
                change.quiet_for = change.quiet_for.max(began.saturating_duration_since(change.at));
            }
            change.quiet_for < self.settle.max(LONGEST_QUIET)
        });
        let gone = self.under(path).filter(|(below, _)| !listed.contains_key(*below));
        let mut changes: Vec<_> = gone.map(|(below, _)| (join(path, below), None)).collect();
        for (below, item) in listed {
            let whole = join(path, &below);
            if self.items.get(&whole).is_none_or(|known| known.version() != item.version()) {
                changes.push((whole, Some(item)));
            }
        }
        for (whole, item) in changes {
            self.latest = Some(began);
            self.changes.insert(whole.clone(), Change { at: ended, quiet_for: Duration::ZERO });
            match item {
                Some(item) => self.items.insert(whole, item),
                None => self.items.remove(&whole),
            };
        }
    }
}

fn under<'a, T>(map: &'a BTreeMap<String, T>, path: &'a str) -> impl Iterator<Item = (&'a str, &'a T)> {
    let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
    let itself = map.get(path).filter(|_| !path.is_empty()).map(|value| ("", value));
    let onward = map.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
    itself.into_iter().chain(onward.map_while(move |(key, value)| Some((key.strip_prefix(&*prefix)?, value))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTLE: Duration = Duration::from_secs(2);

    fn items(paths: &[&str]) -> Items {
        let old = Item { modified: Some(SystemTime::UNIX_EPOCH), ..Item::default() };
        paths.iter().map(|path| (path.to_string(), old.clone())).collect()
    }

    fn start(paths: &[&str]) -> (Snapshot, impl Fn(u64) -> Instant + use<>) {
        let zero = Instant::now();
        let snapshot = Snapshot::first(items(paths), SETTLE, zero, SystemTime::now());
        (snapshot, move |seconds| zero + Duration::from_secs(seconds))
    }

    #[test]
    fn a_folder_holds_nothing_of_its_namesakes() {
        let (snapshot, _) = start(&["m-2/x", "m/1/a", "m/10/b", "m0"]);
        let paths = |path| snapshot.under(path).map(|(below, _)| below).collect::<Vec<_>>();
        assert_eq!((paths("m"), paths("m/1"), paths("m0")), (vec!["1/a", "10/b"], vec!["a"], vec![""]));
        assert_eq!(paths("").len(), 4);
    }

    #[test]
    fn an_upload_settles_only_when_a_later_listing_finds_no_more() {
        let (mut snapshot, at) = start(&["m/1/a"]);
        let settles_at = |snapshot: &Snapshot, path| snapshot.settles_at(path, &|_| true, Duration::ZERO);
        snapshot.amend("", items(&["m/1/a", "m/2/a"]), at(10), at(10));
        assert_eq!((settles_at(&snapshot, "m/1"), settles_at(&snapshot, "m/2")), (None, Some(at(12))));
        snapshot.amend("m", items(&["1/a", "2/a", "2/b"]), at(12), at(13));
        snapshot.amend("", items(&["m/1/a", "m/2/a", "m/2/b"]), at(14), at(16));
        assert_eq!(settles_at(&snapshot, "m/2"), Some(at(15)));
        snapshot.amend("", items(&["m/1/a", "m/2/a", "m/2/b"]), at(15), at(15));
        assert_eq!(settles_at(&snapshot, "m/2"), None);
        snapshot.amend("", items(&["m/1/a", "m/2/b"]), at(20), at(20));
        assert_eq!(settles_at(&snapshot, "m/2"), Some(at(22)));
    }

    #[test]
    fn what_has_settled_for_a_model_file_may_not_have_for_code() {
        let (mut snapshot, at) = start(&["m/1/a"]);
        let for_code = |snapshot: &Snapshot| snapshot.settles_at("m", &|_| true, Duration::from_secs(5));
        assert_eq!(for_code(&snapshot), None);
        for seconds in [10, 13] {
            snapshot.amend("", items(&["m/1/a", "m/2/a"]), at(seconds), at(seconds));
        }
        assert_eq!(
            (snapshot.settles_at("m", &|_| true, Duration::ZERO), for_code(&snapshot)),
            (None, Some(at(15)))
        );
        snapshot.amend("m", items(&["1/a", "2/a"]), at(15), at(15));
        assert_eq!(for_code(&snapshot), None);
    }

    #[test]
    fn a_slow_listing_does_not_undo_a_later_one() {
        let (mut snapshot, at) = start(&["m/1/a"]);
        snapshot.amend("m", items(&["1/a", "1/b"]), at(2), at(3));
        snapshot.amend("", items(&["m/1/a"]), at(1), at(4));
        assert_eq!(snapshot.under("m/1").count(), 2);
    }

    #[test]
    fn a_store_whose_clock_is_ahead_costs_one_wait() {
        let (now, wall_clock) = (Instant::now(), SystemTime::now());
        let item = Item { modified: Some(wall_clock + Duration::from_secs(3600)), ..Item::default() };
        let snapshot = Snapshot::first([("a".into(), item)].into(), SETTLE, now, wall_clock);
        assert_eq!(snapshot.settles_at("", &|_| true, Duration::ZERO), Some(now + SETTLE));
    }
}
