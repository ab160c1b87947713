//! Finds a kernel's op and its `NodeDef`, which no exported function gives.
//!
//! Every kernel starts with an `OpKernel`, so where they lie in one holds for all. The first kernel that runs is
//! examined with reads that cannot fault, and nothing is assumed that it does not show.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::{ptr, slice};

use super::api::Handle;

const WORD: usize = size_of::<usize>();
/// More words than an `OpKernel` has.
const KERNEL_WORDS: usize = 64;
const LONGEST_OP: usize = 256;
/// A kernel's second word points to its `NodeProperties`, whose `NodeDef` is at their second.
const PROPERTIES: usize = WORD;
const NODE: usize = WORD;
/// An object points this far into its class's table of virtual functions.
const TABLE_HEADER: usize = 2 * WORD;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The offset of a `std::string_view`, which is a length and then an address.
    op: usize,
}

impl Layout {
    /// `name` is the node's, as the C API gives it. The kernel keeps a view of that, and then one of its op's.
    pub fn find(
        kernel: usize,
        name: &[u8],
        node_table: usize,
        is_op: impl Fn(&[u8]) -> bool,
    ) -> Option<Self> {
        let word = |start: usize, offset: usize| {
            Some(usize::from_ne_bytes(read(start.checked_add(offset)?, WORD)?.try_into().ok()?))
        };
        let view = |offset| word(kernel, offset).zip(word(kernel, offset + WORD));
        let mut offsets = (0..KERNEL_WORDS).map(|at| at * WORD);
        let op = offsets.find(|&offset| view(offset) == Some((name.len(), name.as_ptr().addr())))? + 2 * WORD;
        let (length, start) = view(op).filter(|(length, _)| (1..=LONGEST_OP).contains(length))?;
        let is_node = word(word(kernel, PROPERTIES)?, NODE)? == node_table + TABLE_HEADER;
        (is_node && is_op(&read(start, length)?)).then_some(Self { op })
    }

    /// # Safety
    /// `kernel` is an `OpKernel` that outlives the result.
    pub unsafe fn op<'a>(self, kernel: Handle) -> &'a [u8] {
        // SAFETY: `find` saw the view there.
        unsafe {
            let [length, start] = *kernel.byte_add(self.op).cast::<[usize; 2]>();
            slice::from_raw_parts(start as *const u8, length)
        }
    }

    /// # Safety
    /// `kernel` is an `OpKernel`.
    pub unsafe fn node(self, kernel: Handle) -> Handle {
        // SAFETY: `find` saw a `NodeDef` there.
        unsafe { (*kernel.byte_add(PROPERTIES).cast::<Handle>()).byte_add(NODE) }
    }
}

/// `None` unless all of it can be read. `length` is less than a pipe holds.
fn read(address: usize, length: usize) -> Option<Vec<u8>> {
    let ((mut reader, writer), mut bytes) = (io::pipe().ok()?, vec![0; length]);
    // SAFETY: the system checks the address, and fails the call where a load would fault.
    let written = unsafe { libc::write(writer.as_raw_fd(), ptr::with_exposed_provenance(address), length) };
    (written == length as isize && reader.read_exact(&mut bytes).is_ok()).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_is_laid_out_otherwise_is_declined_without_a_fault() {
        const TABLE: usize = 0x1000;
        let (name, op, properties) = (&b"node"[..], &b"Tile"[..], [0, TABLE + TABLE_HEADER]);
        let at = |bytes: &[u8]| bytes.as_ptr().expose_provenance();
        let mut kernel = [0, properties.as_ptr().expose_provenance(), 0, 4, at(name), 4, at(op)];
        let find = |address| Layout::find(address, name, TABLE, |found| found == op);
        let layout = find(kernel.as_ptr().expose_provenance()).unwrap();
        // SAFETY: it is laid out as a kernel.
        assert_eq!(unsafe { layout.op(kernel.as_mut_ptr().cast()) }, op);
        for (word, wrong) in [1, 3, 4, 5, 6].into_iter().flat_map(|at| [0, 8, usize::MAX].map(|it| (at, it)))
        {
            let mut other = vec![0; 2 * KERNEL_WORDS];
            other[..kernel.len()].copy_from_slice(&kernel);
            other[word] = wrong;
            assert!(find(other.as_ptr().expose_provenance()).is_none(), "{wrong} in word {word}");
        }
        assert!(find(8).is_none());
    }
}
