//! Finds the files that an ONNX graph keeps its weights in.
//!
//! Each is named by an entry with the key `location`, wherever in the graph its tensor lies. Looking
//! for that entry's bytes takes no memory, where decoding the graph would take as much as loading it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use crate::address::is_safe_path;
use crate::checksum::read_through;

/// The key's tag, length and text, and the value's tag.
const ENTRY: &[u8] = b"\x0a\x08location\x12";
/// Room for an entry that the end of a chunk cuts.
const OVERLAP: usize = 2048;
const MAX_FILES: usize = 100_000;

/// Relative to the graph's folder, and never outside it.
pub fn locations(graph: &Path) -> io::Result<BTreeSet<String>> {
    let (mut found, mut window) = (BTreeSet::new(), Vec::new());
    read_through(&File::open(graph)?, |chunk| {
        window.drain(..window.len().saturating_sub(OVERLAP));
        window.extend_from_slice(chunk);
        let values =
            memchr::memmem::find_iter(&window, ENTRY).filter_map(|at| value(&window[at + ENTRY.len()..]));
        found.extend(values.take(MAX_FILES - found.len()).map(String::from));
    })?;
    Ok(found)
}

fn value(bytes: &[u8]) -> Option<&str> {
    let (length, rest) = match bytes {
        [low @ ..0x80, rest @ ..] => (usize::from(*low), rest),
        [low, high @ ..0x80, rest @ ..] => (usize::from(low & 0x7f) | usize::from(*high) << 7, rest),
        _ => return None,
    };
    let path = std::str::from_utf8(rest.get(..length)?).ok()?.trim_start_matches("./");
    is_safe_path(path).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_entries_across_chunks_and_none_that_leads_out() {
        let mut graph = vec![0; (256 << 10) - 14];
        for path in ["./weights/a.bin", "../secret", "/etc/passwd", "b", "b"] {
            graph.extend([ENTRY, &[path.len() as u8], path.as_bytes()].concat());
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [&graph, ENTRY, b"\x09cut"].concat()).unwrap();
        assert_eq!(Vec::from_iter(locations(file.path()).unwrap()), ["b", "weights/a.bin"]);
    }
}
