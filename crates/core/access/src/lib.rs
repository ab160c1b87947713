//! Who may do what: API keys, their scopes, models and rates, and Triton's restricted APIs.
//!
//! A request is admitted once, for its [`Operation`], before its body is read. Which model it means
//! may be known only later, so a key that is limited to some models is served through
//! `Server::seen_by`, where the others do not exist. No front end checks
//! anything, and so none can forget to.

mod file;
mod key;
mod operation;
mod restrictions;

use std::time::Duration;

pub use file::KeyFile;
use infermux_model::Error;
pub use key::{Key, KeyEntry, KeyName, Keys};
pub use operation::{Operation, Scope};
pub use restrictions::Restrictions;

/// Why a request was refused.
#[derive(Debug)]
pub struct Refusal {
    pub error: Error,
    /// When a request that is over its key's rate would be accepted.
    pub retry_after: Option<Duration>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, retry_after: None }
    }
}
