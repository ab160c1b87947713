//! W3C trace context. The SDK's propagator allocates for each request, sampled or not.

use http::{HeaderMap, HeaderName};

const PARENT: HeaderName = HeaderName::from_static("traceparent");
const STATE: HeaderName = HeaderName::from_static("tracestate");
/// What the standard asks every hop to pass on.
const MAX_STATE_LENGTH: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parent {
    pub trace: u128,
    pub span: u64,
    pub is_sampled: bool,
}

impl Parent {
    /// A malformed header is as good as none.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        Self::parse(headers.get(PARENT)?.as_bytes())
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let (known, rest) = text.split_first_chunk::<55>()?;
        let version = number(&known[..2])?;
        let (trace, span) = (number(&known[3..35])?, number(&known[36..52])? as u64);
        // Later versions may add fields.
        let ends_well = rest.is_empty() || (version > 0 && rest[0] == b'-');
        let is_valid = ends_well && version != 0xff && [known[2], known[35], known[52]] == *b"---";
        let is_sampled = number(&known[53..])? & 1 == 1;
        (is_valid && trace != 0 && span != 0).then_some(Self { trace, span, is_sampled })
    }
}

fn number(digits: &[u8]) -> Option<u128> {
    digits
        .iter()
        .try_fold(0, |number, &digit| Some(number << 4 | u128::from(char::from(digit).to_digit(16)?)))
}

pub fn traceparent(trace: u128, span: u64) -> String {
    format!("00-{trace:032x}-{span:016x}-01")
}

/// Empty if there is none, or if it is too long.
pub fn tracestate(headers: &HeaderMap) -> String {
    let parts: Vec<_> = headers.get_all(STATE).iter().filter_map(|part| part.to_str().ok()).collect();
    Some(parts.join(",")).filter(|state| state.len() <= MAX_STATE_LENGTH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let parent = Parent { trace: random.u128(1..), span: random.u64(1..), is_sampled: true };
            let mut text = traceparent(parent.trace, parent.span).into_bytes();
            assert_eq!(Parent::parse(&text), Some(parent));
            assert_eq!(Parent::parse(&text[..random.usize(..55)]), None);
            text[random.usize(..55)] = *random.choice(b"g+ \xff\0").unwrap();
            assert_eq!(Parent::parse(&text), None);
        }
    }

    #[test]
    fn only_later_versions_may_go_on_and_zero_is_no_id() {
        let good = traceparent(1, 1);
        let parse = |text: String| Parent::parse(text.as_bytes());
        assert_eq!(parse(format!("{good}-more")), None);
        assert!(parse(format!("01{}-more", &good[2..])).is_some());
        assert_eq!(parse(format!("ff{}", &good[2..])), None);
        assert_eq!((parse(traceparent(0, 1)), parse(traceparent(1, 0))), (None, None));
        assert!(!parse(format!("{}02", &good[..53])).unwrap().is_sampled);
    }
}
