//! Turns one word into a number, a boolean or an enum's value.

use prost_reflect::{Kind, Value};

/// `None` if `word`, with its sign, is no value of `kind`.
pub(super) fn from_word(kind: &Kind, negative: bool, word: &str) -> Option<Value> {
    let whole = || integer(word).map(|magnitude| if negative { -magnitude } else { magnitude });
    let sign = if negative { "-" } else { "" };
    Some(match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(whole()?.try_into().ok()?),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(whole()?.try_into().ok()?),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(whole()?.try_into().ok()?),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(whole()?.try_into().ok()?),
        Kind::Float => Value::F32(format!("{sign}{}", without_suffix(word)).parse().ok()?),
        Kind::Double => Value::F64(format!("{sign}{}", without_suffix(word)).parse().ok()?),
        Kind::Bool if !negative => match word.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Value::Bool(true),
            "false" | "f" | "0" => Value::Bool(false),
            _ => return None,
        },
        Kind::Enum(values) => {
            let named = || values.values().find(|value| !negative && value.name().eq_ignore_ascii_case(word));
            let numbered = || values.get_value(whole()?.try_into().ok()?);
            let exact = values.get_value_by_name(word).filter(|_| !negative);
            Value::EnumNumber(exact.or_else(named).or_else(numbered)?.number())
        }
        Kind::Bool | Kind::String | Kind::Bytes | Kind::Message(_) => return None,
    })
}

/// What a field of `kind` takes, for error messages.
pub(super) fn describe(kind: &Kind) -> String {
    let range = |least: i128, most: i128| format!("a whole number from {least} to {most}");
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => range(i32::MIN.into(), i32::MAX.into()),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => "a whole number that fits in 64 bits".to_owned(),
        Kind::Uint32 | Kind::Fixed32 => range(0, u32::MAX.into()),
        Kind::Uint64 | Kind::Fixed64 => range(0, u64::MAX.into()),
        Kind::Float | Kind::Double => "a number".to_owned(),
        Kind::Bool => "`true` or `false`".to_owned(),
        Kind::String | Kind::Bytes => "a string in quotes".to_owned(),
        Kind::Enum(values) => format!("a {} name", values.name()),
        Kind::Message(_) => "fields in braces".to_owned(),
    }
}

/// Decimal, or as in C, hexadecimal after `0x` and octal after `0`.
fn integer(word: &str) -> Option<i128> {
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', _, ..] => (&word[1..], 8),
        _ => (word, 10),
    };
    u64::from_str_radix(digits, radix).ok().map(i128::from)
}

/// `1.5f` is a float too, but the last letter of `inf` is no suffix.
fn without_suffix(word: &str) -> &str {
    let number = word.strip_suffix(['f', 'F']);
    number.filter(|number| number.ends_with(|c: char| c.is_ascii_digit() || c == '.')).unwrap_or(word)
}
