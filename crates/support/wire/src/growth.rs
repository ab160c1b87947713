//! Bounds what a client's message may grow to as it is decoded, before anything is allocated.
//!
//! Two bytes on the wire can be a few hundred in memory. The message is walked beside its
//! descriptor, so every request type is covered, and so is any field that is added later.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Kind, MessageDescriptor};

/// Any message may take this much, and a larger one [`RATIO`] times its own size.
const BASE_LIMIT: usize = 128 << 20;
const RATIO: usize = 4;
/// No message this short can decode to [`BASE_LIMIT`].
const MAX_UNCHECKED_SIZE: usize = 256 << 10;
/// About what a string, a list or a map takes before its contents.
const HANDLE: usize = 32;
/// The decoder refuses anything deeper.
const MAX_DEPTH: usize = 100;
/// The server passes these on as they came.
const OPAQUE: &str = "tensorflow.Example";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error(
        "the request message would take about {size} bytes once decoded, and only {limit} are allowed; \
         hint: send less at once, or send tensors as raw bytes"
    )]
    TooLarge { size: usize, limit: usize },
    /// The decoder lets a field run past the end of its parent before it notices, and allocates meanwhile.
    #[error("the request message is malformed: a field is cut short, invalid or nested too deeply")]
    Malformed,
}

pub fn check_growth<M: prost::Name>(message: &[u8]) -> Result<(), Unfit> {
    if message.len() <= MAX_UNCHECKED_SIZE {
        return Ok(());
    }
    let (mut size, limit) = (0, BASE_LIMIT.max(message.len().saturating_mul(RATIO)));
    measure(message, &crate::descriptor::<M>(), MAX_DEPTH, &mut size).ok_or(Unfit::Malformed)?;
    if size > limit { Err(Unfit::TooLarge { size, limit }) } else { Ok(()) }
}

/// What one occurrence of a field costs.
enum Cost {
    Nothing,
    Numbers {
        width: usize,
        is_varint: bool,
    },
    Text,
    /// Bytes are slices of the message.
    Slice,
    Message {
        descriptor: MessageDescriptor,
        size: usize,
    },
}

impl Cost {
    fn of(parent: &MessageDescriptor, number: u32) -> Self {
        let Some(field) = parent.get_field(number) else { return Self::Nothing };
        match field.kind() {
            Kind::Message(descriptor) if descriptor.full_name() == OPAQUE => Self::Slice,
            Kind::Message(descriptor) => {
                let size = HANDLE * descriptor.fields().len();
                Self::Message { descriptor, size }
            }
            Kind::String => Self::Text,
            Kind::Bytes => Self::Slice,
            Kind::Bool => Self::Numbers { width: 1, is_varint: true },
            Kind::Int64 | Kind::Uint64 | Kind::Sint64 => Self::Numbers { width: 8, is_varint: true },
            Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => Self::Numbers { width: 8, is_varint: false },
            kind => Self::Numbers { width: 4, is_varint: kind.wire_type() == WireType::Varint },
        }
    }
}

fn measure(mut rest: &[u8], message: &MessageDescriptor, depth: usize, total: &mut usize) -> Option<()> {
    // Long runs of one field are the usual case, and look it up once.
    let mut known = (0, Cost::Nothing);
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        if known.0 != number {
            known = (number, Cost::of(message, number));
        }
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
            *total += if let Cost::Numbers { width, .. } = known.1 { width } else { 0 };
            continue;
        }
        let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
        let value = rest.split_off(..length)?;
        *total += match &known.1 {
            Cost::Nothing => 0,
            Cost::Numbers { is_varint: false, .. } => length,
            Cost::Numbers { width, .. } => width * value.iter().filter(|&&byte| byte < 0x80).count(),
            Cost::Text => HANDLE + length,
            Cost::Slice => HANDLE,
            Cost::Message { descriptor, size } => {
                measure(value, descriptor, depth.checked_sub(1)?, total)?;
                *size
            }
        };
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::*;
    use crate::inference::model_infer_request::InferInputTensor;
    use crate::inference::{InferTensorContents, ModelInferRequest};

    fn size(message: &[u8]) -> Option<usize> {
        let mut size = 0;
        measure(message, &crate::descriptor::<ModelInferRequest>(), MAX_DEPTH, &mut size).map(|()| size)
    }

    fn request(contents: InferTensorContents) -> Vec<u8> {
        let input = InferInputTensor { contents: Some(contents), ..Default::default() };
        ModelInferRequest { inputs: vec![input], ..Default::default() }.encode_to_vec()
    }

    #[test]
    fn each_value_costs_what_it_takes_in_memory() {
        let empty = size(&request(InferTensorContents::default())).unwrap();
        let added = |contents| size(&request(contents)).unwrap() - empty;
        assert_eq!(added(InferTensorContents { int64_contents: vec![1, -1, 300], ..Default::default() }), 24);
        assert_eq!(added(InferTensorContents { fp32_contents: vec![0.0; 3], ..Default::default() }), 12);
        assert_eq!(
            added(InferTensorContents { bytes_contents: vec!["".into(); 3], ..Default::default() }),
            96
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_decodes_can_be_measured(bytes in prop::collection::vec(0..60u8, 0..12)) {
            let size = size(&bytes);
            prop_assert!(size.is_some() || ModelInferRequest::decode(&bytes[..]).is_err());
        }
    }
}
