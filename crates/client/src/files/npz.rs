//! NumPy's zip of named arrays.

use std::io::Write;

use flate2::bufread::DeflateDecoder;
use infermux_tensor::NamedTensor;
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveWriter};

use super::{npy, read_all};
use crate::error::{Context, fail, printable};
use crate::{MAX_BYTES, Result};

const DAMAGED: &str = "it is not a whole zip archive";

pub fn read(file: &[u8]) -> Result<Vec<NamedTensor>> {
    let archive = ZipArchive::from_slice(file).context(DAMAGED)?;
    let (mut entries, mut arrays, mut size) = (archive.entries(), Vec::new(), 0u64);
    while let Some(entry) = entries.next_entry().context(DAMAGED)? {
        size = size.saturating_add(entry.uncompressed_size_hint());
        if size > MAX_BYTES as u64 {
            fail!("its arrays are larger than 2 GiB");
        }
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let stored = archive.get_entry(entry.wayfinder()).context(DAMAGED)?;
        let bytes = match entry.compression_method() {
            CompressionMethod::STORE => read_all(stored.verifying_reader(stored.data())),
            _ => read_all(stored.verifying_reader(DeflateDecoder::new(stored.data()))),
        };
        let tensor = bytes.and_then(|bytes| npy::read(bytes.into())).context(printable(&path, 100))?;
        arrays.push(NamedTensor::new(path.strip_suffix(".npy").unwrap_or(&path), tensor));
    }
    Ok(arrays)
}

pub fn write(arrays: &[NamedTensor]) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut archive = ZipArchiveWriter::new(&mut file);
    for NamedTensor { name, tensor } in arrays {
        let path = format!("{name}.npy");
        let (mut entry, config) = archive.new_file(path.as_str()).start().context(name)?;
        let mut writer = config.wrap(&mut entry);
        writer.write_all(&npy::write(tensor)?).context(name)?;
        let (_, descriptor) = writer.finish().context(name)?;
        entry.finish(descriptor).context(name)?;
    }
    archive.finish().context("the archive")?;
    Ok(file)
}
