//! Triton's trace settings and trace file.
//!
//! While tracing is off, a request pays one atomic load for it.

mod file;
mod record;
mod settings;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use infermux_engine::{Code, Error, Model, Request, Result};
use parking_lot::Mutex;
pub(crate) use record::{Trace, Transport};
pub use settings::TraceSettings;
pub(crate) use settings::{Listing, file_name};

use crate::{State, metadata};

/// A setting's name and values. No values return it to what it inherits.
pub(crate) type Change = (String, Vec<String>);

pub(crate) struct Tracer {
    at_start: TraceSettings,
    started: Instant,
    any_on: AtomicBool,
    layers: Mutex<Layers>,
    writer: OnceLock<file::Writer>,
}

#[derive(Clone, Default)]
struct Layers {
    global: Layer,
    models: BTreeMap<String, Layer>,
    last_id: u64,
}

/// The server's settings, over those it started with; or a model's, over the server's.
#[derive(Clone, Default)]
struct Layer {
    own: BTreeMap<String, Vec<String>>,
    settings: TraceSettings,
    seen: u64,
}

impl Layer {
    fn change(&mut self, changes: &[Change]) {
        for (key, values) in changes.iter().filter(|(key, _)| settings::KEYS.contains(&key.as_str())) {
            match values.is_empty() {
                true => self.own.remove(key),
                false => self.own.insert(key.clone(), values.clone()),
            };
        }
    }

    /// The number of traces still to take is reset only if `recount`.
    fn recompute(&mut self, inherited: &TraceSettings, recount: bool) -> Result<()> {
        let left = self.settings.count;
        self.settings = inherited.clone();
        self.own.iter().try_for_each(|(key, values)| self.settings.set(key, values))?;
        if !recount {
            self.settings.count = left;
        }
        self.settings.check()
    }
}

impl Tracer {
    pub fn new(at_start: TraceSettings) -> Self {
        let global = Layer { settings: at_start.clone(), ..Layer::default() };
        let layers = Mutex::new(Layers { global, ..Layers::default() });
        Self {
            any_on: at_start.is_on().into(),
            at_start,
            started: Instant::now(),
            layers,
            writer: OnceLock::new(),
        }
    }

    /// Starts timing a request that may turn out to be sampled.
    pub fn begin(&self, transport: Transport) -> Option<Box<Trace>> {
        self.any_on.load(Ordering::Relaxed).then(|| Box::new(Trace::begin(transport)))
    }

    /// Keeps `trace` if this request is sampled.
    pub fn sample(&self, mut trace: Box<Trace>, model: &Model, request: &Request) -> Option<Box<Trace>> {
        let Layers { global, models, last_id } = &mut *self.layers.lock();
        let Layer { settings, seen, .. } = models.get_mut(model.name().as_str()).unwrap_or(global);
        *seen += u64::from(settings.is_on());
        if !settings.is_on() || !seen.is_multiple_of(settings.rate) {
            return None;
        }
        settings.count = settings.count.map(|left| left - 1);
        *last_id += 1;
        let writer =
            self.writer.get_or_init(|| file::Writer::start(self.at_start.file.clone(), self.started));
        trace.keep(*last_id, settings, writer.clone(), model, request);
        Some(trace)
    }

    pub fn flush(&self) {
        if let Some(writer) = self.writer.get() {
            writer.flush();
        }
    }

    /// Makes all of `changes` or none. No name means the whole server.
    fn update(&self, model: &str, changes: &[Change]) -> Result<Listing> {
        if self.at_start.opentelemetry.is_some() && !changes.is_empty() {
            let message = "trace settings cannot change while the server runs with mode=opentelemetry";
            return Err(
                Error::new(Code::Unimplemented, message).with_hint("start it with another --trace-config")
            );
        }
        let mut current = self.layers.lock();
        let mut layers = current.clone();
        let recount = changes.iter().any(|(key, _)| key == "trace_count");
        if model.is_empty() {
            layers.global.change(changes);
            layers.global.recompute(&self.at_start, recount)?;
            for layer in layers.models.values_mut() {
                layer
                    .recompute(&layers.global.settings, recount && !layer.own.contains_key("trace_count"))?;
            }
        } else {
            let is_new = !layers.models.contains_key(model);
            let layer = layers.models.entry(model.to_owned()).or_default();
            layer.change(changes);
            layer.recompute(&layers.global.settings, recount || is_new)?;
            layers.models.retain(|_, layer| !layer.own.is_empty());
        }
        let any_on = layers.models.values().chain([&layers.global]).any(|layer| layer.settings.is_on());
        self.any_on.store(any_on, Ordering::Relaxed);
        *current = layers;
        Ok(current.models.get(model).unwrap_or(&current.global).settings.listed())
    }
}

/// Changes the settings of a model, or with no name those of the server, and gives them all.
pub(crate) fn update(state: &State, model: &str, changes: &[Change]) -> Result<Listing> {
    if model.is_empty() {
        state.server.authorize_every_model()
    } else {
        state.server.authorize_model(model)
    }?;
    if !model.is_empty() && !metadata::is_ready(state, model, "") {
        return Err(Error::invalid(format!("Request for unknown model : {model:.256}")));
    }
    state.tracer.update(model, changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(tracer: &Tracer, model: &str, values: Option<&[&str]>) -> Result<String> {
        let change =
            values.map(|values| ("trace_rate".to_owned(), values.iter().map(|&v| v.into()).collect()));
        Ok(tracer.update(model, change.as_slice())?[1].1.concat())
    }

    #[test]
    fn a_model_follows_the_server_except_where_it_has_its_own_value() {
        let tracer = Tracer::new(TraceSettings::default());
        rate(&tracer, "m", Some(&["5"])).unwrap();
        rate(&tracer, "", Some(&["7"])).unwrap();
        assert!(rate(&tracer, "m", Some(&["0"])).is_err());
        assert_eq!(rate(&tracer, "m", None).unwrap(), "5");
        assert_eq!(rate(&tracer, "m", Some(&[])).unwrap(), "7");
        assert_eq!(rate(&tracer, "", Some(&[])).unwrap(), "1000");
    }
}
