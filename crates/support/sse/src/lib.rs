//! Server-sent events, as OpenAI's API streams them. Only an event's data matters there.

use serde_json::Value;

/// The data of the event that ends an OpenAI stream.
pub const DONE: &[u8] = b"[DONE]";

/// Whether one of a chunk's `choices` holds something that the model wrote, and not only its role or its end.
pub fn has_text(choice: &Value) -> bool {
    let delta = &choice["delta"];
    let texts = [&choice["text"], &delta["content"], &delta["reasoning"], &delta["reasoning_content"]];
    texts.iter().any(|text| text.as_str().is_some_and(|text| !text.is_empty()))
        || delta["tool_calls"][0].is_object()
}

/// Appends an event.
pub fn write(out: &mut Vec<u8>, data: &[u8]) {
    for line in data.split(|&byte| byte == b'\n') {
        out.extend_from_slice(b"data: ");
        out.extend_from_slice(line);
        out.push(b'\n');
    }
    out.push(b'\n');
}

/// Finds the events in a stream, wherever its pieces are cut. Lines end in LF or CRLF.
#[derive(Default)]
pub struct Decoder {
    line: Vec<u8>,
    data: Option<Vec<u8>>,
}

impl Decoder {
    /// The data of each event that `piece` completes.
    pub fn push(&mut self, mut piece: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        while let Some(end) = memchr::memchr(b'\n', piece) {
            self.line.extend_from_slice(&piece[..end]);
            piece = &piece[end + 1..];
            let line = self.line.strip_suffix(b"\r").unwrap_or(&self.line);
            if line.is_empty() {
                events.extend(self.data.take());
            } else if let Some(value) = line.strip_prefix(b"data:") {
                if let Some(earlier) = &mut self.data {
                    earlier.push(b'\n');
                }
                self.data
                    .get_or_insert_default()
                    .extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
            }
            self.line.clear();
        }
        self.line.extend_from_slice(piece);
        events
    }

    /// The bytes of the unfinished event, which the caller must bound.
    pub fn held(&self) -> usize {
        self.line.len() + self.data.as_ref().map_or(0, Vec::len)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn comments_and_other_fields_are_skipped() {
        let mut decoder = Decoder::default();
        assert_eq!(decoder.push(b": ping\n\nevent: x\r\ndata:a\r\ndata:  b\r\n\r\ndata: cut"), [b"a\n b"]);
        assert_eq!(decoder.held(), 9);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn events_survive_any_cutting(
            texts in prop::collection::vec("[a-z: é\n]{0,12}", 0..6),
            size in 1..20usize,
        ) {
            let (mut stream, mut decoder) = (Vec::new(), Decoder::default());
            texts.iter().for_each(|text| write(&mut stream, text.as_bytes()));
            let read: Vec<_> = stream.chunks(size).flat_map(|piece| decoder.push(piece)).collect();
            prop_assert_eq!(read, texts.into_iter().map(String::into_bytes).collect::<Vec<_>>());
            prop_assert_eq!(decoder.held(), 0);
        }
    }
}
