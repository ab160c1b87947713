//! Refuses a column of moments whose time zone is not UTC.
//!
//! Parquet stores a moment in UTC, and only its writer's notes say that it had another zone. A model that
//! reads its hour or day would get the wrong one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use foldhash::HashMap;
use parquet::file::metadata::FileMetaData;

use crate::error::quoted;
use crate::{Result, TableError};

const UTC: [&str; 7] = ["", "UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00"];

/// Slots and a type's number, from Arrow's `Message.fbs` and `Schema.fbs`.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_TYPE_NUMBER: usize = 2;
const FIELD_TYPE: usize = 3;
const TIMESTAMP: u8 = 10;
const TIMESTAMP_ZONE: usize = 1;

/// `read` are the places in `heading` of the columns that the model reads.
pub(super) fn check(
    file: &FileMetaData,
    heading: &[String],
    read: impl Iterator<Item = usize>,
) -> Result<()> {
    let note = |key: &str| file.key_value_metadata()?.iter().find(|it| it.key == key)?.value.as_deref();
    let arrow =
        note("ARROW:schema").and_then(|it| STANDARD_PAD_INDIFFERENT.decode(it).ok()).unwrap_or_default();
    // fastparquet writes only this one.
    let pandas =
        note("pandas").filter(|it| it.contains("timezone")).and_then(|it| serde_json::from_str(it).ok());
    let pandas: serde_json::Value = pandas.unwrap_or_default();
    let columns = pandas["columns"].as_array().into_iter().flatten();
    let by_name: HashMap<_, _> =
        columns.filter_map(|it| it["field_name"].as_str().zip(it["metadata"]["timezone"].as_str())).collect();
    for place in read {
        let name = heading[place].as_str();
        if let Some(zone) = arrow_zone(&arrow, place).or_else(|| by_name.get(name).map(|it| it.as_bytes()))
            && !UTC.iter().any(|utc| zone.eq_ignore_ascii_case(utc.as_bytes()))
        {
            let message = format!("the column {} has the time zone {}", quoted(name), quoted(zone));
            return Err(TableError::new(message).with_hint(
                "give it as the training data had it: with no zone (in pandas, `dt.tz_localize(None)`), or in UTC",
            ));
        }
    }
    Ok(())
}

/// `message` is Arrow's schema: a marker (from Arrow 0.15), a length, and a FlatBuffer.
fn arrow_zone(message: &[u8], place: usize) -> Option<&[u8]> {
    let buffer = FlatBuffer(message.strip_prefix(&[0xff; 4]).unwrap_or(message).get(4..)?);
    let fields = buffer.child(buffer.child(buffer.follow(0)?, MESSAGE_HEADER)?, SCHEMA_FIELDS)?;
    let count = buffer.length(fields)?;
    let field = buffer.follow(fields + 4 + 4 * place).filter(|_| place < count)?;
    if buffer.bytes(buffer.slot(field, FIELD_TYPE_NUMBER)?)? != [TIMESTAMP] {
        return None;
    }
    let zone = buffer.child(buffer.child(field, FIELD_TYPE)?, TIMESTAMP_ZONE)?;
    buffer.0.get(zone + 4..)?.get(..buffer.length(zone)?)
}

/// Each method takes a position in the buffer, and gives `None` for what is absent or out of range.
struct FlatBuffer<'a>(&'a [u8]);

impl FlatBuffer<'_> {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    fn length(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(self.bytes(at)?) as usize)
    }

    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + self.length(at)?)
    }

    /// Where a table has the value of a slot.
    fn slot(&self, table: usize, slot: usize) -> Option<usize> {
        let vtable = table.checked_add_signed(-(i32::from_le_bytes(self.bytes(table)?) as isize))?;
        let entry = |index: usize| self.bytes(vtable + 2 * index).map(u16::from_le_bytes).map(usize::from);
        let (size, offset) = (entry(0)?, entry(2 + slot)?);
        (2 * (2 + slot) < size && offset > 0).then_some(table + offset)
    }

    fn child(&self, table: usize, slot: usize) -> Option<usize> {
        self.follow(self.slot(table, slot)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// PyArrow's, for a column of integers and one of moments in Oslo.
    const SCHEMA: &str = "\
        /////8AAAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAIAAABcAAAABAAAALz///8AAAEK\
        EAAAABwAAAAEAAAAAAAAAAIAAABhdAAACAAMAAYACAAIAAAAAAABAAQAAAALAAAARXVyb3BlL09zbG8AEAAUAAgABgAHAAwA\
        AAAQABAAAAAAAAECEAAAABwAAAAEAAAAAAAAAAEAAABuAAAACAAMAAgABwAIAAAAAAAAAUAAAAA=";

    #[test]
    fn a_zone_is_found_and_no_damage_causes_a_panic() {
        let message = STANDARD_PAD_INDIFFERENT.decode(SCHEMA).unwrap();
        assert_eq!(
            [0, 1, 2].map(|place| arrow_zone(&message, place)),
            [None, Some(&b"Europe/Oslo"[..]), None]
        );
        for at in 0..message.len() {
            for byte in [0, 1, 0x7f, 0x80, 0xff] {
                let mut damaged = message.clone();
                damaged[at] = byte;
                arrow_zone(&damaged, 1);
                arrow_zone(&damaged[..at], 1);
            }
        }
    }
}
