//! Prometheus's text format: [`Page`] writes it, and [`Aggregate`] reads and sums the pages of several sources.
//!
//! No library fits: `prometheus-client` appends `_total` to the names that dashboards already use,
//! `prometheus` panics on untyped metrics, and `prometheus-parse` misreads `}` in a label.

mod aggregate;
mod page;

pub use aggregate::Aggregate;
pub use page::{Dialect, Family, Histogram, Page, label, labels};
