//! Reads the one EXIF tag that matters. A full parser follows pointers, with which a small file can use much memory.

const ORIENTATION_TAG: u16 = 0x0112;
const ENTRY_BYTES: usize = 12;

/// Where an upright pixel is stored: its coordinates are swapped first, and then mirrored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Orientation {
    pub is_transposed: bool,
    /// Across and down.
    pub mirrors: [bool; 2],
}

impl Orientation {
    pub const UPRIGHT: Self = Self { is_transposed: false, mirrors: [false; 2] };

    /// Damaged metadata counts as none, as in Pillow.
    pub(super) fn of(exif: Option<&[u8]>) -> Self {
        let value = exif.and_then(orientation_value).unwrap_or(1);
        Self {
            is_transposed: matches!(value, 5..=8),
            mirrors: [matches!(value, 2 | 3 | 7 | 8), matches!(value, 3 | 4 | 6 | 7)],
        }
    }
}

fn orientation_value(exif: &[u8]) -> Option<u32> {
    const LONG: u32 = 4;
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |at: usize, bytes: usize| {
        let (digits, push) =
            (tiff.get(at..)?.get(..bytes)?.iter(), |sum: u32, &it: &u8| sum << 8 | u32::from(it));
        Some(if tiff.starts_with(b"II") { digits.rev().fold(0, push) } else { digits.fold(0, push) })
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|index| directory + 2 + index * ENTRY_BYTES);
    let entry = entries.find(|&entry| number(entry, 2) == Some(ORIENTATION_TAG.into()))?;
    number(entry + 8, if number(entry + 2, 2)? == LONG { 4 } else { 2 })
}
