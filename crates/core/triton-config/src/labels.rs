//! Reads a file of class labels, one on each line.

use std::sync::Arc;

use encoding_rs::UTF_8;
use infermux_model::{Error, Result};

/// UTF-8, or UTF-16 with a byte order mark. Any other encoding could only be guessed at.
pub(super) fn parse(file: &str, bytes: &[u8]) -> Result<Arc<[String]>> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // UTF-16 with no mark may pass for UTF-8, but for its zero bytes.
    let is_wrong = |line: &str| line.contains('\0') || (is_malformed && line.contains('\u{fffd}'));
    if let Some(index) = text.lines().position(is_wrong) {
        let error = Error::invalid(format!("{file} is not UTF-8, at line {}", index + 1));
        return Err(error.with_hint("save it again as UTF-8"));
    }
    Ok(text.lines().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn line_ends_and_byte_order_marks_change_no_label() {
        let texts = ["tea\n\ncafé\n", "tea\r\n\r\ncafé\r\n", "tea\r\rcafé", "\u{feff}tea\n\rcafé\r"];
        for bytes in texts.map(Vec::from).into_iter().chain([utf16("\u{feff}tea\r\n\r\ncafé")]) {
            assert_eq!(*parse("labels.txt", &bytes).unwrap(), ["tea", "", "café"]);
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        let message = |bytes: &[u8]| parse("labels.txt", bytes).unwrap_err().message().to_owned();
        assert_eq!(message(b"tea\r\ncaf\xe9\r\n"), "labels.txt is not UTF-8, at line 2");
        assert_eq!(message(&utf16("tea\n")), "labels.txt is not UTF-8, at line 1");
    }
}
