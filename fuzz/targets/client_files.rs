//! The files that `infermux infer` and `infermux bench` read. The first byte picks the kind of
//! file, and the second what the model takes.
#![no_main]

use std::sync::LazyLock;

use infermux_client::Spec;
use infermux_client::files::Inputs;
use infermux_fuzz::choose;
use tempfile::TempDir;

const NAMES: [&str; 5] = ["in.npy", "in.npz", "in.csv", "in.json", "in.jsonl"];
const MODELS: [&[(&str, &str, &[i64])]; 6] = [
    &[("x", "FP32", &[-1, -1])],
    &[("x", "BYTES", &[-1])],
    &[("a", "INT64", &[-1, 1]), ("b", "BYTES", &[-1, 1])],
    &[("x", "UINT8", &[-1, 2])],
    &[("x", "FP16", &[3])],
    &[("x", "BOOL", &[-1])],
];

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((name, rest)) = choose(&NAMES, input) else { return };
    let Some((model, contents)) = choose(&MODELS, rest) else { return };
    let specs: Vec<_> =
        model.iter().map(|(name, datatype, shape)| Spec::new(name, datatype, shape).unwrap()).collect();
    let path = FOLDER.path().join(name);
    std::fs::write(&path, contents).unwrap();
    let mut inputs = Inputs {
        specs: &specs,
        schema: None,
        table: Default::default(),
        lines_are_rows: false,
        pixels: None,
        image_input: None,
        notes: Vec::new(),
        options: Default::default(),
    };
    let _ = inputs.read(&[path.display().to_string()]);
    std::fs::remove_file(path).unwrap();
});
