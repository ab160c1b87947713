//! Scans JSON numbers, and rounds each once, to the type that it is wanted in.

/// A number in the narrowest of these that holds it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i64),
    Uint(u64),
    Float(f64),
}

/// The digits of a `u64` that can never overflow it.
const SAFE_DIGITS: usize = 19;

/// The powers of ten that a double holds exactly.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19, 1e20, 1e21, 1e22,
];

/// A number that follows JSON's grammar.
pub(super) struct Literal<'a> {
    pub text: &'a [u8],
    pub is_integer: bool,
    negative: bool,
    /// All the digits as one integer, if there are few enough.
    digits: Option<u64>,
    exponent: isize,
}

impl<'a> Literal<'a> {
    /// The number that `text` starts with.
    #[inline(always)]
    pub fn scan(text: &'a [u8]) -> Option<Self> {
        let negative = *text.first()? == b'-';
        let start = usize::from(negative);
        let mut digits = 0;
        let mut at = scan_digits(text, start, &mut digits);
        let mut count = at - start;
        if count == 0 || (count > 1 && text[start] == b'0') {
            return None;
        }
        let whole_end = at;
        let mut exponent = 0;
        if text.get(at) == Some(&b'.') {
            count -= usize::from(digits == 0 && count == 1);
            at = scan_digits(text, scan_eights(text, at + 1, &mut digits), &mut digits);
            let places = at - whole_end - 1;
            if places == 0 {
                return None;
            }
            count += places;
            exponent = -(places as isize);
        }
        if matches!(text.get(at), Some(b'e' | b'E')) {
            let sign = *text.get(at + 1)?;
            let first = at + 1 + usize::from(matches!(sign, b'+' | b'-'));
            let mut power = 0;
            at = scan_digits(text, first, &mut power);
            let power = match at - first {
                0 => return None,
                1..=4 => power as isize,
                _ => isize::MAX / 2,
            };
            exponent += if sign == b'-' { -power } else { power };
        }
        let digits = (count <= SAFE_DIGITS).then_some(digits);
        Some(Self { text: &text[..at], is_integer: at == whole_end, negative, digits, exponent })
    }

    /// The value of an integer literal, unless it is absurdly long.
    #[inline(always)]
    pub fn integer(&self) -> Option<i128> {
        match self.digits {
            Some(digits) if self.negative => Some(-i128::from(digits)),
            Some(digits) => Some(digits.into()),
            None => str::from_utf8(self.text).ok()?.parse().ok(),
        }
    }

    /// `None` if it is too large even for a double.
    #[inline(always)]
    pub fn double(&self) -> Option<f64> {
        match self.estimate() {
            Some(exact) if self.digits < Some(1 << f64::MANTISSA_DIGITS) => Some(exact),
            _ => fast_float2::parse(self.text).ok().filter(|value: &f64| value.is_finite()),
        }
    }

    /// What is too large for a float, but not for a double, is infinite.
    #[inline(always)]
    pub fn single(&self) -> Option<f32> {
        // The estimate is within two units in a double's last place, so narrowing it gives the right
        // float unless the 29 bits that are dropped lie next to their midpoint.
        const DROPPED: u64 = (1 << 29) - 1;
        match self.estimate() {
            Some(near) if (near.to_bits() & DROPPED).abs_diff(1 << 28) > 4 => Some(near as f32),
            _ => {
                fast_float2::parse(self.text).ok().filter(|x: &f32| x.is_finite() || self.double().is_some())
            }
        }
    }

    #[inline(always)]
    fn estimate(&self) -> Option<f64> {
        let (digits, power) = (self.digits? as f64, POWERS.get(self.exponent.unsigned_abs())?);
        let size = if self.exponent < 0 { digits / power } else { digits * power };
        Some(f64::from_bits(size.to_bits() | u64::from(self.negative) << 63))
    }
}

#[inline(always)]
fn scan_digits(text: &[u8], mut at: usize, value: &mut u64) -> usize {
    while let Some(digit @ 0..=9) = text.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        *value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

/// Takes digits eight to a word, with no branch on how many a word holds: that varies from one
/// number to the next, and would be mispredicted.
#[inline(always)]
fn scan_eights(text: &[u8], mut at: usize, value: &mut u64) -> usize {
    const EACH: u64 = 0x0101_0101_0101_0101;
    const SCALES: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    while let Some(&bytes) = text.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(bytes) ^ (EACH * 0x30);
        let others = (word.wrapping_add(EACH * 0x76) | word) & (EACH * 0x80);
        let count = others.trailing_zeros() / 8;
        let word = word.unbounded_shl(64 - 8 * count);
        let pairs = (word.wrapping_mul(10) + (word >> 8)) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
        let eight = (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF;
        *value = value.wrapping_mul(SCALES[count as usize]).wrapping_add(eight);
        at += count as usize;
        if count < 8 {
            break;
        }
    }
    at
}
