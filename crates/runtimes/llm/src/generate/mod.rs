//! The tensors of Triton's vLLM backend, as a streamed completion by the engine.

mod inputs;
mod outputs;

use infermux_model::{Error, Parameters, Response, Result, Signature, TensorSpec};
use infermux_tensor::{DataType, NamedTensor};

use self::inputs::Inputs;
use self::outputs::Outputs;
use crate::chunks::Chunks;
use crate::engine::COMPLETIONS_PATH;
use crate::executor::Exchange;

pub fn signature() -> Signature {
    use DataType::{Bool, Bytes, F32, U32};
    let spec =
        |(name, datatype, length): (&str, DataType, i64)| TensorSpec::new(name, datatype, Some(vec![length]));
    let inputs = [
        ("text_input", Bytes, 1),
        ("image", Bytes, -1),
        ("stream", Bool, 1),
        ("sampling_parameters", Bytes, 1),
        ("exclude_input_in_output", Bool, 1),
        ("return_finish_reason", Bool, 1),
        ("return_cumulative_logprob", Bool, 1),
        ("return_logprobs", Bool, 1),
        ("return_num_input_tokens", Bool, 1),
        ("return_num_output_tokens", Bool, 1),
    ];
    let outputs = [
        ("text_output", Bytes, -1),
        ("finish_reason", Bytes, -1),
        ("cumulative_logprob", F32, -1),
        ("logprobs", Bytes, -1),
        ("num_input_tokens", U32, 1),
        ("num_output_tokens", U32, -1),
    ];
    Signature {
        name: "generate".into(),
        inputs: inputs.map(|input| TensorSpec { optional: input.0 != "text_input", ..spec(input) }).into(),
        outputs: outputs.map(spec).into(),
        streams: true,
        ..Signature::default()
    }
}

pub async fn run(
    exchange: &mut Exchange<'_>,
    tensors: &[NamedTensor],
    parameters: &Parameters,
) -> Result<Response> {
    let shared = exchange.shared;
    let (inputs, body) = Inputs::read(tensors, parameters, shared)?;
    let answer = exchange.address.post(COMPLETIONS_PATH, body).await?;
    if !answer.is_stream {
        return Err(Error::internal("the engine does not stream its completions"));
    }
    let (mut stream, mut outputs) = (Chunks::new(answer, &shared.quoted_name), Outputs::new(&inputs));
    while let Some(chunks) = stream.next(&mut exchange.meter).await? {
        for chunk in chunks {
            chunk.choices.iter().try_for_each(|choice| outputs.add(choice))?;
            // The last text waits for the counts of tokens, which follow it.
            if inputs.streams && outputs.has_text() && !outputs.is_finished() {
                exchange.send(outputs.take(None)?).await?;
            }
        }
    }
    outputs.take(exchange.meter.usage)
}
