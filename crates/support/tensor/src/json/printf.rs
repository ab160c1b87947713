//! Floats as TensorFlow Serving spells them: C's `%g` if that reads back to the same value, else
//! `%.9g` or `%.17g`, and `.0` after what would look like an integer.

use std::io::Write;

const SHORT: usize = 6;

pub(super) fn single(out: &mut Vec<u8>, value: f32) {
    let shortest = Decimal::of(zmij::Buffer::new().format_finite(value).as_bytes());
    write(out, value.into(), shortest, value.is_subnormal(), 9);
}

pub(super) fn double(out: &mut Vec<u8>, value: f64) {
    let shortest = Decimal::of(zmij::Buffer::new().format_finite(value).as_bytes());
    write(out, value, shortest, value.is_subnormal(), 17);
}

fn write(out: &mut Vec<u8>, value: f64, shortest: Decimal, subnormal: bool, long: usize) {
    if value.is_sign_negative() {
        out.push(b'-');
    }
    // Six digits read back exactly when the shortest spelling has no more, and then they are that
    // spelling, except among the subnormals, which are further apart.
    match shortest.length <= SHORT {
        true if !subnormal => shortest.write(out, SHORT),
        true => Decimal::rounded(value, SHORT).write(out, SHORT),
        false => Decimal::rounded(value, long).write(out, long),
    }
}

/// `d.ddd` times ten to the `exponent`, with no zeros at either end and no sign.
struct Decimal {
    digits: [u8; 32],
    length: usize,
    exponent: i32,
}

impl Decimal {
    fn of(text: &[u8]) -> Self {
        let mut parts = text.split(|&byte| byte == b'e');
        let mantissa = parts.next().unwrap_or_default();
        let power = parts.next().and_then(|power| str::from_utf8(power).ok()?.parse().ok()).unwrap_or(0);
        let mut decimal = Self { digits: [b'0'; 32], length: 0, exponent: power - 1 };
        let mut whole = true;
        for &byte in mantissa {
            match byte {
                b'-' => {}
                b'.' => whole = false,
                b'0' if decimal.length == 0 => decimal.exponent -= i32::from(!whole),
                digit => {
                    decimal.digits[decimal.length] = digit;
                    decimal.length += 1;
                    decimal.exponent += i32::from(whole);
                }
            }
        }
        decimal.length = decimal.digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
        if decimal.length == 0 {
            (decimal.length, decimal.exponent) = (1, 0);
        }
        decimal
    }

    fn rounded(value: f64, digits: usize) -> Self {
        let mut text = std::io::Cursor::new([0; 32]);
        // The longest spelling takes 24 bytes.
        let _ = write!(text, "{value:.*e}", digits - 1);
        Self::of(&text.get_ref()[..text.position() as usize])
    }

    fn write(&self, out: &mut Vec<u8>, precision: usize) {
        let digits = &self.digits[..self.length];
        let power = self.exponent.unsigned_abs() as usize;
        if self.exponent < -4 || self.exponent >= precision as i32 {
            out.push(digits[0]);
            if digits.len() > 1 {
                out.push(b'.');
                out.extend_from_slice(&digits[1..]);
            }
            let _ = write!(out, "e{:+03}", self.exponent);
        } else if self.exponent < 0 {
            out.extend_from_slice(&b"0.000"[..=power]);
            out.extend_from_slice(digits);
        } else {
            out.extend_from_slice(&self.digits[..=power]);
            out.push(b'.');
            out.extend_from_slice(&self.digits[power + 1..self.length.max(power + 2)]);
        }
    }
}
