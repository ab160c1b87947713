//! Reads a graph's inputs and outputs, and passes over its nodes and weights.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use prost::Message;
use tract_onnx::pb::{GraphProto, TensorProto, ValueInfoProto};

const MODEL_GRAPH: u64 = 7;
const GRAPH_INITIALIZER: u64 = 5;
const GRAPH_INPUT: u64 = 11;
const GRAPH_OUTPUT: u64 = 12;
const TENSOR_NAME: u64 = 8;
const MAX_FIELD_BYTES: u64 = 1 << 16;

type Reader = BufReader<File>;

/// Its initializers have only their names.
pub fn read(path: &Path) -> io::Result<GraphProto> {
    let file = File::open(path)?;
    let (length, mut graph) = (file.metadata()?.len(), GraphProto::default());
    let mut in_graph = |reader: &mut Reader, number, length| {
        match number {
            GRAPH_INPUT => graph.input.push(ValueInfoProto::decode(&*bytes(reader, length)?)?),
            GRAPH_OUTPUT => graph.output.push(ValueInfoProto::decode(&*bytes(reader, length)?)?),
            GRAPH_INITIALIZER => fields(reader, length, &mut |reader, number, length| {
                if number == TENSOR_NAME {
                    let name = String::from_utf8_lossy(&bytes(reader, length)?).into();
                    graph.initializer.push(TensorProto { name, ..TensorProto::default() });
                }
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    };
    fields(&mut BufReader::new(file), length, &mut |reader, number, length| match number {
        MODEL_GRAPH => fields(reader, length, &mut in_graph),
        _ => Ok(()),
    })?;
    Ok(graph)
}

/// Gives `visit` the number and length of each delimited field in the next `length` bytes, to read or leave.
fn fields(
    reader: &mut Reader,
    length: u64,
    visit: &mut dyn FnMut(&mut Reader, u64, u64) -> io::Result<()>,
) -> io::Result<()> {
    let end = reader.stream_position()? + length;
    while reader.stream_position()? < end {
        let key = varint(reader)?;
        let length = match key & 7 {
            0 => varint(reader).map(|_| 0)?,
            1 => 8,
            2 => varint(reader)?,
            5 => 4,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let field_end = reader.stream_position()?.checked_add(length).filter(|it| *it <= end);
        let field_end = field_end.ok_or(io::ErrorKind::InvalidData)?;
        if key & 7 == 2 {
            visit(reader, key >> 3, length)?;
        }
        let unread = field_end - reader.stream_position()?;
        reader.seek_relative(unread as i64)?;
    }
    Ok(())
}

fn varint(reader: &mut Reader) -> io::Result<u64> {
    let mut value = 0;
    for (byte, shift) in reader.bytes().zip((0..64).step_by(7)) {
        let byte = byte?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

fn bytes(reader: &mut Reader, length: u64) -> io::Result<Vec<u8>> {
    if length > MAX_FIELD_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length as usize];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
