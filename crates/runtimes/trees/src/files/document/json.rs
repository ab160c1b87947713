//! JSON, with the `NaN` and `Infinity` that XGBoost writes.

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};

use super::{MOST_DEPTH, Value};

enum Failure {
    Syntax(JiterError),
    TooDeep,
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

pub fn parse(bytes: &[u8]) -> Result<Value<'static>, String> {
    let mut reader = Jiter::new(bytes).with_allow_inf_nan();
    document(&mut reader).map_err(|failure| match failure {
        Failure::Syntax(error) => error.description(&reader),
        Failure::TooDeep => format!("it is nested more than {MOST_DEPTH} deep"),
    })
}

fn document(reader: &mut Jiter<'_>) -> Result<Value<'static>, Failure> {
    let first = reader.peek()?;
    let value = value(reader, first, 0)?;
    reader.finish()?;
    Ok(value)
}

fn value(reader: &mut Jiter<'_>, peek: Peek, depth: usize) -> Result<Value<'static>, Failure> {
    Ok(match peek {
        _ if depth > MOST_DEPTH => return Err(Failure::TooDeep),
        Peek::Null => reader.known_null().map(|()| Value::Null)?,
        Peek::True | Peek::False => Value::Bool(reader.known_bool(peek)?),
        Peek::String => Value::Text(reader.known_str()?.to_owned().into()),
        Peek::Array => {
            let (mut values, mut next) = (Vec::new(), reader.known_array()?);
            while let Some(peek) = next {
                values.push(value(reader, peek, depth + 1)?);
                next = reader.array_step()?;
            }
            compact(values)
        }
        Peek::Object => {
            let (mut fields, mut next) = (Vec::new(), reader.known_object()?.map(str::to_owned));
            while let Some(key) = next {
                let peek = reader.peek()?;
                fields.push((key.into(), value(reader, peek, depth + 1)?));
                next = reader.next_key()?.map(str::to_owned);
            }
            Value::Object(fields)
        }
        _ => match reader.known_number(peek)? {
            NumberAny::Int(NumberInt::Int(integer)) => Value::Integer(integer),
            other => Value::Float(other.into()),
        },
    })
}

fn compact(values: Vec<Value<'static>>) -> Value<'static> {
    let exact = |value: &Value<'_>| match *value {
        Value::Integer(integer) => i32::try_from(integer).ok().map(f64::from),
        Value::Float(number) => Some(number),
        _ => None,
    };
    match values.iter().map(exact).collect::<Option<Vec<_>>>() {
        Some(numbers) if !numbers.is_empty() => Value::Numbers(numbers),
        _ => Value::List(values),
    }
}
