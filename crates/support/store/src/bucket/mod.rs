//! A bucket or container of any of the three clouds.

mod client;
pub mod objects;

use std::ops::Range;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use infermux_model::{Code, Error, Result};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::Notify;

use self::client::Store;
pub use self::client::{Access, Client};
use crate::address::is_safe_path;
use crate::checksum::Checksum;
use crate::faults;
use crate::source::{Answer, FOLDER_MARK, Item, Items, MAX_OBJECTS, Source};
use crate::transport::Gzipped;

pub struct Bucket {
    pub client: Client,
    /// Tells apart the stores that may each have a bucket of this name. Empty for the cloud's own.
    pub endpoint: String,
    /// What to check when the store refuses or does not answer.
    pub advice: &'static str,
}

#[async_trait]
impl Source for Bucket {
    async fn list(&self, key: &str, is_file: bool, progress: &Notify) -> Result<Items> {
        self.client.ask(|store| self.through(store).list(key, is_file, progress)).await
    }

    async fn head(&self, key: &str) -> Result<Option<Item>> {
        self.client.ask(|store| async move { self.through(store).head(key).await }).await
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Answer> {
        self.client.ask(|store| self.through(store).get(key, range.clone())).await
    }
}

impl Bucket {
    fn through(&self, store: Store) -> Attempt {
        Attempt { store, advice: self.advice }
    }
}

/// One try at a request, in one region and with one set of credentials.
struct Attempt {
    store: Store,
    advice: &'static str,
}

impl Attempt {
    async fn list_folder(&self, key: &str, progress: &Notify) -> Result<Items> {
        let mut listing = self.store.list(Some(&path(key)?));
        let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
        let mut items = Items::new();
        while let Some(meta) = listing.try_next().await.map_err(|error| faults::of(&error, self.advice))? {
            progress.notify_waiters();
            let item = item(meta);
            if let Some(below) = item.key.strip_prefix(&prefix).filter(|below| is_safe_path(below)) {
                items.insert(below.to_owned(), item);
            }
            if items.len() > MAX_OBJECTS {
                return Err(Error::invalid(format!("it holds more than {MAX_OBJECTS} objects"))
                    .with_hint("give a path that holds only models"));
            }
        }
        // Some tools mark a folder with an object of the same name, and a disk cannot hold both.
        let folders: Vec<_> = (items.keys())
            .flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]))
            .filter(|folder| items.contains_key(*folder))
            .map(String::from)
            .collect();
        folders.iter().for_each(|folder| drop(items.remove(folder)));
        if key.is_empty() {
            items.insert(FOLDER_MARK.into(), Item::default());
        }
        Ok(items)
    }

    async fn list_file(&self, key: &str) -> Result<Items> {
        let found = if key.is_empty() { None } else { self.head(key).await? };
        // An empty object is a folder's mark, and never a model.
        let file = found.filter(|item| item.bytes > 0);
        Ok(file.map(|item| (String::new(), Item { is_lone: true, ..item })).into_iter().collect())
    }

    async fn list(self, key: &str, is_file: bool, progress: &Notify) -> Result<Items> {
        let list = async |as_file| {
            if as_file { self.list_file(key).await } else { self.list_folder(key, progress).await }
        };
        // Credentials may allow only one of the two.
        match list(is_file).await {
            Ok(items) if items.is_empty() => match list(!is_file).await {
                Err(error) if error.code() == Code::PermissionDenied => Ok(items),
                other => other,
            },
            Err(error) if error.code() == Code::PermissionDenied => {
                list(!is_file).await.ok().filter(|items| !items.is_empty()).ok_or(error)
            }
            listed => listed,
        }
    }

    async fn head(&self, key: &str) -> Result<Option<Item>> {
        match self.store.head(&path(key)?).await {
            Ok(meta) => Ok(Some(item(meta))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(faults::of(&error, self.advice)),
        }
    }

    async fn get(self, key: &str, range: Option<Range<u64>>) -> Result<Answer> {
        let advice = self.advice;
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let got =
            self.store.get_opts(&path(key)?, options).await.map_err(|error| faults::of(&error, advice))?;
        Ok(Answer {
            etag: unquoted(got.meta.e_tag.clone()),
            checksum: got.extensions.get::<Checksum>().cloned(),
            is_gzipped: got.extensions.get::<Gzipped>().is_some(),
            body: got.into_stream().map_err(move |error| faults::of(&error, advice)).boxed(),
        })
    }
}

fn path(key: &str) -> Result<Path> {
    Path::parse(key).map_err(|error| Error::invalid(error.to_string()))
}

fn item(meta: ObjectMeta) -> Item {
    Item {
        key: meta.location.into(),
        bytes: meta.size,
        etag: unquoted(meta.e_tag),
        modified: Some(meta.last_modified.into()),
        ..Item::default()
    }
}

fn unquoted(etag: Option<String>) -> Option<String> {
    Some(etag?.trim_start_matches("W/").trim_matches('"').to_owned()).filter(|etag| !etag.is_empty())
}
