//! How much more memory this process and its workers can take, as Linux tells it.
//!
//! Cached files do not count as used, since the kernel drops them before it kills anything.
//!
//! Runs and their answers share that room through one account. Allocators [`charge`] it for the run on
//! their thread, and other code takes a [`Reservation`].

mod account;
mod blocks;
mod ledger;
mod meter;
mod metered;
mod processes;
mod system_heap;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

pub use account::{Reservation, configure, start_afresh};
pub(crate) use account::{has_all_room, has_room, held, is_busy, make_room, measure, shortage};
pub use blocks::{Block, usable_size};
pub use ledger::Shortage;
pub(crate) use meter::metered;
pub use meter::{Member, SharedMeter, charge, charge_anyway, expect, is_in_run, refund, was_refused};
pub use metered::{Metered, Metering};
pub use processes::Processes;
pub use system_heap::ModelChange;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    pub free: u64,
    pub limit: u64,
    /// What sets the limit, for a message.
    pub source: &'static str,
}

impl Room {
    const UNLIMITED: Self = Self { free: 1 << 60, limit: 1 << 60, source: "the system" };
}

/// Where one version of cgroups keeps its figures.
struct Hierarchy {
    /// How `/proc/self/cgroup` names it.
    controller: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    cache: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file ", "inactive_file "],
    },
    Hierarchy {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file ", "total_inactive_file "],
    },
];

/// Under the tightest of the cgroups' limits and the operator's own. `None` if there is no limit.
pub fn room(own_limit: Option<u64>) -> Option<Room> {
    let root = Path::new("/");
    let own = own_limit.and_then(|limit| {
        let used = held_by_process_tree(root, std::process::id())?;
        Some(Room { free: limit.saturating_sub(used), limit, source: "--memory-limit" })
    });
    own.into_iter().chain(in_cgroups(root)).min_by_key(|room| room.free)
}

/// As [`room`], and never more than the machine has available.
fn room_for_runs(own_limit: Option<u64>) -> Room {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let machine = number_after(&meminfo, "MemAvailable:").zip(number_after(&meminfo, "MemTotal:"));
    let machine =
        machine.map(|(free, all)| Room { free: free << 10, limit: all << 10, source: "the machine" });
    room(own_limit).into_iter().chain(machine).min_by_key(|room| room.free).unwrap_or(Room::UNLIMITED)
}

/// The memory limit of the container, if there is one.
pub fn container_memory() -> Option<u64> {
    room(None).map(|room| room.limit)
}

/// A size from a file under `/proc`, such as `MemTotal:` from `meminfo`.
pub fn proc_bytes(file: &str, key: &str) -> Option<u64> {
    number_after(&fs::read_to_string(Path::new("/proc").join(file)).ok()?, key)?.checked_mul(1024)
}

fn in_cgroups(root: &Path) -> Option<Room> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let mut rooms = Vec::new();
    for (controllers, path) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
    {
        let is_named = |it: &&Hierarchy| controllers.split(',').any(|name| name == it.controller);
        let Some(hierarchy) = HIERARCHIES.iter().find(is_named) else { continue };
        // A parent's limit binds too, and a container may see its own group mounted as the top one.
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        rooms.extend(groups.filter_map(|group| hierarchy.room(&root.join(hierarchy.mount).join(group))));
    }
    rooms.into_iter().min_by_key(|room| room.free)
}

impl Hierarchy {
    fn room(&self, group: &Path) -> Option<Room> {
        let read = |file| fs::read_to_string(group.join(file)).ok();
        let number = |file| read(file)?.trim().parse::<u64>().ok();
        let (limit, usage, details) = (number(self.limit)?, number(self.usage)?, read("memory.stat")?);
        let cached = self.cache.iter().filter_map(|key| number_after(&details, key)).sum();
        Some(Room { free: limit.saturating_sub(usage.saturating_sub(cached)), limit, source: "the cgroup" })
    }
}

/// What a process and its descendants hold that no file backs.
fn held_by_process_tree(root: &Path, top: u32) -> Option<u64> {
    let mut children = BTreeMap::<u64, Vec<(u64, u64)>>::new();
    let mut tree = Vec::new();
    for entry in fs::read_dir(root.join("proc")).ok()?.flatten() {
        let Some(id) = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok()) else { continue };
        let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
        let kibibytes: u64 =
            ["RssAnon:", "RssShmem:"].iter().filter_map(|key| number_after(&status, key)).sum();
        match number_after(&status, "PPid:") {
            _ if id == u64::from(top) => tree.push((id, kibibytes)),
            Some(parent) => children.entry(parent).or_default().push((id, kibibytes)),
            None => {}
        }
    }
    let mut total = 0;
    while let Some((id, kibibytes)) = tree.pop() {
        total += kibibytes << 10;
        tree.extend(children.remove(&id).unwrap_or_default());
    }
    Some(total)
}

/// The number on the line that starts with `key`.
fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    fn free_and_limit(files: &[(&str, &str)]) -> Option<(u64, u64)> {
        in_cgroups(machine(files).path()).map(|room| (room.free, room.limit))
    }

    #[test]
    fn a_parents_limit_binds_and_cached_files_are_free() {
        let files = [
            ("proc/self/cgroup", "0::/pod/box\n"),
            ("sys/fs/cgroup/pod/box/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "1000\n"),
            ("sys/fs/cgroup/pod/memory.current", "900\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 350\nshmem 50\ninactive_file 200\nactive_file 300\n"),
        ];
        assert_eq!(free_and_limit(&files), Some((600, 1000)));
        assert_eq!(free_and_limit(&files[..2]), None);
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_top() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "700\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
        ];
        assert_eq!(free_and_limit(&files), Some((500, 1000)));
    }

    #[test]
    fn workers_and_their_children_count_and_strangers_do_not() {
        let root = machine(&[
            ("proc/7/status", "PPid:\t1\nRssAnon:\t 1 kB\nRssFile:\t 64 kB\nRssShmem:\t 2 kB\n"),
            ("proc/8/status", "PPid:\t7\nRssAnon:\t 4 kB\n"),
            ("proc/9/status", "PPid:\t8\nRssAnon:\t 8 kB\n"),
            ("proc/10/status", "PPid:\t1\nRssAnon:\t 16 kB\n"),
        ]);
        assert_eq!(held_by_process_tree(root.path(), 7), Some(15 << 10));
    }
}
