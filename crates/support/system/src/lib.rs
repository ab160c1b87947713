//! What the process takes from its machine. The state here belongs to the process, not to a server.

pub mod cores;
pub mod environment;
pub mod files;
pub mod interpose;
pub mod memory;
pub mod storage;
pub mod transient;
pub mod units;
pub mod watchdog;
