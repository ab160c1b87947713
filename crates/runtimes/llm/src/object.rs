//! A JSON object whose values stay text, so that those which are passed on do not change by a digit.

use std::borrow::Cow;

use infermux_model::{Error, Result};
use infermux_tensor::json::{Dialect, JsonError, Reader, write_string};
use serde_json::Value;

const MAX_FIELDS: usize = 256;

#[derive(Default)]
pub struct Object<'a>(Vec<(Cow<'a, str>, &'a [u8])>);

pub fn malformed(cause: JsonError) -> Error {
    Error::invalid(format!("the JSON is not valid: {cause}"))
}

pub fn quoted(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write_string(&mut json, text);
    json
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self> {
        let (mut reader, mut fields) = (Reader::new(json, Dialect::V2), Vec::new());
        reader.begin_object().map_err(malformed)?;
        while let Some(key) = reader.next_key().map_err(malformed)? {
            if fields.len() == MAX_FIELDS {
                return Err(Error::invalid(format!("the JSON object has more than {MAX_FIELDS} fields")));
            }
            fields.push((key, reader.skip().map_err(malformed)?));
        }
        reader.finish().map_err(malformed)?;
        Ok(Self(fields))
    }

    /// A key that is repeated comes each time.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &'a [u8])> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }

    /// `null` counts as absent.
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value).filter(|value| *value != b"null")
    }

    pub fn value(&self, name: &str) -> Value {
        self.get(name).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }

    /// Its text, with `changes` in place of any fields of their names.
    pub fn with(&self, changes: &[(&str, &[u8])]) -> Vec<u8> {
        let mut json = vec![b'{'];
        let mut write = |key: &str, value: &[u8]| {
            if json.len() > 1 {
                json.push(b',');
            }
            write_string(&mut json, key);
            json.push(b':');
            json.extend_from_slice(value);
        };
        let kept = self.fields().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        kept.for_each(|(key, value)| write(key, value));
        changes.iter().for_each(|(key, value)| write(key, value));
        json.push(b'}');
        json
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_changed_key_goes_and_other_values_stay_as_written() {
        let json = br#"{"model": "a", "seed": 1.10e400, "m\u006fdel": "b"}"#;
        let changed = Object::parse(json).unwrap().with(&[("model", &quoted("c"))]);
        assert_eq!(changed, br#"{"seed":1.10e400,"model":"c"}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_the_changed_field_changes(
            fields in prop::collection::btree_map(".{0,6}", prop::collection::vec(".*", 0..3), 0..5),
            name in ".*",
        ) {
            let mut expected = json!(fields);
            let json = format!("{expected:#}");
            let changed = Object::parse(json.as_bytes())?.with(&[("model", &quoted(&name))]);
            expected["model"] = name.into();
            prop_assert_eq!(serde_json::from_slice::<Value>(&changed)?, expected);
        }
    }
}
