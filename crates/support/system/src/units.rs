//! Sizes and times, as flags, model parameters and the settings file spell them.

use std::time::Duration;

/// A year, which is past any real use and far from overflowing a clock.
const MAX_SECONDS: f64 = 365.0 * 86_400.0;

/// `1048576`, `512MB`, `1.5GiB`.
pub fn bytes(text: &str) -> Result<u64, String> {
    let wrong = || format!("`{text}` is not a size; write it like 1048576, 512MB or 1.5GiB");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let (base, prefix) = match unit.strip_suffix('b').unwrap_or(&unit) {
        binary if binary.len() == 2 && binary.ends_with('i') => (1024f64, &binary[..1]),
        decimal => (1000f64, decimal),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).ok_or_else(wrong)?;
    let size = number.trim().parse::<f64>().map_err(|_| wrong())? * base.powi(power as i32);
    if (0.0..=2f64.powi(60)).contains(&size) { Ok(size as u64) } else { Err(wrong()) }
}

/// `30`, `0.5`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("`{text}` is not a number of seconds"))
}

/// `50ms`, `0.2s`. A bare number could mean either, so it is refused.
pub fn latency(text: &str) -> Result<Duration, String> {
    let lower = text.to_ascii_lowercase();
    let units = [("us", 1_000_000), ("ms", 1000), ("s", 1)];
    let time = units
        .into_iter()
        .find_map(|(unit, in_a_second)| Some(seconds(lower.strip_suffix(unit)?.trim()).ok()? / in_a_second));
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| format!("`{text}` is not a time; write it like 50ms or 0.2s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_needs_its_unit() {
        for text in ["50ms", "0.05 S", "50000us"] {
            assert_eq!(latency(text), Ok(Duration::from_millis(50)));
        }
        assert!(["50", "0ms", "-1s", "ms"].map(latency).iter().all(Result::is_err));
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        for (text, size) in [("7", 7), ("7b", 7), ("512MB", 512_000_000), ("1.5 GiB", 3 << 29), ("2Ki", 2048)]
        {
            assert_eq!(bytes(text), Ok(size));
        }
        for text in ["", "MB", "-1", "1XB", "nan", "inf", "99999999TB", "1é"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_finite_and_not_negative() {
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        assert!(["-1", "nan", "inf", "1e30", "1s"].into_iter().all(|text| seconds(text).is_err()));
    }
}
