//! Numbers as spreadsheets write them. `1,234` is read only where something settles what it means.

use infermux_tensor::cast::Number;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

impl DecimalMark {
    pub(crate) fn parse(self, cell: &str) -> Option<Number> {
        let cell = cell.trim().replace('\u{2212}', "-");
        if let Some(truth) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
            return Some(Number::Integer(truth as i128));
        }
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) = cell.split_at(cell.find(mark).unwrap_or(cell.len()));
        let groups: Vec<_> =
            whole.split(|character| character == other || SPACES.contains(&character)).collect();
        if let [first, rest @ ..] = groups.as_slice()
            && !rest.is_empty()
        {
            let first = first.trim_start_matches(['-', '+']);
            let is_group = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
            if !(1..=3).contains(&first.len()) || first.starts_with('0') || !rest.iter().all(is_group) {
                return None;
            }
        }
        Number::parse(&(groups.concat() + &fraction.replace(mark, ".")))
    }

    /// The mark with which alone `cell` is a number.
    pub(crate) fn shown_by(cell: &str) -> Option<Self> {
        match (Self::Point.parse(cell), Self::Comma.parse(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// How one CSV file writes its numbers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Notation {
    /// `None` if no cell has shown it.
    pub mark: Option<DecimalMark>,
    pub delimiter: u8,
}

#[derive(Debug, PartialEq)]
pub(crate) enum NotRead {
    NoNumber,
    TwoWays,
}

impl Notation {
    /// Where the decimal mark is a comma, spreadsheets do not put commas between cells.
    fn takes_points(self) -> bool {
        self.mark.map_or(self.delimiter == b',', |mark| mark == DecimalMark::Point)
    }

    /// The usual number, with no space and no groups of thousands. [`Self::parse`] reads the rest.
    #[inline(always)]
    pub fn parse_plain(self, cell: &[u8]) -> Option<f64> {
        if self.takes_points() {
            return fast_float2::parse(cell).ok();
        }
        let mut buffer = [0; 32];
        let respelt = buffer.get_mut(..cell.len())?;
        for (to, &from) in respelt.iter_mut().zip(cell) {
            *to = match from {
                b',' if self.mark.is_some() => b'.',
                b',' | b'.' => return None,
                other => other,
            };
        }
        fast_float2::parse(respelt).ok()
    }

    pub fn parse(self, cell: &str) -> Result<Number, NotRead> {
        let mark = match self.mark.or_else(|| DecimalMark::shown_by(cell)) {
            Some(mark) => mark,
            None if cell.contains(',') || (cell.contains('.') && !self.takes_points()) => {
                return Err(if is_number(cell) { NotRead::TwoWays } else { NotRead::NoNumber });
            }
            None => DecimalMark::Point,
        };
        mark.parse(cell).ok_or(NotRead::NoNumber)
    }
}

/// With either mark.
pub(crate) fn is_number(cell: &str) -> bool {
    DecimalMark::Point.parse(cell).or_else(|| DecimalMark::Comma.parse(cell)).is_some()
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{self, Comma, Point};
    use super::{NotRead, Notation};

    #[test]
    fn groups_must_be_groups_of_three() {
        let read = |mark: DecimalMark, cell| mark.parse(cell).map(|number| number.as_float());
        assert_eq!(read(Point, " 1,234.5"), Some(1234.5));
        assert_eq!(read(Comma, "\u{2212}1.234.567,5"), Some(-1234567.5));
        assert_eq!(read(Comma, "1,5E+03"), Some(1500.0));
        assert_eq!(
            [read(Point, "1,5"), read(Point, "0,123"), read(Point, "1 2"), read(Comma, "1.5")],
            [None; 4]
        );
    }

    #[test]
    fn a_doubtful_number_needs_another_that_settles_it() {
        let read = |mark, delimiter, cell| Notation { mark, delimiter }.parse(cell).map(|it| it.as_float());
        assert_eq!(read(None, b';', "1,234"), Err(NotRead::TwoWays));
        assert_eq!(read(None, b';', "1.234"), Err(NotRead::TwoWays));
        assert_eq!(read(DecimalMark::shown_by("2,5"), b';', "1.234"), Ok(1234.0));
        assert_eq!(read(None, b',', "1.234"), Ok(1.234));
    }
}
