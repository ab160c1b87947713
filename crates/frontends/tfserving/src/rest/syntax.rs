//! What the bodies of all REST calls have in common: one object, which may name a signature.

use infermux_engine::{Error, Result};
use infermux_tensor::json::{Dialect, JsonError, Kind, Problem, Reader};

/// Enters the body's object. Whatever follows its closing brace is never read.
pub fn open(body: &[u8]) -> Result<Reader<'_>> {
    let mut reader = Reader::new(body, Dialect::TensorFlow);
    if reader.peek().map_err(malformed)? != Kind::Object {
        reader.skip().map_err(malformed)?;
        return Err(Error::invalid("JSON Value: Is not object").with_hint(
            r#"wrap the data in {"instances": …}, or in {"examples": …} to classify or regress"#,
        ));
    }
    reader.begin_object().map_err(malformed)?;
    Ok(reader)
}

pub fn signature_name(reader: &mut Reader<'_>) -> Result<String> {
    match reader.peek().map_err(malformed)? {
        Kind::String => Ok(reader.string().map_err(malformed)?.into_owned()),
        _ => Err(Error::invalid("'signature_name' key must be a string value")),
    }
}

pub fn malformed(error: JsonError) -> Error {
    let hint = match error.problem() {
        Problem::TooDeep => "check that the data is not wrapped in lists again and again",
        Problem::Syntax { found, .. } if found.contains('\u{FFFD}') || found.starts_with("`b'") => {
            r#"JSON cannot hold raw bytes; send them as {"b64": "BASE64"}"#
        }
        _ => r#"the body is one JSON object, such as {"instances": [[1.0, 2.0]]}"#,
    };
    Error::invalid(format!("JSON Parse error: {error}")).with_hint(hint)
}
