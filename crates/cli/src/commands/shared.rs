//! Flags of ours that `serve` and the drop-in commands have in common.

use std::time::Duration;

use infermux_engine::{Error, Loading, Result};

use super::lifecycle::LifecycleFlags;
use super::stores::StoreFlags;
use crate::units;

/// How often folders are looked at, unless a flag says otherwise.
pub const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args, Debug)]
pub struct SharedFlags {
    /// Which end of `priority` is the most urgent
    #[arg(long, value_name = "ORDER", default_value = "low-first")]
    priority_order: PriorityOrder,

    /// How long to go on taking requests after SIGTERM, while unready
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = units::seconds)]
    pub drain_delay_secs: Duration,

    #[command(flatten)]
    pub lifecycle: LifecycleFlags,

    #[command(flatten)]
    pub stores: StoreFlags,
}

#[derive(clap::ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
enum PriorityOrder {
    /// 1 is the most urgent, as in Triton
    LowFirst,
    HighFirst,
}

impl SharedFlags {
    pub fn high_priority_first(&self) -> bool {
        self.priority_order == PriorityOrder::HighFirst
    }
}

#[derive(clap::ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlMode {
    /// Load everything once
    None,
    /// Follow changes to the files
    Poll,
    /// Load and unload through the API
    Explicit,
}

impl ControlMode {
    pub fn loading(self, models: &[String]) -> Result<Loading> {
        match self {
            Self::Explicit if models.len() > 1 && models.iter().any(|name| name == "*") => {
                Err(Error::invalid("--load-model=* loads every model, and takes no other --load-model"))
            }
            Self::Explicit => Ok(Loading::Explicit(models.iter().map(Into::into).collect())),
            _ if models.is_empty() => Ok(Loading::All),
            _ => Err(Error::invalid("--load-model needs --model-control-mode=explicit")),
        }
    }
}

/// `NAME:COUNT[:DEVICE]`. There is one device, the CPU.
pub fn resource(text: &str) -> Result<(String, u32), String> {
    let mut parts = text.split(':');
    let (name, count) = (parts.next().unwrap_or_default(), parts.next().and_then(|count| count.parse().ok()));
    count.map(|count| (name.into(), count)).ok_or_else(|| "write it as NAME:COUNT".into())
}

/// A poll with no pause would take a whole core, and a timeout of 0 would refuse everything.
pub fn nonzero_seconds(text: &str) -> Result<Duration, String> {
    let interval = units::seconds(text)?;
    if interval < Duration::from_millis(10) { Err("it must be at least 0.01".into()) } else { Ok(interval) }
}
