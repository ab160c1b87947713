//! Keeps the warnings that loads would log, for the report.

use std::fmt;
use std::sync::Arc;

use infermux_engine::{Error, Result};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, filter};

/// A model's own code may warn without end.
const MAX_KEPT: usize = 10_000;

/// Each with its model's name, which may be empty.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<Vec<(String, String)>>>);

impl Warnings {
    pub fn collect() -> Result<Self> {
        let warnings = Self::default();
        // Errors are left out, since each is also the status of the load that it ended.
        let only_warnings = filter::filter_fn(|event| *event.level() == Level::WARN);
        let subscriber = tracing_subscriber::registry().with(warnings.clone()).with(only_warnings);
        tracing::subscriber::set_global_default(subscriber)
            .map_err(|error| Error::internal(error.to_string()))?;
        Ok(warnings)
    }

    pub fn take(&self, model: &str) -> Vec<String> {
        self.0.lock().extract_if(.., |(name, _)| name == model).map(|(_, text)| text).collect()
    }

    pub fn take_all(&self) -> Vec<String> {
        let said =
            |(name, text): (String, String)| if name.is_empty() { text } else { format!("{name}: {text}") };
        self.0.lock().drain(..).map(said).collect()
    }
}

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut model, mut message, mut details) = (String::new(), String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "model" => model = format!("{value:?}").trim_matches('"').into(),
            "message" => message = format!("{value:?}"),
            "version" => {}
            name => details += &format!(" {name}={value:?}"),
        });
        let mut kept = self.0.lock();
        if kept.len() < MAX_KEPT {
            kept.push((model, message + &details));
        }
    }
}
