//! The Unix socket by which a client's messages reach the worker that accepted its WebSocket.
//!
//! Each message is its kind, its length and its bytes. The socket's end with no closing message
//! means that the server is restarting. `infermux._service.websocket` reads them.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use bytes::Buf;
use infermux_engine::{Error, Result};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};

pub const TEXT: u8 = b't';
pub const BINARY: u8 = b'b';
/// Its bytes are a code, and then a reason.
pub const CLOSE: u8 = b'c';

const FILE_NAME: &str = "inbox";
/// The worker connects before it accepts, so this timeout expires only if the worker has failed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A socket in a private folder, which exists only during the handshake.
pub struct InboxListener {
    listener: UnixListener,
    folder: TempDir,
}

impl InboxListener {
    pub fn new() -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("infermux-").permissions(private).tempdir();
        let folder = folder.map_err(unusable)?;
        Ok(Self { listener: UnixListener::bind(folder.path().join(FILE_NAME)).map_err(unusable)?, folder })
    }

    pub fn path(&self) -> String {
        self.folder.path().join(FILE_NAME).to_string_lossy().into_owned()
    }

    pub async fn accept(self) -> Result<Inbox> {
        let accepted = tokio::time::timeout(CONNECT_TIMEOUT, self.listener.accept()).await;
        Ok(Inbox(accepted.unwrap_or_else(|late| Err(late.into())).map_err(unusable)?.0))
    }
}

fn unusable(error: io::Error) -> Error {
    tracing::error!("a WebSocket needs a Unix socket in the temporary folder, TMPDIR: {error}");
    Error::internal("the WebSocket could not be connected to a worker")
}

pub struct Inbox(UnixStream);

impl Inbox {
    /// Waits while the application is not reading, and so holds the client back.
    pub async fn put(&mut self, kind: u8, bytes: &[u8]) -> io::Result<()> {
        let mut head = [kind, 0, 0, 0, 0];
        head[1..].copy_from_slice(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes());
        self.0.write_all_buf(&mut Buf::chain(&head[..], bytes)).await
    }
}
