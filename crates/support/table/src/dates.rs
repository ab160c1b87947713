//! Dates travel as ISO 8601 text, the one spelling that cannot be read in two ways.

use chrono::{DateTime, NaiveDate, NaiveTime};

const DAY_MILLISECONDS: i128 = 86_400_000;

pub(crate) fn is_iso(text: &str) -> bool {
    // The parser alone would take `24-5-1` as the year 24.
    let has_year = text.as_bytes().get(4) == Some(&b'-');
    let Ok((_, rest)) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d") else { return false };
    let Some(time) = rest.strip_prefix(['T', ' ']) else { return has_year && rest.is_empty() };
    let zone =
        ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|form| NaiveTime::parse_and_remainder(time, form).ok());
    has_year && zone.is_some_and(|(_, zone)| is_zone(zone))
}

fn is_zone(zone: &str) -> bool {
    let digits = zone.strip_prefix(['+', '-']).map(|offset| offset.replacen(':', "", 1));
    matches!(zone, "" | "Z")
        || digits.is_some_and(|it| matches!(it.len(), 2 | 4) && it.bytes().all(|it| it.is_ascii_digit()))
}

/// pandas writes dates in JSON as milliseconds since 1970. Counts that could as well be seconds are refused.
pub(crate) fn of_json_number(milliseconds: i128) -> Option<String> {
    let size = milliseconds.abs();
    let is_plain = (size >= 100_000_000_000 || size % DAY_MILLISECONDS == 0) && size < 100_000_000_000_000;
    moment(milliseconds.try_into().ok().filter(|_| is_plain)?, 1000, false)
}

pub(crate) fn day(days_since_1970: i32) -> Option<String> {
    Some(DateTime::from_timestamp(i64::from(days_since_1970) * 86_400, 0)?.date_naive().to_string())
}

/// `ticks` since 1970, of which a second has `per_second`.
pub(crate) fn moment(ticks: i64, per_second: i64, is_utc: bool) -> Option<String> {
    let nanoseconds = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
    let moment = DateTime::from_timestamp(ticks.div_euclid(per_second), nanoseconds as u32)?.naive_utc();
    Some(format!("{}T{}{}", moment.date(), moment.time(), if is_utc { "Z" } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_iso_dates_are_taken() {
        for text in ["2024-02-29", "2024-05-01 12:00", "2024-05-01T12:00:00.5+02:00", "2024-05-01T12:00:00Z"]
        {
            assert!(is_iso(text), "{text}");
        }
        for text in
            ["2023-02-29", "01/05/2024", "01-05-24", "2024-05-01 25:00", "2024-05-01 3:00 PM", "2024-05-01x"]
        {
            assert!(!is_iso(text), "{text}");
        }
    }

    #[test]
    fn a_number_is_a_date_only_if_it_must_be_milliseconds() {
        assert_eq!(of_json_number(1_714_564_800_500).as_deref(), Some("2024-05-01T12:00:00.500"));
        assert_eq!(of_json_number(-86_400_000).as_deref(), Some("1969-12-31T00:00:00"));
        assert_eq!(
            [1_714_564_801, 20_240_501, 1_714_564_800_500_000].map(of_json_number),
            [None, None, None]
        );
    }
}
