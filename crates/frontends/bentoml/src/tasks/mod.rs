//! Requests that are answered later, and their results.
//!
//! A task is on disk before its id is given out, and is marked as running there before a worker
//! gets it. So whenever the server dies, no accepted task is forgotten and none runs twice.
//!
//! Replicas may share the database. Each runs the tasks that it accepted, since it alone has their
//! credentials, and those that a dead replica left queued.

mod actions;
mod capacity;
mod credentials;
mod database;
mod error;
mod folder;
mod record;
mod replica;
mod runner;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use actions::answer;
pub use folder::folder_of;
pub use runner::run_queued;
use tokio::sync::{Mutex, Notify, Semaphore};

use self::database::{Database, LIMITS};
use self::error::{Result, StorageError};

/// How long a caller waits for its turn at the database.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// How many large results may be gathered in memory at once.
const LARGE_RESULTS: usize = 2;

/// One service's tasks. They outlive a reload.
pub struct Tasks {
    /// `None` if no folder was named and the user has no home.
    folder: Option<PathBuf>,
    database: Arc<Mutex<Option<Database>>>,
    /// Tells the runner that a task was queued or cancelled.
    changed: Notify,
    large_results: Semaphore,
    last_logged: parking_lot::Mutex<Option<(String, Instant)>>,
}

impl Tasks {
    /// Touches no file.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            database: Arc::default(),
            changed: Notify::new(),
            large_results: Semaphore::new(LARGE_RESULTS),
            last_logged: parking_lot::Mutex::default(),
        }
    }

    /// Gives `None` if there is no database yet.
    async fn with_existing<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.with(false, work).await
    }

    /// Does `work` on a thread that may block. Callers wait their turn without one.
    async fn with<T: Send + 'static>(
        &self,
        creates: bool,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let outcome = async {
            let Some(folder) = self.folder.clone() else {
                return if creates { Err(StorageError::NoHome) } else { Ok(None) };
            };
            let turn = tokio::time::timeout(LONGEST_WAIT, Arc::clone(&self.database).lock_owned());
            let mut database = turn.await.map_err(|_| StorageError::Busy)?;
            let blocking = tokio::task::spawn_blocking(move || {
                database.take_if(|database| database.was_removed());
                if database.is_none() && (creates || Database::exists(&folder)?) {
                    *database = Some(Database::open(&folder, LIMITS, SystemTime::now())?);
                }
                database.as_mut().map(work).transpose()
            });
            blocking.await.map_err(std::io::Error::other)?
        };
        outcome.await.inspect_err(|cause| self.log(cause))
    }

    /// A lasting error recurs twice a second, and is logged once a minute.
    fn log(&self, cause: &StorageError) {
        let (text, mut last) = (cause.to_string(), self.last_logged.lock());
        if last.as_ref().is_none_or(|(logged, at)| *logged != text || at.elapsed() > LOG_AGAIN_AFTER) {
            let place = self.folder.as_ref().map(|it| format!(" in {}", it.display())).unwrap_or_default();
            tracing::error!("cannot keep tasks{place}: {text}; hint: {}", cause.remedy());
            *last = Some((text, Instant::now()));
        }
    }
}

/// Without keys, an id is all that guards a result, so it comes from the system's generator.
fn new_id() -> Result<String> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new())
        .map_err(|_| std::io::Error::other("the system gives no random numbers"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes.expose())))
}
