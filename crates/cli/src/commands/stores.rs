//! The flags about object stores, for every command that takes a URL.

use std::path::PathBuf;
use std::time::Duration;

use infermux_engine::storage;
use infermux_store::{Options, Stores};

use crate::units;

const HEADING: &str = "Object stores";

#[derive(clap::Args, Debug)]
pub struct StoreFlags {
    /// Where to keep downloads; servers may share it [default: ~/.cache/infermux/store]
    #[arg(long, value_name = "FOLDER", help_heading = HEADING)]
    store_cache_dir: Option<PathBuf>,

    /// Evict the downloads that no server has loaded, to keep the cache under this
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = units::bytes)]
    #[arg(help_heading = HEADING)]
    store_cache_size: u64,

    /// How long a version's objects must be left alone before it counts as uploaded
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = units::seconds)]
    #[arg(help_heading = HEADING)]
    store_settle_secs: Duration,

    /// Let a client's ReloadConfig name URLs under this one, beyond the buckets in use. Repeatable
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    store_allow: Vec<String>,

    /// Check downloads by size and ETag alone, for a store whose ETags only look like digests
    #[arg(long, help_heading = HEADING)]
    no_store_checksums: bool,
}

impl StoreFlags {
    /// Comes before any file is read, since that may be in a store too.
    pub fn install(&self) {
        self.install_with_poll(None);
    }

    /// `poll` is how often a store is listed, if not at each look at the folders.
    pub fn install_with_poll(&self, poll: Option<Duration>) {
        storage::install(Box::new(Stores::new(Options {
            cache_folder: self.store_cache_dir.clone(),
            cache_bytes: self.store_cache_size,
            settle: self.store_settle_secs,
            poll: poll.unwrap_or_default(),
            verifies_checksums: !self.no_store_checksums,
            allowed: self.store_allow.clone(),
            choose_hub_files: crate::runtimes::choose_hub_files,
        })));
    }
}
