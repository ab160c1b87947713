//! Reads the fields of a JSON request, with errors that name them.

use std::borrow::Cow;

use infermux_engine::{Error, Parameter, Result};
use infermux_tensor::DataType;
use infermux_tensor::json::{JsonError, Kind, MAX_DEPTH, Number, Problem, Reader};

pub(super) fn parameter(reader: &mut Reader<'_>, key: &str) -> Result<Parameter> {
    let value = reader.peek().and_then(|kind| match kind {
        Kind::Bool => reader.bool().map(Parameter::Bool),
        Kind::String => reader.string().map(|text| Parameter::Text(text.into_owned())),
        Kind::Number => reader.number().map(|number| match number {
            Number::Int(number) => Parameter::Int(number),
            Number::Uint(number) => Parameter::Uint(number),
            Number::Float(number) => Parameter::Float(number),
        }),
        _ => Err(reader.wrong_kind("a string, a number or a bool")),
    });
    value.map_err(at(key))
}

/// Calls `visit` at each value of an object that is not `null`.
pub(super) fn each_field<'a>(
    reader: &mut Reader<'a>,
    what: &str,
    mut visit: impl FnMut(&[u8], &mut Reader<'a>) -> Result<()>,
) -> Result<()> {
    reader.begin_object().map_err(at(what))?;
    while let Some(key) = reader.next_key_bytes().map_err(at(what))? {
        if !reader.null() {
            visit(&key, reader)?;
        }
    }
    Ok(())
}

pub(super) fn each_item<'a>(
    reader: &mut Reader<'a>,
    what: &str,
    mut visit: impl FnMut(&mut Reader<'a>) -> Result<()>,
) -> Result<()> {
    reader.begin_list().map_err(at(what))?;
    while reader.next_item().map_err(at(what))? {
        visit(reader)?;
    }
    Ok(())
}

pub(super) fn string<'a>(reader: &mut Reader<'a>, what: &str) -> Result<Cow<'a, str>> {
    reader.string().map_err(at(what))
}

pub(super) fn skip(reader: &mut Reader<'_>) -> Result<()> {
    reader.skip().map(drop).map_err(at(""))
}

/// Words an error that was met in the field `what`.
pub(super) fn at(what: &str) -> impl Fn(JsonError) -> Error {
    move |error| {
        // Triton's words, which clients match on.
        let lead = match error.problem() {
            Problem::TooDeep => &format!("JSON nesting depth exceeds maximum allowed limit ({MAX_DEPTH}): "),
            Problem::WrongElement { datatype: DataType::Bytes, .. } => {
                "attempt to access JSON non-string as string: "
            }
            Problem::WrongElement { datatype: DataType::Bool, .. } => {
                "attempt to access JSON non-boolean as boolean: "
            }
            _ => "",
        };
        match error.is_syntax() {
            true => Error::invalid(format!("failed to parse the request JSON buffer: {lead}{error}")),
            false => Error::invalid(format!("Unable to parse '{what:.256}': {lead}{error}")),
        }
    }
}

pub(super) fn missing(field: &str) -> Error {
    Error::invalid(format!("Unable to parse '{field}': it is missing"))
}
