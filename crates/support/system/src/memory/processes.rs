//! Measures what worker processes and their descendants hold in memory.

use std::collections::HashMap;
use std::fs;

use super::proc_bytes;

/// Each process's children, as Linux tells them.
pub struct Processes(HashMap<u32, Vec<u32>>);

impl Processes {
    pub fn read() -> Self {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && let Ok(stat) = fs::read(entry.path().join("stat"))
                && let Some(parent) = parent_in(&String::from_utf8_lossy(&stat))
            {
                children.entry(parent).or_default().push(id);
            }
        }
        Self(children)
    }

    /// What `workers` and all that they started hold. `None` if there are none, or one is being replaced.
    pub fn held_by(&mut self, workers: &[u32]) -> Option<u64> {
        let mut total = workers.iter().map(|&id| held_by_one(id)).sum::<Option<u64>>()?;
        let mut parents = workers.to_vec();
        while let Some(parent) = parents.pop() {
            let children = self.0.remove(&parent).unwrap_or_default();
            total += children.iter().filter_map(|&id| held_by_one(id)).sum::<u64>();
            parents.extend(children);
        }
        (!workers.is_empty()).then_some(total)
    }
}

/// A page that several processes share is divided among them, so the figures add up.
fn held_by_one(id: u32) -> Option<u64> {
    proc_bytes(&format!("{id}/smaps_rollup"), "Pss:")
        .or_else(|| proc_bytes(&format!("{id}/status"), "VmRSS:"))
}

/// The program's name comes first, in brackets, and may hold anything.
fn parent_in(stat: &str) -> Option<u32> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_programs_name_cannot_pass_for_its_parent() {
        assert_eq!(super::parent_in("12 (a) S 9 (b) R 7 12 12 0"), Some(7));
    }
}
