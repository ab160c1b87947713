//! Refuses requests that would have an engine fetch a URL or read a file.
//!
//! Engines name their media fields as they like, and accept more than they document. So any string under a key
//! that speaks of media must be plain data, whatever the part's `type` says.

use infermux_model::{Error, Result};
use infermux_tensor::json::{Dialect, Kind, Reader};

use crate::object::{Object, malformed};

const LOCATION_WORDS: [&str; 4] = ["url", "urls", "uri", "path"];
const MEDIA_WORDS: [&str; 8] = ["image", "images", "audio", "audios", "video", "videos", "file", "source"];
/// Beside media, a key that ends in one of these holds the media itself.
const DATA_WORDS: [&str; 5] = ["data", "bytes", "base64", "b64", "content"];
/// Beside media, these hold a name or a kind, such as `image/png`.
const NAMING_FIELDS: [&str; 4] = ["filename", "type", "media_type", "mime_type"];
/// A message's record of an earlier answer, which may quote any URL.
const QUOTING_FIELDS: [&str; 3] = ["tool_calls", "function_call", "annotations"];
/// Linux opens no longer path.
const PATH_MAX: usize = 4096;
/// In base64, how PNG, JPEG, GIF, RIFF (WAV, WebP), MP3, Ogg, FLAC, PDF, PyTorch's and NumPy's files start.
const FILE_STARTS: [&str; 10] =
    ["iVBORw0KGg", "/9j/", "R0lGOD", "UklGR", "SUQz", "T2dnU", "ZkxhQ", "JVBERi", "UEsDB", "k05VTVBZ"];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Messages,
    Content,
    /// A string may be a `data:` URL, or base64 that cannot be taken for a path.
    Media,
    /// As `Media`, or one word, as for a format or an id.
    Detail,
    /// A string must be a `data:` URL.
    Location,
}

impl Place {
    fn of_key(key: &str) -> Option<Self> {
        let has = |words: &[&str]| key.split('_').any(|word| is_among(word, words));
        has(&LOCATION_WORDS)
            .then_some(Self::Location)
            .or_else(|| has(&MEDIA_WORDS).then(|| Self::near_media(key)))
    }

    fn near_media(key: &str) -> Self {
        let last = key.rsplit('_').next().unwrap_or_default();
        if is_among(last, &MEDIA_WORDS) || is_among(last, &DATA_WORDS) { Self::Media } else { Self::Detail }
    }

    /// `None` for a field that needs no check.
    fn of_field(self, key: &str) -> Option<Self> {
        match self {
            Self::Messages if QUOTING_FIELDS.contains(&key) => None,
            Self::Messages | Self::Content => Self::of_key(key).or(Some(Self::Content)),
            _ if NAMING_FIELDS.contains(&key) => None,
            _ => Self::of_key(key).or(Some(Self::near_media(key))),
        }
    }

    fn allows(self, text: &[u8]) -> bool {
        let is_base64 =
            || text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_\r\n".contains(byte));
        // `a/b` is base64 too, and some engines look for such a file before they decode it.
        let is_no_path = || {
            text.is_empty()
                || text.len() > PATH_MAX
                || FILE_STARTS.iter().any(|start| text.starts_with(start.as_bytes()))
        };
        match self {
            Self::Messages | Self::Content => true,
            _ if text.starts_with(b"data:") => true,
            Self::Media => is_base64() && is_no_path(),
            Self::Detail => is_base64() && (is_no_path() || !text.contains(&b'/')),
            Self::Location => false,
        }
    }
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| it.eq_ignore_ascii_case(word))
}

pub fn check(request: &Object<'_>) -> Result<()> {
    for (key, value) in request.fields() {
        if let Some(place) = if key == "messages" { Some(Place::Messages) } else { Place::of_key(key) } {
            walk(&mut Reader::new(value, Dialect::V2), key, place)?;
        }
    }
    Ok(())
}

/// The reader bounds the depth.
fn walk(reader: &mut Reader<'_>, key: &str, place: Place) -> Result<()> {
    match reader.peek().map_err(malformed)? {
        Kind::List => {
            reader.begin_list().map_err(malformed)?;
            while reader.next_item().map_err(malformed)? {
                walk(reader, key, place)?;
            }
        }
        Kind::Object => {
            reader.begin_object().map_err(malformed)?;
            while let Some(key) = reader.next_key().map_err(malformed)? {
                match place.of_field(&key) {
                    Some(place) => walk(reader, &key, place)?,
                    None => _ = reader.skip().map_err(malformed)?,
                }
            }
        }
        Kind::String => {
            let text = reader.bytes().map_err(malformed)?;
            return if place.allows(&text) { Ok(()) } else { Err(refusal(key)) };
        }
        _ => _ = reader.skip().map_err(malformed)?,
    }
    Ok(())
}

fn refusal(key: &str) -> Error {
    Error::invalid(format!("`{key:.64}` is not a `data:` URL, and this server fetches no media"))
        .with_hint("send the file's bytes in one, or set `engine.allow_media_urls` in the model's settings")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn passes(request: &Value) -> bool {
        check(&Object::parse(request.to_string().as_bytes()).unwrap()).is_ok()
    }

    fn with_part(part: Value) -> Value {
        json!({ "messages": [{ "role": "user", "content": [part] }] })
    }

    #[test]
    fn no_form_of_part_may_name_a_url_or_a_file() {
        let urls = ["http://example.invalid/a.png", "file:///a.png", " data:,"];
        assert!(!passes(&with_part(json!({ "image": { "src": "a/b" } }))));
        for place in urls.into_iter().chain(["/pictures/a", "a.png", "a/b", "pictures/cat1", "cat1"]) {
            for part in [
                json!({ "type": "image_url", "image_url": { "url": place } }),
                json!({ "type": "text", "image_url": place }),
                json!({ "video_url": { "url": place } }),
                json!({ "input_audio": { "data": place } }),
                json!({ "input_audio": place }),
                json!({ "type": "image", "image": [place] }),
                json!({ "type": "image", "path": place }),
            ] {
                assert!(!passes(&with_part(part.clone())), "{part}");
            }
            assert!(!passes(&json!({ "prompt": "a", "image_data": place })));
        }
    }

    #[test]
    fn data_and_urls_that_are_only_spoken_of_pass() {
        let url = "https://example.invalid/a.png";
        for request in [
            with_part(json!({ "image_url": { "url": "data:image/png;base64,AAAA", "detail": "low" } })),
            with_part(json!({ "input_audio": { "data": "UklGRg==", "format": "wav" } })),
            with_part(
                json!({ "file": { "filename": "a.pdf", "file_data": "data:application/pdf;base64,AA" } }),
            ),
            with_part(
                json!({ "source": { "type": "base64", "media_type": "image/jpeg", "data": "/9j/4A==" } }),
            ),
            with_part(json!({ "image": "AA/A".repeat(1025) })),
            with_part(json!({ "type": "text", "source_lang_code": "en", "file": { "file_id": "file-1" } })),
            json!({ "audio": { "voice": "alloy", "format": "wav" } }),
            with_part(json!({ "type": "text", "text": url })),
            json!({ "messages": [{ "content": url, "tool_calls": [{ "function": { "arguments": { "url": url } } }] }] }),
            json!({ "tools": [{ "function": { "parameters": { "url": { "default": url } } } }] }),
        ] {
            assert!(passes(&request), "{request}");
        }
    }
}
