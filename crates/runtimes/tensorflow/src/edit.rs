//! Edits a graph before TensorFlow reads it: as bytes, which keeps every field that we know nothing of.
//!
//! In protobuf the last occurrence of a field wins, so most edits only append.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use infermux_model::{Error, Result};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, bytes, decode_key, decode_varint, skip_field};
use tempfile::TempDir;

const GRAPH_FILE: &str = "saved_model.pb";

/// The fields that lead from a `SavedModel` to its graphs: `meta_graphs` and `graph_def`.
pub const TO_GRAPHS: [u32; 2] = [2, 2];
/// A `GraphDef`'s `node`.
pub const NODE: u32 = 1;

/// The fields of a `NodeDef` that are edited. Those left empty are not encoded.
#[derive(Clone, Message)]
pub struct Node {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub op: String,
    #[prost(string, repeated, tag = 3)]
    pub input: Vec<String>,
    #[prost(string, tag = 4)]
    pub device: String,
    #[prost(btree_map = "string, message", tag = 5)]
    pub attr: BTreeMap<String, Attribute>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(int32, tag = 6)]
    pub dtype: i32,
}

impl Node {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).map_err(|_| damaged())
    }

    pub fn on(gpu: usize) -> Self {
        Self { device: format!("/device:GPU:{gpu}"), ..Self::default() }
    }

    pub fn asks_for_the_cpu(&self) -> bool {
        self.device.to_ascii_uppercase().contains("CPU")
    }
}

/// Assigns the nodes of the graphs at `path` to `gpu`, if there is one.
///
/// TensorFlow puts a node without a device on GPU 0, its C API cannot be told otherwise, and all of a
/// process's sessions must see the same GPUs. A function runs where the node that calls it is.
pub fn pin(message: Vec<u8>, path: &[u32], gpu: Option<usize>) -> Result<Vec<u8>> {
    let Some(gpu) = gpu else { return Ok(message) };
    let device = Node::on(gpu).encode_to_vec();
    rewrite(&message, &[path, &[NODE]].concat(), &|node| {
        Ok(if Node::read(node)?.asks_for_the_cpu() { node.to_vec() } else { [node, &device].concat() })
    })
}

/// `message`, with `change` made to each message that the fields of `path` lead to.
pub fn rewrite(
    mut message: &[u8],
    path: &[u32],
    change: &impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let [wanted, rest @ ..] = path else { return change(message) };
    let mut edited = Vec::with_capacity(message.len());
    while !message.is_empty() {
        let start = message;
        match next_field(&mut message).ok_or_else(damaged)? {
            (field, Some(value)) if field == *wanted => {
                bytes::encode(field, &rewrite(value, rest, change)?, &mut edited);
            }
            _ => edited.extend_from_slice(&start[..start.len() - message.len()]),
        }
    }
    Ok(edited)
}

/// What the fields of `path` lead to, or `None` if `message` is not one.
pub fn values<'a>(message: &'a [u8], path: &[u32]) -> Option<Vec<&'a [u8]>> {
    let mut found = Vec::new();
    visit(message, path, &mut |value| found.push(value)).map(|()| found)
}

/// The same, one at a time.
pub fn visit<'a>(mut message: &'a [u8], path: &[u32], see: &mut impl FnMut(&'a [u8])) -> Option<()> {
    let [wanted, rest @ ..] = path else {
        see(message);
        return Some(());
    };
    while !message.is_empty() {
        if let (field, Some(value)) = next_field(&mut message)?
            && field == *wanted
        {
            visit(value, rest, see)?;
        }
    }
    Some(())
}

/// A field's number, and its value if that is a string or a message.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u32, Option<&'a [u8]>)> {
    let (field, kind) = decode_key(message).ok()?;
    let mut value = *message;
    skip_field(kind, field, message, DecodeContext::default()).ok()?;
    if kind != WireType::LengthDelimited {
        return Some((field, None));
    }
    let length = decode_varint(&mut value).ok()?;
    Some((field, Some(value.get(..length as usize)?)))
}

fn damaged() -> Error {
    Error::invalid("the graph cannot be edited for a GPU: it is cut short or corrupt")
}

pub fn read_saved_model(folder: &Path) -> Result<Vec<u8>> {
    fs::read(folder.join(GRAPH_FILE)).map_err(cannot_copy)
}

/// A folder of links to the model's files, with `edited` in place of its graph.
pub fn copy_saved_model(folder: &Path, edited: &[u8]) -> Result<TempDir> {
    let link_and_copy = || {
        let (folder, copy) = (std::path::absolute(folder)?, TempDir::with_prefix("infermux-")?);
        fs::write(copy.path().join(GRAPH_FILE), edited)?;
        for entry in fs::read_dir(&folder)? {
            let name = entry?.file_name();
            if name != GRAPH_FILE {
                symlink(folder.join(&name), copy.path().join(&name))?;
            }
        }
        Ok(copy)
    };
    link_and_copy().map_err(cannot_copy)
}

fn cannot_copy(cause: io::Error) -> Error {
    Error::invalid(format!("cannot make a temporary copy of {GRAPH_FILE} for a GPU: {}", cause.kind()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE: u32 = 4;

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
        assert_eq!(pin(model(&[]), &TO_GRAPHS, Some(3)), Ok(model(&field(DEVICE, "/device:GPU:3"))));
        assert_eq!(values(&model(&[]), &[2, 2, NODE, DEVICE]), Some(vec![&b"/gpu:0"[..], b"/cpu:0"]));
    }

    #[test]
    fn a_graph_that_is_cut_anywhere_is_refused() {
        let graph = field(1, [field(1, "name"), field(DEVICE, "/cpu:0")].concat());
        for cut in (1..graph.len()).map(|length| &graph[..length]) {
            assert!(pin(cut.to_vec(), &[], Some(1)).is_err() && values(cut, &[NODE]).is_none());
        }
    }
}
