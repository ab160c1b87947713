//! Reads and writes single objects, past every cache, for state that the server keeps in a bucket.
//!
//! Every call but [`check`] blocks, and may be made from any thread.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use infermux_model::{Code, Error, Result};
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::sync::Notify;

use super::{Attempt, Bucket, path};
use crate::address::Address;
use crate::source::Sources;
use crate::{faults, threads};

const TIMEOUT: Duration = Duration::from_secs(60);

static SOURCES: LazyLock<Sources> =
    LazyLock::new(|| Sources::new(|_, _, _, _| Err(Error::internal("the hub is never written to"))));

/// Identifies what an object held when it was read.
#[derive(Debug, Clone)]
pub struct Revision(UpdateVersion);

/// Refuses a URL that is malformed, holds a secret, or is not in a bucket.
pub fn check(url: &str) -> Result<()> {
    address(url).map(drop)
}

/// `None` if there is no such object. One larger than `limit` is an error.
pub fn read(url: &str, limit: u64) -> Result<Option<(Bytes, Revision)>> {
    let read = with_bucket(url, move |bucket, key| async move {
        bucket.client.ask(|store| bucket.through(store).read(&key, limit)).await
    });
    match read {
        Err(error) if error.code() == Code::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Writes the object if it is still at `revision`, or for `None` if it does not exist. Says whether it did.
pub fn write_if(url: &str, bytes: Bytes, revision: Option<Revision>) -> Result<bool> {
    put(url, bytes, revision.map_or(PutMode::Create, |Revision(version)| PutMode::Update(version)))
}

pub fn write(url: &str, bytes: Bytes) -> Result<()> {
    put(url, bytes, PutMode::Overwrite).map(drop)
}

/// The paths and sizes of the objects under `url`, in order.
pub fn list(url: &str) -> Result<Vec<(String, u64)>> {
    let items = with_bucket(url, |bucket, key| async move {
        let (bucket, key, progress) = (&bucket, &key, &Notify::new());
        bucket.client.ask(|store| async move { bucket.through(store).list_folder(key, progress).await }).await
    })?;
    Ok(items.into_iter().map(|(path, item)| (path, item.bytes)).collect())
}

/// It is no error if there is no such object.
pub fn delete(url: &str) -> Result<()> {
    with_bucket(url, |bucket, key| async move {
        bucket.client.ask(|store| bucket.through(store).delete(&key)).await
    })
}

fn put(url: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
    with_bucket(url, move |bucket, key| async move {
        bucket.client.ask(|store| bucket.through(store).put(&key, bytes.clone(), mode.clone())).await
    })
}

fn address(url: &str) -> Result<Address> {
    let address = Address::parse(url)?;
    if address.is_hub() {
        return Err(Error::invalid(format!("{url} is on the hub, which cannot be written to"))
            .with_hint("give a folder, or an s3://, gs://, azure:// or as:// URL"));
    }
    Ok(address)
}

fn with_bucket<T, F>(url: &str, work: impl FnOnce(Arc<Bucket>, String) -> F + Send + 'static) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let address = address(url)?;
    threads::run(async move {
        let bucket = SOURCES.bucket(&address)?;
        let ended = tokio::time::timeout(TIMEOUT, work(bucket, address.key.clone())).await;
        ended.unwrap_or_else(|_| Err(faults::stalled())).inspect_err(|error| SOURCES.note(&address, error))
    })
}

impl Attempt {
    async fn read(self, key: &str, limit: u64) -> Result<(Bytes, Revision)> {
        let got = self.store.get_opts(&path(key)?, GetOptions::default()).await;
        let got = got.map_err(|error| faults::of(&error, self.advice))?;
        if got.meta.size > limit {
            return Err(Error::invalid(format!("it is larger than {limit} bytes")));
        }
        let version = UpdateVersion { e_tag: got.meta.e_tag.clone(), version: got.meta.version.clone() };
        Ok((got.bytes().await.map_err(|error| faults::of(&error, self.advice))?, Revision(version)))
    }

    async fn put(self, key: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        use object_store::Error::{AlreadyExists, Precondition};
        let is_conditional = !matches!(mode, PutMode::Overwrite);
        match self.store.put_opts(&path(key)?, bytes.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(AlreadyExists { .. } | Precondition { .. }) if is_conditional => Ok(false),
            Err(error) => Err(faults::of(&error, self.advice)),
        }
    }

    async fn delete(self, key: &str) -> Result<()> {
        match self.store.delete(&path(key)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(faults::of(&error, self.advice)),
        }
    }
}
