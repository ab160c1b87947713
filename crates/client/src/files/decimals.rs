//! Numbers as spreadsheets write them. `1,234` is read only where something settles what it means.

use crate::number::Number;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

impl DecimalMark {
    pub(super) fn parse(self, cell: &str) -> Option<Number> {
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

    /// The mark that `cells` show, or else the first of them that reads in two ways.
    pub(super) fn of<'a>(cells: impl Iterator<Item = &'a str>, delimiter: u8) -> Result<Self, &'a str> {
        let mut doubtful = None;
        for cell in cells {
            match (Self::Point.parse(cell), Self::Comma.parse(cell)) {
                (Some(_), None) => return Ok(Self::Point),
                (None, Some(_)) => return Ok(Self::Comma),
                // Where the decimal mark is a comma, spreadsheets do not put commas between cells.
                (Some(_), Some(_)) if cell.contains(',') || (cell.contains('.') && delimiter != b',') => {
                    doubtful.get_or_insert(cell);
                }
                _ => {}
            }
        }
        doubtful.map_or(Ok(Self::Point), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{self, Comma, Point};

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
        assert_eq!(DecimalMark::of(["7", "1,234"].into_iter(), b';'), Err("1,234"));
        assert_eq!(DecimalMark::of(["1.234", "2,5"].into_iter(), b';'), Ok(Comma));
        assert_eq!(DecimalMark::of(["1.234"].into_iter(), b','), Ok(Point));
    }
}
