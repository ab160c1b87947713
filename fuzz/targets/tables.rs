//! The table reader. The first byte picks the format, and the second what the model takes.
#![no_main]

use std::sync::{Arc, LazyLock};

use infermux_fuzz::choose;
use infermux_table::{Format, Input, Layout, ReadOptions};
use infermux_tensor::DataType;
use infermux_tensor::schema::Schema;

const FORMATS: [Format; 4] = [Format::Csv, Format::Json, Format::JsonLines, Format::Parquet];
const SCHEMA: &str = r#"{"columns": [
    {"name": "a", "type": "integer", "missing_values": ["-1"]},
    {"name": "b", "type": "category", "categories": ["x", "NA"]},
    {"name": "day", "type": "date", "optional": true},
    {"name": "id", "type": "text", "unread": true}]}"#;

static LAYOUTS: LazyLock<[Layout; 4]> = LazyLock::new(|| {
    let named: Schema = serde_json::from_str(SCHEMA).unwrap();
    let unnamed = serde_json::from_str(r#"{"columns": [{"type": "number"}, {"type": "boolean"}]}"#).unwrap();
    let columns: Vec<_> = named.columns().iter().map(|it| Input::new(&*it.name, it.datatype(), Some(&[-1]))).collect();
    [
        Layout::new(columns.clone(), Some(Arc::new(named))),
        Layout::new(vec![Input::new("input", DataType::F64, Some(&[-1, 2]))], Some(Arc::new(unnamed))),
        Layout::new(columns, None),
        Layout::new(vec![Input::new("a", DataType::I16, Some(&[-1, -1]))], None),
    ]
    .map(Result::unwrap)
});

// The fuzzer's own hook would abort at the Parquet library's panics, which the reader turns into errors.
// Any panic that escapes the reader still fails the run.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |input: &[u8]| {
    let Some((format, rest)) = choose(&FORMATS, input) else { return };
    let Some((layout, body)) = choose(&LAYOUTS.each_ref(), rest) else { return };
    let options = ReadOptions { max_bytes: 1 << 20, ..ReadOptions::default() };
    if let Ok(rows) = infermux_table::read(body.to_vec().into(), format, layout, &options) {
        assert!(rows.inputs.iter().all(|input| input.tensor.shape()[0] == rows.count));
    }
});
