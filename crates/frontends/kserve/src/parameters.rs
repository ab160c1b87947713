//! The parameters that mean something to the server, on a request and on its tensors.

use std::time::Duration;

use infermux_engine::{Error, Parameter, Request, Result, SequenceId, SequenceStep};
use infermux_tensor::Name;

use crate::shared_memory::RegionRange;

/// The most inputs, outputs or parameters that one request may list.
pub(crate) const MAX_ENTRIES: usize = 16_384;

pub(crate) fn check_count(count: usize, what: &str) -> Result<()> {
    if count > MAX_ENTRIES {
        return Err(Error::invalid(format!("a request may have at most {MAX_ENTRIES} {what}")));
    }
    Ok(())
}

/// The request parameters that have no field in [`Request`], or that must be combined first, as a sequence's.
#[derive(Default)]
pub(crate) struct RequestParameters {
    pub binary_outputs: bool,
    pub empty_final_response: bool,
    sequence_id: Option<SequenceId>,
    sequence_start: bool,
    sequence_end: bool,
}

impl RequestParameters {
    pub fn set(&mut self, request: &mut Request, key: &str, value: Parameter) -> Result<()> {
        match key {
            "binary_data_output" => self.binary_outputs = flag(key, &value)?,
            "triton_enable_empty_final_response" => {
                let reserved = |error: Error| error.prefixed("the parameter is reserved for Triton usage: ");
                self.empty_final_response = flag(key, &value).map_err(reserved)?;
            }
            "priority" => request.priority = unsigned(key, &value)?,
            "timeout" => {
                let timeout = Duration::from_micros(unsigned(key, &value)?);
                request.queue_timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
            }
            "sequence_start" => self.sequence_start = flag(key, &value)?,
            "sequence_end" => self.sequence_end = flag(key, &value)?,
            "sequence_id" => {
                self.sequence_id = match value {
                    Parameter::Int(0) | Parameter::Uint(0) => None,
                    Parameter::Int(id @ 1..) => Some(SequenceId::Number(id as u64)),
                    Parameter::Uint(id) => Some(SequenceId::Number(id)),
                    Parameter::Text(id) => (!id.is_empty()).then(|| SequenceId::Text(id.into())),
                    _ => return Err(wrong(key, "a string or a whole number, 0 or more", &value)),
                }
            }
            _ => pass_on(request, key, value)?,
        }
        Ok(())
    }

    pub fn take_sequence(&mut self) -> Option<SequenceStep> {
        Some(SequenceStep {
            id: self.sequence_id.take()?,
            start: self.sequence_start,
            end: self.sequence_end,
        })
    }
}

/// Adds a parameter that is for the model.
pub(crate) fn pass_on(request: &mut Request, key: &str, value: Parameter) -> Result<()> {
    if key.starts_with("triton_") {
        return Err(Error::invalid(format!(
            "parameter keys starting with 'triton_' are reserved for Triton usage, but '{key}' came"
        )));
    }
    request.parameters.push((Name::new(key), value));
    check_count(request.parameters.len(), "parameters")
}

#[derive(Default)]
pub(crate) struct TensorParameters {
    pub binary_size: Option<u64>,
    pub binary: bool,
    pub classes: usize,
    region: Option<Name>,
    region_offset: u64,
    region_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl TensorParameters {
    /// `value` is asked for only if the key is known; any other is ignored, whatever its value.
    pub fn set(&mut self, side: Side, key: &str, value: impl FnOnce() -> Result<Parameter>) -> Result<()> {
        match (side, key) {
            (Side::Input, "binary_data_size") => self.binary_size = Some(unsigned(key, &value()?)?),
            (Side::Output, "binary_data") => self.binary = flag(key, &value()?)?,
            (Side::Output, "classification") => {
                self.classes = usize::try_from(unsigned(key, &value()?)?).unwrap_or(usize::MAX);
            }
            (_, "shared_memory_offset") => self.region_offset = unsigned(key, &value()?)?,
            (_, "shared_memory_byte_size") => self.region_bytes = Some(unsigned(key, &value()?)?),
            (_, "shared_memory_region") => match value()? {
                Parameter::Text(name) => self.region = Some(name.into()),
                other => return Err(wrong(key, "a string", &other)),
            },
            _ => {}
        }
        Ok(())
    }

    pub fn take_range(&mut self) -> Result<Option<RegionRange>> {
        match (self.region.take(), self.region_bytes) {
            (Some(region), Some(bytes)) => {
                Ok(Some(RegionRange { region, offset: self.region_offset, bytes }))
            }
            (None, None) => Ok(None),
            _ => {
                Err(Error::invalid("'shared_memory_region' and 'shared_memory_byte_size' must come together"))
            }
        }
    }
}

pub(crate) fn flag(key: &str, value: &Parameter) -> Result<bool> {
    match *value {
        Parameter::Bool(flag) => Ok(flag),
        _ => Err(wrong(key, "true or false", value)),
    }
}

pub(crate) fn unsigned(key: &str, value: &Parameter) -> Result<u64> {
    match *value {
        Parameter::Int(number @ 0..) => Ok(number as u64),
        Parameter::Uint(number) => Ok(number),
        _ => Err(wrong(key, "a whole number, 0 or more", value)),
    }
}

fn wrong(key: &str, wanted: &str, value: &Parameter) -> Error {
    let found = match value {
        Parameter::Bool(flag) => flag.to_string(),
        Parameter::Int(number) => number.to_string(),
        Parameter::Uint(number) => number.to_string(),
        Parameter::Float(number) => format!("{number:?}"),
        Parameter::Text(text) => format!("the string \"{text:.40}\""),
    };
    Error::invalid(format!("Unable to parse '{key}': expected {wanted}, but {found} came"))
}
