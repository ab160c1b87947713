//! The threads that talk to stores. They are apart from the server's, so no download delays a request.

use std::sync::{LazyLock, mpsc};

use infermux_model::{Error, Result};
use infermux_system::environment;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    // It is already there if the server's own TLS came first.
    let _ = infermux_tls::provider().install_default();
    let threads = environment::cores().clamp(2, 4);
    Builder::new_multi_thread().worker_threads(threads).thread_name("store").enable_all().build()
});

/// Waits for `work`. Unlike `block_on`, it may be called from any thread.
pub fn run<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let runtime =
        RUNTIME.as_ref().map_err(|error| Error::internal(format!("cannot start threads: {error}")))?;
    let (sender, receiver) = mpsc::channel();
    runtime.spawn(async move { sender.send(work.await).is_ok() });
    receiver.recv().unwrap_or_else(|_| Err(crashed()))
}

pub fn crashed() -> Error {
    Error::internal("the store's client crashed; the log says where")
}
