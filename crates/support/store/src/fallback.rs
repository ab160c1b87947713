//! What stands in for a store that has not answered since the start: the models that the cache has whole.

use std::ops::Range;

use async_trait::async_trait;
use infermux_model::{Error, Result};
use tokio::sync::Notify;

use crate::address::Place;
use crate::cache::{Cache, object_name};
use crate::records::Records;
use crate::source::{Answer, FOLDER_MARK, Item, Items, Source};

pub struct Fallback {
    pub items: Items,
    pub models: usize,
    /// The paths of those that were fetched once, and have since been evicted.
    pub evicted: Vec<String>,
    external: Items,
    cause: Error,
}

impl Fallback {
    /// `None` if the URL has never been listed with this cache.
    pub fn find(records: &Records, cache: &Cache, place: &Place, cause: Error) -> Option<Self> {
        let place = place.to_string();
        let is_cached = |item: &Item| item.bytes == 0 || cache.has(&object_name(&place, item), item.bytes);
        let (items, evicted, external) = Default::default();
        let mut found = Self { items, models: 0, evicted, external, cause };
        for mut model in records.models()? {
            if model.retain_cached(is_cached) {
                found.models += 1;
                found.items.extend(model.items());
                found.external.extend(model.external());
            } else {
                found.evicted.push(model.path().into());
            }
        }
        if found.items.is_empty() {
            // It reads as an empty folder, so that the other targets can be served.
            found.items.insert(FOLDER_MARK.into(), Item::default());
        }
        Some(found)
    }
}

#[async_trait]
impl Source for Fallback {
    async fn list(&self, _: &str, _: bool, _: &Notify) -> Result<Items> {
        Err(self.cause.clone())
    }

    async fn head(&self, key: &str) -> Result<Option<Item>> {
        Ok(self.external.get(key).cloned())
    }

    async fn get(&self, _: &str, _: Option<Range<u64>>) -> Result<Answer> {
        Err(self.cause.clone())
    }
}
