//! Sends a model one made-up request, by the way that a client's would take.

use std::time::{Duration, Instant};

use infermux_engine::{Model, Payload, Request, Result, Server, TensorSpec, VersionChoice};
use infermux_tensor::NamedTensor;
use infermux_tensor::json::{Builder, Dialect, Reader};
use serde::Serialize;

const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Debug, Default, Serialize)]
pub struct Trial {
    pub ok: bool,
    pub inputs: Vec<Shape>,
    pub outputs: Vec<Shape>,
    pub milliseconds: f64,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Shape {
    pub name: String,
    pub shape: Vec<usize>,
}

/// `None` for a service that takes no tensors.
pub async fn run(server: &Server, model: &Model) -> Option<Trial> {
    let (index, signature) = model.tensor_signatures().next()?;
    let mut trial = Trial::default();
    let started = Instant::now();
    let answer = async {
        let required = signature.inputs.iter().filter(|input| !input.optional);
        let inputs = required.map(|spec| made_up(model, spec)).collect::<Result<Vec<_>>>()?;
        trial.inputs = shapes(&inputs);
        first_answer(server, model, index, inputs).await
    };
    match answer.await {
        Ok(outputs) => (trial.ok, trial.outputs) = (true, shapes(&outputs)),
        Err(error) => trial.error = Some(error.message().into()),
    }
    Some(Trial { milliseconds: started.elapsed().as_micros() as f64 / 1e3, ..trial })
}

fn made_up(model: &Model, spec: &TensorSpec) -> Result<NamedTensor> {
    let of_schema = model.interface().table().and_then(|schema| {
        let values = schema.example(&spec.name, spec.datatype);
        let (text, mut builder) = (format!("[{}]", values.join(",")), Builder::new(spec.datatype));
        builder.read_flat(&mut Reader::new(text.as_bytes(), Dialect::V2)).ok()?;
        let shape = spec.example_shape()?;
        builder.finish(&if shape.len() == 2 { vec![1, values.len()] } else { shape }).ok()
    });
    of_schema.map_or_else(|| spec.ones(), |tensor| Ok(NamedTensor::new(spec.name.clone(), tensor)))
}

/// A stream may have no end, so it is left after its first tensors.
async fn first_answer(
    server: &Server,
    model: &Model,
    signature: usize,
    inputs: Vec<NamedTensor>,
) -> Result<Vec<NamedTensor>> {
    let model = server.resolve_ready(model.name(), &VersionChoice::Number(model.version()))?;
    let request = Request {
        signature,
        payload: Payload::Tensors(inputs),
        sequence: model.sequence_of_one(),
        deadline: Some(Instant::now() + TIME_LIMIT),
        ..Request::default()
    };
    let mut reply = server.infer(&model, request);
    while let Some(response) = reply.next().await {
        if let Payload::Tensors(outputs) = response?.payload {
            return Ok(outputs);
        }
    }
    Ok(Vec::new())
}

fn shapes(tensors: &[NamedTensor]) -> Vec<Shape> {
    tensors.iter().map(|it| Shape { name: it.name.to_string(), shape: it.tensor.shape().to_vec() }).collect()
}
