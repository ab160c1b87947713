//! A JSON body's fields, read one by one so that an error can name the field.
//!
//! Lists are capped as they are read, so a body of many tiny items takes little more memory than itself.

use std::fmt;
use std::marker::PhantomData;

use infermux_engine::{Code, Error, Result, TextInfo};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

const MAX_FIELDS: usize = 64;

/// A field that is `null` counts as absent, and one that nothing asks for is ignored.
pub struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Fields<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(body).map_err(|cause| {
            Error::invalid(format!("the body is not a JSON object: {:.200}", cause.to_string()))
        })
    }

    fn raw(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, raw)| raw.get()).filter(|&raw| raw != "null")
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    /// A value's first three characters but spaces, which tell its forms apart: `[["`, `["a`, `[12`.
    pub fn opening(&self, name: &str) -> String {
        self.raw(name).unwrap_or_default().chars().filter(|it| !it.is_ascii_whitespace()).take(3).collect()
    }

    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<Option<T>> {
        self.raw(name).map(serde_json::from_str).transpose().map_err(|cause| {
            // The place is within the field, and would mislead.
            let place = format!(" at line {} column {}", cause.line(), cause.column());
            let cause = cause.to_string();
            Error::new(
                Code::OutOfRange,
                format!("`{name}` is not valid: {:.200}", cause.trim_end_matches(&place)),
            )
        })
    }

    pub fn require<T: Deserialize<'a>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Error::new(Code::OutOfRange, format!("`{name}` is missing")))
    }

    /// A list that is not empty.
    pub fn list<T: Deserialize<'a>>(&self, name: &str) -> Result<Vec<T>> {
        let Capped::<T, { TextInfo::MAX_TEXTS }>(items) = self.require(name)?;
        if items.is_empty() {
            return Err(Error::invalid(format!("`{name}` cannot be empty")));
        }
        Ok(items)
    }

    /// One text, or a list of them.
    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        if self.opening(name).starts_with('[') { self.list(name) } else { Ok(vec![self.require(name)?]) }
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            if self.0.len() == MAX_FIELDS {
                return Err(de::Error::custom(format_args!("it has more than {MAX_FIELDS} fields")));
            }
            self.0.push(field);
        }
        Ok(self)
    }
}

/// A list of at most `MAX` items.
pub struct Capped<T, const MAX: usize>(pub Vec<T>);

struct CappedVisitor<T, const MAX: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Capped<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(CappedVisitor::<T, MAX>(PhantomData)).map(Self)
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for CappedVisitor<T, MAX> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() == MAX {
                return Err(de::Error::custom(format_args!("a list has more than {MAX} items; send fewer")));
            }
            items.push(item);
        }
        Ok(items)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn texts_of(body: &str) -> Result<Vec<String>> {
        Fields::parse(body.as_bytes())?.texts("input")
    }

    #[test]
    fn an_error_names_the_field_and_the_cause() {
        let too_many = json!({ "input": vec![""; TextInfo::MAX_TEXTS + 1] }).to_string();
        for (body, message) in [
            (r#"{"input": null}"#, "`input` is missing"),
            (r#"{"input": [ ]}"#, "`input` cannot be empty"),
            (
                r#"{"input": ["a", true]}"#,
                "`input` is not valid: invalid type: boolean `true`, expected a string",
            ),
            (&too_many, "`input` is not valid: a list has more than 2048 items; send fewer"),
        ] {
            assert_eq!(texts_of(body).unwrap_err().message(), message);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn texts_are_read_as_written_and_a_cut_body_is_refused(
            texts in prop::collection::vec(".*", 1..5),
            cut: prop::sample::Index,
        ) {
            let body = format!("{:#}", json!({ "other": { "input": 1 }, "input": texts }));
            prop_assert_eq!(texts_of(&body)?, texts);
            prop_assert!(Fields::parse(&body.as_bytes()[..cut.index(body.len())]).is_err());
        }
    }
}
