//! Protobuf's text format and JSON, as Triton's and TensorFlow Serving's configuration, and the
//! rules that are applied to what they hold.
#![no_main]

use infermux_engine::{config};
use infermux_fuzz::{choose};
use infermux_tfserving::config::{Reloader, batching};
use infermux_wire::inference::{ModelConfig};
use infermux_wire::{text};

fn model_text(bytes: &[u8]) {
    config::parse(bytes, "config.pbtxt").into_iter().for_each(apply_rules);
}

fn model_json(bytes: &[u8]) {
    config::from_json(&String::from_utf8_lossy(bytes)).into_iter().for_each(apply_rules);
}

fn apply_rules(mut model: ModelConfig) {
    if config::validate(&model, &[]).is_ok() {
        let _ = (config::ensure_supported(&model), config::ensure_complete(&model));
        let instances = config::instance_count(&model).unwrap_or(1);
        config::normalise(&mut model, instances);
        config::from_json(&config::to_json(&model).to_string()).unwrap();
    }
}

fn model_list(bytes: &[u8]) {
    let _ = text::parse(bytes).map(|list| Reloader::new(Default::default()).read(&list));
}

fn batching_parameters(bytes: &[u8]) {
    let _ = text::parse(bytes).map(|parameters| batching(&parameters));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((read, bytes)) = choose(&[model_text, model_json, model_list, batching_parameters], input) {
        read(bytes);
    }
});
