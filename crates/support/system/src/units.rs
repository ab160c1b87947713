//! Sizes and times, as flags, model parameters and the settings file spell them.

use std::time::Duration;

use bytesize::ByteSize;

/// Far from overflowing a sum of sizes.
const MAX_BYTES: u64 = 1 << 60;
/// A year, which is past any real use and far from overflowing a clock.
const MAX_SECONDS: f64 = 365.0 * 86_400.0;

/// `1048576`, `512MB`, `1.5GiB`.
pub fn bytes(text: &str) -> Result<u64, String> {
    let size = text.trim().parse().ok().map(|ByteSize(size)| size).filter(|&size| size <= MAX_BYTES);
    size.ok_or_else(|| format!("`{text}` is not a size; write it like 1048576, 512MB or 1.5GiB"))
}

/// `30`, `0.5`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("`{text}` is not a number of seconds"))
}

/// `50ms`, `0.2s`. A bare number could mean either, and `50m` is likely a slip, so both are refused.
pub fn latency(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    time.filter(|time| text.ends_with(['s', 'S']) && !time.is_zero() && time.as_secs_f64() <= MAX_SECONDS)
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
        assert!(["50", "50m", "0ms", "-1s", "ms"].map(latency).iter().all(Result::is_err));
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
