//! Keeps long decodes and encodes from delaying the other connections of an I/O thread.

use std::sync::LazyLock;

use futures_util::future::{Either, ready};
use infermux_engine::{Error, Result};
use tokio::sync::Semaphore;

/// About half a millisecond of JSON. Below it, the hand-off costs more than it spares.
const INLINE_BYTES: usize = 192 << 10;

/// More threads than cores would only hold more half-decoded bodies in memory.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// Runs `work`, which goes through about `bytes` bytes: at once if that is few, else on another thread.
pub fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    if bytes <= INLINE_BYTES {
        return Either::Left(ready(work()));
    }
    Either::Right(Box::pin(async {
        let permit = CORES.acquire().await;
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        task.await.map_err(|_| Error::internal("the server failed while converting the data"))?
    }))
}
