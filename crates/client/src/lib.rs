//! A client for any KServe V2 server: single calls with inputs from files, and measured load. It also chats
//! with any server that has OpenAI's API.

mod client;
mod connection;
mod conversation;
mod error;
pub mod files;
pub mod load;
mod protocol;
mod target;

pub use client::{Client, call};
pub use conversation::Conversation;
pub use error::{Error, Result};
pub use http::Method;
pub use protocol::{Protocol, RequestedOutput, Spec};
pub use target::Target;

/// The most that one file, one request or one answer may hold.
const MAX_BYTES: usize = 2 << 30;
