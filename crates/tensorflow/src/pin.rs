//! Assigns a graph's nodes to one GPU.
//!
//! TensorFlow puts a node without a device on GPU 0, its C API cannot be told otherwise, and all of a
//! process's sessions must see the same GPUs. So the graph is edited, as bytes, which keeps every
//! field that we know nothing of. A function runs where the node that calls it is.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use infermux_core::{Error, Result};
use prost::encoding::{DecodeContext, WireType, bytes, decode_key, decode_varint, skip_field};
use tempfile::TempDir;

const GRAPH_FILE: &str = "saved_model.pb";

/// The fields that lead to a `NodeDef`: `meta_graphs`, `graph_def` and `node`.
const FROM_SAVED_MODEL: [u32; 3] = [2, 2, 1];
const FROM_GRAPH_DEF: [u32; 1] = [1];
const DEVICE: u32 = 4;

pub fn graph_def(graph: &[u8], gpu: usize) -> Result<Vec<u8>> {
    pin(graph, &FROM_GRAPH_DEF, gpu).ok_or_else(|| Error::invalid("the file is not a binary GraphDef"))
}

/// A folder of links to the model's files, with an edited copy of its graph.
pub fn saved_model(folder: &Path, gpu: usize) -> Result<TempDir> {
    let failed = |cause| Error::invalid(format!("cannot assign {GRAPH_FILE} to GPU {gpu}: {cause}"));
    let link_and_copy = || {
        let (folder, copy) = (std::path::absolute(folder)?, TempDir::with_prefix("infermux-")?);
        let pinned = pin(&fs::read(folder.join(GRAPH_FILE))?, &FROM_SAVED_MODEL, gpu);
        fs::write(copy.path().join(GRAPH_FILE), pinned.ok_or(std::io::ErrorKind::InvalidData)?)?;
        for entry in fs::read_dir(&folder)? {
            let name = entry?.file_name();
            if name != GRAPH_FILE {
                symlink(folder.join(&name), copy.path().join(&name))?;
            }
        }
        Ok::<_, std::io::Error>(copy)
    };
    link_and_copy().map_err(failed)
}

/// `None` if `message` is not one.
fn pin(mut message: &[u8], path: &[u32], gpu: usize) -> Option<Vec<u8>> {
    let (mut edited, mut is_on_cpu) = (Vec::with_capacity(message.len()), false);
    while !message.is_empty() {
        let start = message;
        let (field, kind) = decode_key(&mut message).ok()?;
        let mut value = message;
        skip_field(kind, field, &mut message, DecodeContext::default()).ok()?;
        if kind == WireType::LengthDelimited && field == path.first().copied().unwrap_or(DEVICE) {
            let length = decode_varint(&mut value).ok()?;
            let value = value.get(..length as usize)?;
            if let [_, rest @ ..] = path {
                bytes::encode(field, &pin(value, rest, gpu)?, &mut edited);
                continue;
            }
            is_on_cpu = value.to_ascii_uppercase().windows(3).any(|letters| letters == b"CPU");
        }
        edited.extend_from_slice(&start[..start.len() - message.len()]);
    }
    // Of a field that comes twice, the last counts.
    if path.is_empty() && !is_on_cpu {
        bytes::encode(DEVICE, &format!("/device:GPU:{gpu}").into_bytes(), &mut edited);
    }
    Some(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
        let mut encoded = Vec::new();
        bytes::encode(number, &value.as_ref().to_vec(), &mut encoded);
        encoded
    }

    #[test]
    fn nodes_move_unless_they_ask_for_the_cpu_and_all_else_stays() {
        let model = |added: &[u8]| {
            let free = [&field(1, "free")[..], added].concat();
            let other = [&field(DEVICE, "/gpu:0")[..], added].concat();
            let nodes = [free, other, field(DEVICE, "/cpu:0")].map(|node| field(1, node)).concat();
            let graph = [nodes, field(2, "library")].concat();
            [vec![8, 1], field(2, [field(1, "tags"), field(2, graph)].concat())].concat()
        };
        assert_eq!(pin(&model(&[]), &FROM_SAVED_MODEL, 3), Some(model(&field(DEVICE, "/device:GPU:3"))));
    }

    #[test]
    fn a_graph_that_is_cut_anywhere_is_refused() {
        let graph = field(1, [field(1, "name"), field(DEVICE, "/cpu:0")].concat());
        assert!((1..graph.len()).all(|length| graph_def(&graph[..length], 1).is_err()));
    }
}
