//! Says where an output differs from what was expected, and by how much.

use infermux_model::samples::floats;
use infermux_tensor::cast::is_float;
use infermux_tensor::json::{ByteStrings, Style, write_nested};
use infermux_tensor::{DataType, Tensor};

/// A float may be off by `absolute + relative × |expected|`, and an integer by `absolute` alone,
/// since a large one is as likely to be an id as an amount.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Default for Tolerance {
    /// Room for another machine's rounding in FP32.
    fn default() -> Self {
        Self { absolute: 1e-5, relative: 1e-4 }
    }
}

impl Tolerance {
    /// As settings give it: with neither bound it is the default, and with one the other is 0.
    pub fn of(absolute: Option<f64>, relative: Option<f64>) -> Result<Self, String> {
        if ![absolute, relative].iter().flatten().all(|it| it.is_finite() && *it >= 0.0) {
            return Err("a tolerance must be a finite number, and not negative".into());
        }
        let given = Self { absolute: absolute.unwrap_or(0.0), relative: relative.unwrap_or(0.0) };
        Ok(if absolute.or(relative).is_some() { given } else { Self::default() })
    }

    /// The largest of the differences that are beyond it. That is infinite where shapes or strings differ, or
    /// datatypes that are not both floats.
    pub fn largest_difference(self, actual: &Tensor, expected: &Tensor) -> Option<f64> {
        let (a, b) = (actual.datatype(), expected.datatype());
        if actual.shape() != expected.shape() || (a != b && !(is_float(a) && is_float(b))) {
            return Some(f64::INFINITY);
        }
        let wrong = gaps(actual, expected, self).into_iter().filter(|gap| gap.size > gap.allowed);
        wrong.map(|gap| gap.size).max_by(f64::total_cmp)
    }
}

/// How far one element is from its expected value, and how far it may be.
struct Gap {
    size: f64,
    allowed: f64,
}

/// A phrase to follow the output's name. Both tensors must have the same datatype.
pub(super) fn difference(actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
    if actual.shape() != expected.shape() {
        return Some(format!("has the shape {:?}, and should have {:?}", actual.shape(), expected.shape()));
    }
    let gaps = gaps(actual, expected, tolerance);
    let wrong = || gaps.iter().enumerate().filter(|(_, gap)| gap.size > gap.allowed);
    let (worst, gap) = wrong().min_by(|(_, a), (_, b)| b.size.total_cmp(&a.size))?;
    let amount = match gap.size.is_finite() {
        true => format!(", a difference of {} where {} is allowed", brief(gap.size), brief(gap.allowed)),
        false => String::new(),
    };
    Some(format!(
        "differs in {} of {} values: at {:?} it is {} and should be {}{amount}",
        wrong().count(),
        gaps.len(),
        position(worst, actual.shape()),
        spell(actual, worst),
        spell(expected, worst),
    ))
}

fn gaps(actual: &Tensor, expected: &Tensor, Tolerance { absolute, relative }: Tolerance) -> Vec<Gap> {
    let all_or_nothing = |is_same| Gap { size: if is_same { 0.0 } else { f64::INFINITY }, allowed: 0.0 };
    if let (Some((actual, _)), Some((expected, _))) = (floats(actual), floats(expected)) {
        let gap = |(a, b): (f64, f64)| match a.is_finite() && b.is_finite() {
            true => Gap { size: (a - b).abs(), allowed: absolute + relative * b.abs() },
            false => all_or_nothing(a == b || (a.is_nan() && b.is_nan())),
        };
        return actual.into_iter().zip(expected).map(gap).collect();
    }
    let gap = |(a, b)| match (integer(actual.datatype(), a), integer(actual.datatype(), b)) {
        (Some(a), Some(b)) => Gap { size: a.abs_diff(b) as f64, allowed: absolute.floor() },
        _ => all_or_nothing(a == b),
    };
    elements(actual).zip(elements(expected)).map(gap).collect()
}

