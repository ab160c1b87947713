//! Replays the requests that a SavedModel carries for warm-up. Any flaw in them fails the load.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use infermux_model::{Call, Code, Error, Result};
use infermux_tensor::{Name, NamedTensor};
use infermux_wire::tensorflow::DEFAULT_SIGNATURE;
use infermux_wire::tensorflow::serving::prediction_log::LogType;
use infermux_wire::tensorflow::serving::{Input, ModelSpec, PredictionLog};
use prost::Message;

use crate::model::Model;

const FILE: &str = "assets.extra/tf_serving_warmup_requests";
const MAX_RECORDS: usize = 1000;
/// The most that a tensor stored in a model's files may grow to.
pub const MAX_TENSOR_BYTES: usize = i32::MAX as usize;

/// The model that is being warmed up, and the way to call it.
pub struct Subject<'a> {
    pub model: &'a Model,
    pub call: &'a dyn Fn(Call<'_>) -> Result<Vec<NamedTensor>>,
}

/// Returns the count of records and the time they took, if there is a file.
pub fn replay(subject: &Subject<'_>, folder: &Path, iterations: usize) -> Result<Option<(usize, Duration)>> {
    let mut file = match File::open(folder.join(FILE)) {
        _ if iterations == 0 => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(Error::new(Code::DataLoss, format!("cannot read {FILE}: {error}"))),
        Ok(file) => BufReader::new(file),
    };
    let started = Instant::now();
    for index in 0..=MAX_RECORDS {
        let place = |error: Error| error.prefixed(format_args!("{FILE}, record {index}: "));
        let Some(record) = next_record(&mut file).map_err(place)? else {
            return Ok(Some((index, started.elapsed())));
        };
        let log = PredictionLog::decode(&record[..])
            .map_err(|error| place(Error::invalid(format!("Failed to parse warmup record: {error}"))))?;
        (0..iterations).try_for_each(|_| run(subject, &log)).map_err(place)?;
    }
    Err(Error::invalid(format!("Number of warmup records exceeds the maximum ({MAX_RECORDS}) in {FILE}")))
}

/// Reads one TFRecord: a length, its checksum, the data, and its checksum.
fn next_record(file: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let corrupt = || {
        Error::new(Code::DataLoss, "the record is corrupted or cut short")
            .with_hint("write the file with `tf.io.TFRecordWriter`, uncompressed")
    };
    // Memory grows with what the file holds, whatever length it claims.
    let mut read_checked = |length: u64| {
        let mut data = Vec::new();
        file.by_ref().take(length.saturating_add(4)).read_to_end(&mut data).map_err(|_| corrupt())?;
        match data.split_last_chunk() {
            _ if data.is_empty() => Ok(None),
            Some((body, sum)) if body.len() as u64 == length && *sum == checksum(body) => {
                Ok(Some(body.to_vec()))
            }
            _ => Err(corrupt()),
        }
    };
    let Some(length) = read_checked(8)? else { return Ok(None) };
    let length = u64::from_le_bytes(length.try_into().map_err(|_| corrupt())?);
    read_checked(length)?.ok_or_else(corrupt).map(Some)
}

fn checksum(data: &[u8]) -> [u8; 4] {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn run(subject: &Subject<'_>, log: &PredictionLog) -> Result<()> {
    let empty = || Error::invalid("the record holds no request");
    match &log.log_type {
        Some(LogType::PredictLog(log)) => {
            let request = log.request.as_ref().ok_or_else(empty)?;
            let inputs = request.inputs.iter().map(|(name, proto)| match proto.to_tensor(MAX_TENSOR_BYTES) {
                Ok(tensor) => Ok(NamedTensor::new(name, tensor)),
                Err(error) => Err(Error::invalid(format!("tensor parsing error: {name}: {error}"))),
            });
            call(subject, &request.model_spec, inputs.collect::<Result<_>>()?, &request.output_filter)
        }
        Some(LogType::ClassifyLog(log)) => {
            let request = log.request.as_ref().ok_or_else(empty)?;
            call(subject, &request.model_spec, examples(&request.input)?, &[])
        }
        Some(LogType::RegressLog(log)) => {
            let request = log.request.as_ref().ok_or_else(empty)?;
            call(subject, &request.model_spec, examples(&request.input)?, &[])
        }
        Some(LogType::MultiInferenceLog(log)) => {
            let request = log.request.as_ref().ok_or_else(empty)?;
            request
                .tasks
                .iter()
                .try_for_each(|task| call(subject, &task.model_spec, examples(&request.input)?, &[]))
        }
        None => Err(Error::new(Code::Unimplemented, "Unsupported log_type for warmup").with_hint(
            "each record is a PredictionLog with a predict, classify, regress or multi-inference log",
        )),
    }
}

fn examples(input: &Option<Input>) -> Result<Vec<NamedTensor>> {
    let tensor = input.as_ref().unwrap_or(&Input::default()).to_tensor(MAX_TENSOR_BYTES);
    Ok(vec![NamedTensor::new("inputs", tensor.map_err(|error| Error::invalid(error.to_string()))?)])
}

fn call(
    subject: &Subject<'_>,
    spec: &Option<ModelSpec>,
    inputs: Vec<NamedTensor>,
    filter: &[String],
) -> Result<()> {
    let name = spec.as_ref().map(|spec| &spec.signature_name[..]).filter(|name| !name.is_empty());
    let name = name.unwrap_or(DEFAULT_SIGNATURE);
    let signatures = subject.model.signatures();
    let index = signatures.iter().position(|signature| signature.name == name).ok_or_else(|| {
        Error::new(Code::FailedPrecondition, format!("Serving signature key \"{name}\" not found"))
    })?;
    let signature = &signatures[index];
    let unknown_input =
        inputs.iter().map(|input| &input.name[..]).find(|name| signature.input(name).is_none());
    let unknown_output = filter.iter().map(String::as_str).find(|name| signature.output(name).is_none());
    if let Some(alias) = unknown_input.or(unknown_output) {
        return Err(Error::invalid(format!("tensor alias not found in signature '{name}': {alias}")));
    }
    let outputs: Vec<Name> = match filter {
        [] => signature.outputs.iter().map(|output| output.name.clone()).collect(),
        _ => filter.iter().map(Name::from).collect(),
    };
    (subject.call)(Call { signature: index, inputs: &inputs, outputs: &outputs, ..Call::default() }).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(data: &[u8]) -> Vec<u8> {
        let length = (data.len() as u64).to_le_bytes();
        [&length[..], &checksum(&length), data, &checksum(data)].concat()
    }

    #[test]
    fn records_are_read_to_the_end() {
        let file = [record(b"one"), record(b"")].concat();
        let mut rest = &file[..];
        assert_eq!(next_record(&mut rest), Ok(Some(b"one".to_vec())));
        assert_eq!(next_record(&mut rest), Ok(Some(Vec::new())));
        assert_eq!(next_record(&mut rest), Ok(None));
    }

    #[test]
    fn any_cut_or_flipped_byte_is_noticed() {
        let whole = record(b"a request");
        for index in 1..whole.len() {
            assert!(next_record(&mut &whole[..index]).is_err(), "cut at {index}");
            let mut flipped = whole.clone();
            flipped[index] ^= 0x40;
            assert!(next_record(&mut &flipped[..]).is_err(), "flip at {index}");
        }
    }
}
