//! Walks a struct in Thrift's compact protocol, which Parquet's footer and page headers are written in.
//!
//! The Parquet library keeps its own parser private, and believes the sizes that it finds there.

use std::io::{self, Read};

const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) enum Item {
    /// A boolean is 0 or 1.
    Integer(i64),
    List(u64),
    /// Comes after the struct's fields.
    Struct,
    Other,
}

/// Calls `visit` with the field ids that lead to each item, and gives the struct's length.
pub(super) fn walk(source: impl Read, visit: &mut dyn FnMut(&[i64], Item) -> bool) -> io::Result<u64> {
    let mut walker = Walker { source: source.take(u64::MAX), path: Vec::new(), visit };
    walker.fields(0)?;
    Ok(u64::MAX - walker.source.limit())
}

struct Walker<'v, R> {
    source: io::Take<R>,
    path: Vec<i64>,
    /// Returns false to refuse the item.
    visit: &'v mut dyn FnMut(&[i64], Item) -> bool,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its metadata is malformed")
}

impl<R: Read> Walker<'_, R> {
    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.source.read_exact(&mut byte).map(|()| byte[0])
    }

    fn unsigned(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed())
    }

    fn signed(&mut self) -> io::Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip(&mut self, length: u64) -> io::Result<Item> {
        let skipped = io::copy(&mut self.source.by_ref().take(length), &mut io::sink())?;
        if skipped == length { Ok(Item::Other) } else { Err(malformed()) }
    }

    fn tell(&mut self, item: Item) -> io::Result<()> {
        if (self.visit)(&self.path, item) { Ok(()) } else { Err(malformed()) }
    }

    fn fields(&mut self, depth: usize) -> io::Result<()> {
        let mut id = 0i64;
        while let header @ 1.. = self.byte()? {
            id = if header >> 4 == 0 { self.signed()? } else { id + i64::from(header >> 4) };
            i16::try_from(id).map_err(|_| malformed())?;
            self.path.push(id);
            match header & 15 {
                // A field's boolean is its type.
                kind @ (1 | 2) => self.tell(Item::Integer((kind == 1).into()))?,
                kind => self.value(kind, depth)?,
            }
            self.path.pop();
        }
        Ok(())
    }

    fn value(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        let item = match kind {
            _ if depth == MAX_DEPTH => return Err(malformed()),
            1..=3 => self.skip(1)?,
            4..=6 => Item::Integer(self.signed()?),
            7 => self.skip(8)?,
            8 => self.unsigned().and_then(|length| self.skip(length))?,
            9 | 10 => {
                let header = self.byte()?;
                let length = if header >> 4 == 15 { self.unsigned()? } else { (header >> 4).into() };
                self.tell(Item::List(length))?;
                return (0..length).try_for_each(|_| self.value(header & 15, depth + 1));
            }
            12 => self.fields(depth + 1).map(|()| Item::Struct)?,
            _ => return Err(malformed()),
        };
        self.tell(item)
    }
}
