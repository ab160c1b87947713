//! The layout of BYTES tensors: each element is a 4-byte little-endian length, then its bytes.
//!
//! It is KServe V2's layout on the wire, so such tensors are borrowed like any other.

use crate::TensorError;

/// Appends one element.
pub fn push(buffer: &mut Vec<u8>, element: &[u8]) -> Result<(), TensorError> {
    let length = u32::try_from(element.len()).map_err(|_| TensorError::StringTooLong)?;
    buffer.extend_from_slice(&length.to_le_bytes());
    buffer.extend_from_slice(element);
    Ok(())
}

/// The size of a buffer that holds `count` elements of `bytes` in all.
pub fn encoded_size(count: usize, bytes: usize) -> usize {
    count.saturating_mul(size_of::<u32>()).saturating_add(bytes)
}

/// Walks the elements of a buffer, stopping at the first that is not whole.
#[derive(Debug, Clone)]
pub struct Strings<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (element, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(element)
    }
}

pub(crate) fn count(buffer: &[u8]) -> Result<usize, TensorError> {
    let mut strings = Strings(buffer);
    let count = strings.by_ref().count();
    if strings.0.is_empty() { Ok(count) } else { Err(TensorError::TruncatedString(count)) }
}
