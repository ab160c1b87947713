//! The objects of one model that have been fetched, which stand in for a listing during an outage.
//!
//! A listing itself would not do: it may show a version that was half uploaded, or never downloaded.
//! Here a version comes and goes whole. The fields are those of a record on disk, so changing one
//! changes the format in `records`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::address::{is_safe_path, join};
use crate::source::{Item, Items};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// Below the root.
    path: String,
    /// By the name of each numbered folder.
    versions: BTreeMap<String, Entries>,
    /// What is in no numbered folder.
    shared: Entries,
    /// The weights of a lone ONNX graph, which no listing shows.
    external: Vec<Entry>,
}

/// By their paths below the model.
type Entries = BTreeMap<String, Entry>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    key: String,
    bytes: u64,
    etag: Option<String>,
    modified: Option<SystemTime>,
    is_lone: bool,
}

impl From<&Item> for Entry {
    fn from(item: &Item) -> Self {
        let (bytes, etag, modified) = item.version();
        Self { key: item.key.clone(), bytes, etag: etag.map(String::from), modified, is_lone: item.is_lone }
    }
}

impl From<&Entry> for Item {
    fn from(entry: &Entry) -> Self {
        let Entry { key, bytes, etag, modified, is_lone } = entry.clone();
        Self { key, bytes, etag, modified, is_lone, checksum: None }
    }
}

impl Inventory {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether every path stays inside the folder that it is joined to.
    pub fn is_safe(&self) -> bool {
        let paths = self.versions.values().chain([&self.shared]).flat_map(Entries::keys);
        paths.chain([&self.path]).all(|path| path.is_empty() || is_safe_path(path))
    }

    /// Takes in one fetch. `is_listed` says whether anything is at or under a path below the root.
    pub fn add(&mut self, fetched: &[(String, Item)], external: &[Item], is_listed: impl Fn(&str) -> bool) {
        self.shared.retain(|below, _| is_listed(&join(&self.path, below)));
        let mut versions = BTreeMap::<String, Entries>::new();
        for (below, item) in fetched {
            let entries = match below.split_once('/') {
                Some((first, _)) if first.bytes().all(|byte| byte.is_ascii_digit()) => {
                    versions.entry(first.into()).or_default()
                }
                _ => &mut self.shared,
            };
            entries.insert(below.clone(), item.into());
        }
        self.versions.extend(versions);
        self.external = external.iter().map(Entry::from).collect();
    }

    /// Drops the versions that have been deleted, and returns whether anything is left.
    pub fn retain_listed(&mut self, is_listed: impl Fn(&str) -> bool) -> bool {
        let path = self.path.clone();
        is_listed(&path) && self.retain_versions(|name, _| is_listed(&join(&path, name)))
    }

    /// Drops the versions that have lost an object to eviction, and returns whether anything is left.
    pub fn retain_cached(&mut self, is_cached: impl Fn(&Item) -> bool) -> bool {
        let is_here = |entry: &Entry| is_cached(&entry.into());
        self.shared.values().chain(&self.external).all(is_here)
            && self.retain_versions(|_, entries| entries.values().all(is_here))
    }

    fn retain_versions(&mut self, keep: impl Fn(&str, &Entries) -> bool) -> bool {
        let is_lone = self.versions.is_empty();
        self.versions.retain(|name, entries| keep(name, entries));
        is_lone || !self.versions.is_empty()
    }

    /// By their paths below the root.
    pub fn items(&self) -> Items {
        let entries = self.versions.values().chain([&self.shared]).flatten();
        entries.map(|(below, entry)| (join(&self.path, below), entry.into())).collect()
    }

    /// By their keys.
    pub fn external(&self) -> Items {
        self.external.iter().map(|entry| (entry.key.clone(), entry.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(model: &mut Inventory, paths: &[&str], listed: &[&str]) {
        let item = |path: &&str| (path.to_string(), Item { key: path.to_string(), ..Item::default() });
        model.add(&paths.iter().map(item).collect::<Vec<_>>(), &[], among(listed));
    }

    fn among(listed: &[&str]) -> impl Fn(&str) -> bool {
        |path| listed.iter().any(|key| format!("{key}/").starts_with(&format!("{path}/")))
    }

    fn paths(model: &Inventory) -> Vec<String> {
        model.items().into_keys().collect()
    }

    #[test]
    fn a_version_stays_whole_until_all_of_it_is_deleted() {
        let mut model = Inventory::new("m");
        fetch(&mut model, &["1/a", "config"], &["m/config"]);
        fetch(&mut model, &["2/a", "2/b", "config"], &["m/config"]);
        assert!(model.retain_listed(among(&["m/2/b", "m/3/a", "m/config"])));
        assert_eq!(paths(&model), ["m/2/a", "m/2/b", "m/config"]);
        assert!(!model.retain_listed(among(&["m/3/a", "m/config"])));
    }

    #[test]
    fn a_second_fetch_leaves_nothing_of_the_first() {
        let mut model = Inventory::new("m");
        fetch(&mut model, &["1/a", "1/b", "config"], &["m/config"]);
        fetch(&mut model, &["1/a"], &["m/1/a"]);
        assert_eq!(paths(&model), ["m/1/a"]);
    }

    #[test]
    fn an_evicted_object_costs_the_versions_that_need_it() {
        let mut model = Inventory::new("m");
        fetch(&mut model, &["1/a", "1/b", "config"], &["m/config"]);
        fetch(&mut model, &["2/a", "config"], &["m/config"]);
        assert!(model.retain_cached(|item| item.key != "1/b"));
        assert_eq!(paths(&model), ["m/2/a", "m/config"]);
        assert!(!model.retain_cached(|item| item.key != "config"));
    }
}
