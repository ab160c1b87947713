//! Reads the libraries' files. Nothing that a file holds can make a reader panic, loop, or allocate more
//! than a small multiple of the file's size beyond the limits below.

mod document;
pub mod export;
mod lightgbm;
mod xgboost;

use infermux_tensor::schema::{Column, SchemaSettings};

use crate::ensemble::Ensemble;

const MOST_FEATURES: usize = 1 << 20;
const MOST_OUTPUTS: usize = 1 << 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReadError {
    /// No library could serve it rightly.
    Invalid { cause: String, hint: &'static str },
    /// It has a form that is left to its library. Holds that form, as the end of "it has …".
    NotCovered(String),
}

type Result<T> = std::result::Result<T, ReadError>;

fn damaged(cause: impl ToString) -> ReadError {
    ReadError::Invalid { cause: cause.to_string(), hint: "check that it is whole and from save_model" }
}

fn not_covered(form: impl Into<String>) -> ReadError {
    ReadError::NotCovered(form.into())
}

fn ensure(holds: bool, cause: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged(cause())) }
}

impl From<infermux_forest::Error> for ReadError {
    fn from(error: infermux_forest::Error) -> Self {
        damaged(error)
    }
}

fn check_sizes(features: usize, outputs: usize) -> Result<()> {
    if !(1..=MOST_FEATURES).contains(&features) {
        return Err(not_covered(format!("{features} features, and not 1 to {MOST_FEATURES}")));
    }
    ensure((1..=MOST_OUTPUTS).contains(&outputs), || {
        format!("it has {outputs} outputs, and may have 1 to {MOST_OUTPUTS}")
    })
}

/// A file's own text, short enough for a message.
fn excerpt(text: &str) -> String {
    text.chars().take(60).flat_map(char::escape_debug).collect()
}

#[derive(Default, Clone, Copy)]
pub struct Options<'a> {
    /// Whether to use the trees past the best iteration whoever wrote the file, as FIL does.
    pub uses_all_trees: bool,
    /// Whether requests hold categories' codes, so that the file's lists of them are of no use.
    pub takes_codes: bool,
    /// Settles which columns are categories, where a file leaves that open.
    pub settings: Option<&'a SchemaSettings>,
}

/// An XGBoost or LightGBM model.
#[derive(Debug)]
pub struct Booster {
    pub ensemble: Ensemble,
    pub columns: Vec<Column>,
    /// If training stopped early: which rounds are used, and why.
    pub early_stopping: Option<String>,
}

/// The contents say whose file it is, since `.bst` and `.model` are used for all.
pub fn read(bytes: &[u8], options: Options<'_>) -> Result<Booster> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    match bytes {
        [b'{', ..] => xgboost::read(bytes, options),
        [b't', b'r', b'e', b'e', b'\r' | b'\n', ..] => {
            lightgbm::read(&String::from_utf8_lossy(bytes), options)
        }
        [0x80, ..] => Err(ReadError::Invalid {
            cause: "the file is a pickle".into(),
            hint: "if you trust it, give it the extension .pkl",
        }),
        [] => Err(damaged("the file is empty")),
        _ => Err(not_covered("neither XGBoost's JSON or UBJSON nor LightGBM's text")),
    }
}
