//! The few changes that a JSON body needs on its way to another API. Values are copied as they were written.

use infermux_engine::{Error, Result};
use infermux_tensor::json::{Dialect, JsonError, Reader, write_string};

pub fn as_instances(list: &[u8]) -> Vec<u8> {
    [&br#"{"instances":"#[..], list, b"}"].concat()
}

/// The platform has chosen the model, and may have checked its caller's right to that one alone. So any
/// `model` in the object is replaced.
pub fn with_model(object: &[u8], name: &str) -> Result<Vec<u8>> {
    let mut out = br#"{"model":"#.to_vec();
    write_string(&mut out, name);
    let mut reader = Reader::new(object, Dialect::V2);
    let mut copy = || -> Result<(), JsonError> {
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            let value = reader.skip()?;
            if key != "model" {
                out.push(b',');
                write_string(&mut out, &key);
                out.push(b':');
                out.extend_from_slice(value);
            }
        }
        reader.finish()
    };
    copy().map_err(|error| Error::invalid(format!("cannot read the request's JSON: {error}")))?;
    out.push(b'}');
    Ok(out)
}

/// Writes `7.0` as `7`, which an integer input takes too.
pub fn without_zero_fractions(mut json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    let (mut is_quoted, mut is_escaped) = (false, false);
    while let [byte, rest @ ..] = json {
        json = match (*byte, rest) {
            (b'.', [b'0', b',' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n', ..]) if !is_quoted => &rest[1..],
            _ => {
                is_quoted ^= *byte == b'"' && !is_escaped;
                is_escaped = *byte == b'\\' && !is_escaped;
                out.push(*byte);
                rest
            }
        };
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_spelling_of_the_model_is_replaced() {
        let body = br#"{"model": "a", "input": [1.50, {"model": "b"}], "\u006dodel": "c"}"#;
        let changed: Value = serde_json::from_slice(&with_model(body, "m").unwrap()).unwrap();
        assert_eq!(changed, json!({"model": "m", "input": [1.5, {"model": "b"}]}));
        assert!(with_model(br#"{"input": 1} {"#, "m").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_whole_numbers_change(text in r#"[1.0,"\\ ]{0,12}"#, whole in -1000..1000i32) {
            let body = json!([text, f64::from(whole), 1.05, {"1.0,": f64::from(whole)}]).to_string();
            let changed: Value = serde_json::from_slice(&without_zero_fractions(body.as_bytes())).unwrap();
            prop_assert_eq!(changed, json!([text, whole, 1.05, {"1.0,": whole}]));
        }
    }
}
