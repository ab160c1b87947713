//! NumPy's file of one array. Arrays of objects are pickles, and are never opened.

use bytes::Bytes;
use infermux_tensor::{DataType, Tensor, element_count};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};

use crate::Result;
use crate::error::{Context, fail, printable};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;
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

/// The header, its element type, and where the data starts.
fn read_header(file: &[u8]) -> Result<(NpyHeader, npyz::TypeStr, usize)> {
    let (start, length) = match file.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => fail!("it is not in NumPy's format, version 1 to 3"),
    };
    let Some(text) = file.get(start..start + length) else { fail!("it is cut short") };
    // `npyz` allocates whatever length the file claims, and recurses at each bracket without a limit.
    // A plain array's header opens two: its own and its shape's.
    if length <= MAX_HEADER_BYTES
        && text.iter().filter(|byte| b"([{".contains(byte)).count() <= 2
        && let Ok(header) = NpyHeader::from_reader(file)
        && let DType::Plain(element) = header.dtype()
    {
        return Ok((header, element, start + length));
    }
    let text = printable(&String::from_utf8_lossy(text), 200);
    fail!("it is not a plain array: {text}\nhint: save an array of numbers or strings")
}

pub fn read(file: Bytes) -> Result<Tensor> {
    let (header, element, start) = read_header(&file)?;
    let shape: Vec<usize> = header.shape().iter().map(|&length| length as usize).collect();
    let (kind, width) = (element.type_char().to_str(), element.size_field());
    let datatype = CODES.iter().find(|(code, _)| *code == format!("{kind}{width}")).map(|it| it.1);
    let (unit, units) = match (datatype.and_then(DataType::size), kind, u32::try_from(width)) {
        (Some(size), ..) => (size, 1),
        (_, "S", Ok(width @ 1..)) => (1, width as usize),
        (_, "U", Ok(width @ 1..)) => (4, width as usize),
        (_, "O", _) => fail!("it holds pickled objects\nhint: for text, save `array.astype(str)`"),
        _ => fail!("NumPy's type `{kind}{width}` has no match in KServe V2"),
    };
    let (size, mut data) = (unit * units, file.slice(start..));
    if element_count(&shape)?.checked_mul(size) != Some(data.len()) {
        fail!("its {} bytes of data do not fit its shape, {shape:?}", data.len());
    }
    if element.endianness() == Endianness::Big {
        data = data.chunks(unit).flat_map(|bytes| bytes.iter().rev().copied()).collect();
    }
    if header.order() == Order::Fortran {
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
        None => return write(&infermux_tensor::cast::convert(tensor.clone(), DataType::F32)?),
    };
    let dtype = DType::Plain(format!("<{code}").parse::<npyz::TypeStr>().context("its type")?);
    let shape: Vec<u64> = tensor.shape().iter().map(|&length| length as u64).collect();
    let options = WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(Vec::new());
    Ok([&options.write_header_only().context("its header")?[..], &data].concat())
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

    #[test]
    fn a_hostile_header_is_refused_before_it_costs_memory_or_stack() {
        let refusal = |shape: &str| {
            let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}");
            let file = [MAGIC, &[2, 0], &(header.len() as u32).to_le_bytes(), header.as_bytes()].concat();
            read(file.into()).unwrap_err().to_string()
        };
        assert!(refusal(&"(".repeat(9000)).starts_with("it is not a plain array"));
        assert!(
            refusal(&format!("(0,){}", " ".repeat(MAX_HEADER_BYTES))).starts_with("it is not a plain array")
        );
        assert!(refusal("(1000000000,)").contains("do not fit its shape"));
        // The product wraps around to the 0 bytes that the file has.
        let overflow = element_count(&[1 << 32, 1 << 32]).unwrap_err();
        assert_eq!(refusal("(4294967296, 4294967296)"), overflow.to_string());
        let four_gibibytes = [MAGIC, &[2, 0], &[0xff; 4]].concat();
        assert_eq!(read(four_gibibytes.into()).unwrap_err().to_string(), "it is cut short");
    }
}