fn elements(tensor: &Tensor) -> Box<dyn Iterator<Item = &[u8]> + '_> {
    match tensor.datatype().size() {
        Some(size) => Box::new(tensor.data().chunks_exact(size)),
        None => Box::new(tensor.strings()),
    }
}

fn integer(datatype: DataType, element: &[u8]) -> Option<i128> {
    let is_negative = match datatype {
        DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => *element.last()? >= 0x80,
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => false,
        _ => return None,
    };
    let mut bytes = [if is_negative { 0xff } else { 0 }; 16];
    bytes[..element.len()].copy_from_slice(element);
    Some(i128::from_le_bytes(bytes))
}

fn position(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (place, length) in position.iter_mut().zip(shape).rev() {
        (*place, index) = (index % length, index / length);
    }
    position
}

/// One element, as JSON.
fn spell(tensor: &Tensor, index: usize) -> String {
    let element = elements(tensor).nth(index).unwrap_or_default();
    let alone = match tensor.datatype() {
        DataType::Bytes => Tensor::from_strings(&[], [element]),
        datatype => Tensor::new(datatype, &[], element.to_vec()),
    };
    let (mut json, style) = (Vec::new(), Style { strings: ByteStrings::TextOrBase64, ..Style::default() });
    match alone.is_ok_and(|alone| write_nested(&mut json, &alone, style).is_ok()) {
        true => format!("{:.80}", String::from_utf8_lossy(&json)),
        false => "another value".into(),
    }
}

/// To three significant digits.
fn brief(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compared<T: infermux_tensor::Element>(
        actual: [T; 4],
        expected: [T; 4],
        absolute: f64,
    ) -> Option<String> {
        let [actual, expected] =
            [actual, expected].map(|values| Tensor::from_slice(&[2, 2], &values).unwrap());
        difference(&actual, &expected, Tolerance { absolute, relative: 0.01 })
    }

    #[test]
    fn the_worst_value_is_named_with_its_place() {
        assert_eq!(compared([1.0f32, 2.0, 3.0, 100.9], [1.0, 2.0, 3.0, 100.0], 0.0), None);
        assert_eq!(
            compared([1.25f32, 2.0, 3.5, 4.0], [1.0, 2.0, 3.0, 4.0], 0.1).unwrap(),
            "differs in 2 of 4 values: at [1, 0] it is 3.5 and should be 3.0, \
             a difference of 0.5 where 0.13 is allowed"
        );
    }

    #[test]
    fn what_is_not_finite_matches_only_itself() {
        let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0];
        assert_eq!(compared(odd, odd, 0.0), None);
        assert!(compared(odd, [0.0; 4], 1e30).unwrap().contains("3 of 4 values: at [0, 0] it is NaN"));
        assert!(compared([0.0; 4], odd, 1e30).unwrap().contains("3 of 4"));
    }

    #[test]
    fn integers_get_no_relative_room_and_lose_no_digit() {
        let large = 1i64 << 60;
        assert!(compared([large + 1, 0, 0, 0], [large, 0, 0, 0], 0.5).unwrap().contains("of 1 where 0 is"));
        assert_eq!(compared([-1i8, 0, 0, 0], [0; 4], 1.0), None);
        assert!(compared([255u8, 0, 0, 0], [0; 4], 1.0).is_some());
    }

    #[test]
    fn strings_and_shapes_must_be_the_same() {
        let words = |shape: &[usize], last| Tensor::from_strings(shape, ["cat", last]).unwrap();
        let from = |other| difference(&words(&[2], "dog"), &other, Tolerance::default());
        assert_eq!(from(words(&[2], "dog")), None);
        assert!(from(words(&[2], "cow")).unwrap().ends_with(r#"at [1] it is "dog" and should be "cow""#));
        assert!(from(words(&[1, 2], "dog")).unwrap().contains("should have [1, 2]"));
    }
}
