//! Finds a category's code, and counts the values that have none.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::{Category, MISSING_INTEGER, MISSING_TEXT};
use crate::{DataType, Tensor};

#[derive(Debug, Default)]
pub(super) struct Codes {
    texts: HashMap<Box<[u8]>, u32>,
    /// By their bits.
    numbers: HashMap<u64, u32>,
    integers: HashMap<i64, u32>,
    unknown: AtomicU64,
}

/// Adding zero turns -0 into 0.
fn bits(number: f64) -> u64 {
    (number + 0.0).to_bits()
}

impl Codes {
    pub fn new(categories: &[Category]) -> Self {
        let mut codes = Self::default();
        for (code, category) in (0..).zip(categories) {
            codes.texts.entry(category.to_string().into_bytes().into()).or_insert(code);
            let (number, integer) = match *category {
                Category::Boolean(value) => (f64::from(value), Some(value.into())),
                Category::Integer(value) => (value as f64, Some(value)),
                Category::Number(value) => (value, (value.fract() == 0.0).then_some(value as i64)),
                Category::Text(_) => continue,
            };
            codes.numbers.entry(bits(number)).or_insert(code);
            codes.integers.extend(integer.map(|integer| (integer, code)));
        }
        codes
    }

    pub fn of_text(&self, text: &[u8]) -> Option<u32> {
        self.texts.get(text).copied()
    }

    pub fn of_number(&self, number: f64) -> Option<u32> {
        self.numbers.get(&bits(number)).copied()
    }

    pub fn of_integer(&self, integer: i64) -> Option<u32> {
        self.integers.get(&integer).copied()
    }

    /// Looks at every `step`th element of `tensor`, from `first`. A missing value is not unknown.
    pub fn count_unknown(&self, tensor: &Tensor, first: usize, step: usize) {
        fn column<const N: usize>(data: &[u8], first: usize, step: usize) -> impl Iterator<Item = [u8; N]> {
            data.as_chunks().0.iter().skip(first).step_by(step).copied()
        }
        let is_unknown = |number: &f64| !number.is_nan() && self.of_number(*number).is_none();
        let data = tensor.data();
        let count = match tensor.datatype() {
            DataType::Bytes => (tensor.strings().skip(first).step_by(step))
                .filter(|text| !(text.is_empty() || *text == MISSING_TEXT || self.texts.contains_key(*text)))
                .count(),
            DataType::F64 => column(data, first, step).map(f64::from_le_bytes).filter(is_unknown).count(),
            DataType::F32 => {
                column(data, first, step).map(|it| f32::from_le_bytes(it).into()).filter(is_unknown).count()
            }
            DataType::I32 => {
                column(data, first, step).map(|it| i32::from_le_bytes(it).into()).filter(is_unknown).count()
            }
            DataType::I64 => (column(data, first, step).map(i64::from_le_bytes))
                .filter(|integer| *integer != MISSING_INTEGER && !self.integers.contains_key(integer))
                .count(),
            _ => 0,
        };
        if count > 0 {
            self.unknown.fetch_add(count as u64, Ordering::Relaxed);
        }
    }

    pub fn unknown(&self) -> u64 {
        self.unknown.load(Ordering::Relaxed)
    }
}
