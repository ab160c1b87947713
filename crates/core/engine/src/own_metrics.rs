//! The metrics that models keep themselves, as part of a server's Prometheus page.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use infermux_metrics::{Aggregate, Page};
use parking_lot::Mutex;

use crate::model::Model;

/// One for each metrics page and set of models, since it keeps the counts of unloaded models.
#[derive(Default)]
pub struct OwnMetrics(Mutex<(Aggregate, Option<Instant>)>);

/// The models' own metrics at one scrape.
pub struct OwnPages {
    asked: Instant,
    pages: Vec<(u64, String)>,
}

impl OwnPages {
    pub async fn of(models: &[Arc<Model>]) -> Self {
        let asked = Instant::now();
        let pages = join_all(models.iter().map(|model| model.own_metrics())).await;
        Self { asked, pages: models.iter().map(|model| model.load_id()).zip(pages).collect() }
    }
}

impl OwnMetrics {
    /// A family that `page` already has is left out: a model cannot overwrite the server's metrics.
    pub fn append_to(&self, page: &mut Page, OwnPages { asked, pages }: OwnPages) {
        let (aggregate, latest) = &mut *self.0.lock();
        // A scrape that finishes after a later one may list a model since unloaded, whose counts would be
        // added twice.
        if latest.is_none_or(|latest| latest <= asked) {
            *latest = Some(asked);
            aggregate.update(pages.iter().map(|(load, text)| (*load, text.as_str())));
        }
        aggregate.append_to(page);
    }
}
