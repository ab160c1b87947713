//! NumPy's file of one array. Arrays of objects are pickles, and are never opened.

use std::sync::LazyLock;

use bytes::Bytes;
use infermux_tensor::{DataType, Tensor, element_count};
use regex::Regex;

use crate::error::{Context, fail, printable};
use crate::{Result, number};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// Compiled once, as an archive may hold thousands of arrays.
static HEADER: LazyLock<std::result::Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r"'descr':\s*'([<>|=])(\w)(\d*)',\s*'fortran_order':\s*(True|False),\s*'shape':\s*\(([\d,\s]*)\)",
    )
});
const CODES: [(&str, DataType); 12] = [
    ("b1", DataType::Bool),
    ("u1", DataType::U8),
    ("u2", DataType::U16),
    ("u4", DataType::U32),
    ("u8", DataType::U64),
    ("i1", DataType::I8),
    ("i2", DataType::I16),
    ("i4", DataType::I32),
    ("i8", DataType::I64),
    ("f2", DataType::F16),
    ("f4", DataType::F32),
    ("f8", DataType::F64),
];

pub fn read(file: Bytes) -> Result<Tensor> {
    let (start, length) = match file.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => fail!("it is not in NumPy's format, version 1 to 3"),
    };
    let Some(header) = file.get(start..start + length).map(String::from_utf8_lossy) else {
        fail!("it is cut short");
    };
    let Some(fields) = HEADER.as_ref().context("a pattern")?.captures(&header) else {
        fail!(
            "it is not a plain array: {}\nhint: save an array of numbers or strings",
            printable(&header, 200)
        );
    };
    let (_, [order, kind, width, fortran, shape]) = fields.extract();
    let lengths = shape.split(',').map(str::trim).filter(|length| !length.is_empty());
    let shape: Vec<usize> =
        lengths.map(str::parse).collect::<std::result::Result<_, _>>().context("its shape")?;

    let datatype = CODES.iter().find(|(code, _)| *code == format!("{kind}{width}")).map(|it| it.1);
    let (unit, units) = match (datatype.and_then(DataType::size), kind, width.parse::<u32>()) {
        (Some(size), ..) => (size, 1),
        (_, "S", Ok(width @ 1..)) => (1, width as usize),
        (_, "U", Ok(width @ 1..)) => (4, width as usize),
        (_, "O", _) => fail!("it holds pickled objects\nhint: for text, save `array.astype(str)`"),
        _ => fail!("NumPy's type `{kind}{width}` has no match in KServe V2"),
    };
    let (size, mut data) = (unit * units, file.slice(start + length..));
    if element_count(&shape)?.checked_mul(size) != Some(data.len()) {
        fail!("its {} bytes of data do not fit its shape, {shape:?}", data.len());
    }
    if order == ">" {
        data = data.chunks(unit).flat_map(|bytes| bytes.iter().rev().copied()).collect();
    }
    if fortran == "True" {
        data = row_major(&data, &shape, size).into();
    }
    Ok(match datatype {
        Some(datatype) => Tensor::new(datatype, &shape, data)?,
        None => Tensor::from_strings(&shape, data.chunks(size).map(|element| string(element, kind == "U")))?,
    })
}

fn row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let source = |mut index: usize| {
        shape.iter().rev().fold(0, |source, &length| {
            let place = index % length;
            index /= length;
            source * length + place
        })
    };
    (0..data.len() / size).flat_map(|index| &data[source(index) * size..][..size]).copied().collect()
}

fn string(element: &[u8], is_utf32: bool) -> Vec<u8> {
    let character = |unit: &[u8; 4]| char::from_u32(u32::from_le_bytes(*unit)).unwrap_or('\u{fffd}');
    let mut bytes = if is_utf32 {
        element.as_chunks().0.iter().map(character).collect::<String>().into()
    } else {
        element.to_vec()
    };
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    bytes
}

pub fn write(tensor: &Tensor) -> Result<Vec<u8>> {
    let (code, data) = match CODES.iter().find(|(_, datatype)| *datatype == tensor.datatype()) {
        Some((code, _)) => (code.to_string(), tensor.data().clone()),
        None if tensor.datatype() == DataType::Bytes => padded_strings(tensor)?,
        // NumPy has no bfloat16, and FP32 holds each one exactly.
        None => return write(&number::convert(tensor.clone(), DataType::F32)?),
    };
    let shape: String = tensor.shape().iter().map(|length| format!("{length},")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let width = (header.len() + 11).next_multiple_of(64) - 11;
    let header = format!("{header:width$}\n");
    Ok([MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &data].concat())
}

/// As NumPy's text if every element is UTF-8, and otherwise as its bytes.
fn padded_strings(tensor: &Tensor) -> Result<(String, Bytes)> {
    let utf32 = |bytes| {
        Some(str::from_utf8(bytes).ok()?.chars().flat_map(|it| u32::from(it).to_le_bytes()).collect())
    };
    let (kind, unit, elements): (_, _, Vec<Vec<u8>>) = match tensor.strings().map(utf32).collect() {
        Some(elements) => ('U', 4, elements),
        None => ('S', 1, tensor.strings().map(Vec::from).collect()),
    };
    let size = elements.iter().map(Vec::len).max().unwrap_or(0).max(unit);
    if size.saturating_mul(elements.len()) > crate::MAX_BYTES {
        fail!("padded to one length, its strings take more than 2 GiB\nhint: save them as JSON");
    }
    let pad = |element: Vec<u8>| element.into_iter().chain(std::iter::repeat(0)).take(size);
    Ok((format!("{kind}{}", size / unit), elements.into_iter().flat_map(pad).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_and_no_damage_to_it_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let numbers = Tensor::from_slice(&[2, 3], &[1i16, -2, 3, 4, 5, 6]).unwrap();
        let text = Tensor::from_strings(&[3], ["", "é", "three"]).unwrap();
        for tensor in [numbers, text, Tensor::from_strings(&[], [[0xff, 1]]).unwrap()] {
            let file = write(&tensor).unwrap();
            assert_eq!(read(file.clone().into()), Ok(tensor));
            for _ in 0..100 {
                let mut damaged = file.clone();
                damaged[random.usize(..file.len())] = *random.choice(b"09,()>USO\0\xff").unwrap();
                let _ = read(damaged.into());
                assert!(read(file[..random.usize(..file.len())].to_vec().into()).is_err());
            }
        }
    }
}
