//! XGBoost's and LightGBM's model files. One that loads must also predict, row by row and in blocks.
#![no_main]

use infermux_trees::ensemble::Predictions;
use infermux_trees::files::{self, Options};

const VALUES: [f64; 7] = [0.0, 1.0, -1.5, 2.0, f64::NAN, f64::INFINITY, 1e30];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(booster) = files::read(input, Options::default()) else { return };
    let ensemble = booster.ensemble;
    let count = if ensemble.features.max(ensemble.width()) < 64 { 130 } else { 1 };
    let mut rows: Vec<_> = VALUES.into_iter().cycle().take(count * ensemble.features).collect();
    let mut predictions = Predictions::default();
    ensemble.predict(&mut rows, &mut predictions).unwrap();
    assert_eq!(predictions.scores.len(), count * ensemble.width());
});
