//! Checks a loaded version against requests with known answers, before it takes any traffic.
//!
//! The requests take the same path as a client's, so they also test the signature.

mod compare;
mod values;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Payload, Request, Result};
use infermux_tensor::{Name, NamedTensor};

pub use self::compare::Tolerance;
pub use self::values::Values;
use crate::model::Model;

/// A first run may compile kernels, and a generating model may take minutes.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A request, and the answer that a version must give to it.
#[derive(Debug, Clone, PartialEq)]
pub struct Golden {
    pub name: String,
    /// The versions to which it applies.
    pub versions: RangeInclusive<i64>,
    /// `None` is the model's default.
    pub signature: Option<Name>,
    pub inputs: Vec<Values>,
    /// Outputs that it leaves out may be anything.
    pub outputs: Vec<Values>,
    pub tolerance: Tolerance,
}

/// Fails at the first wrong answer. It blocks.
pub(crate) fn verify(model: &Arc<Model>, all: &[Golden]) -> Result<()> {
    for golden in all.iter().filter(|golden| golden.versions.contains(&model.version())) {
        golden.run(model).map_err(|cause| {
            let message = format!("golden request '{}' failed: {}", golden.name, cause.message());
            let remedy = "mend the model, or change the golden request in the settings file";
            let error =
                Error::new(Code::FailedPrecondition, message).with_hint(cause.hint().unwrap_or(remedy));
            if cause.is_transient() { error.transient() } else { error }
        })?;
        tracing::info!(model = %model.name(), version = model.version(), request = golden.name, "passed");
    }
    Ok(())
}

impl Golden {
    fn run(&self, model: &Arc<Model>) -> Result<()> {
        let reply = model.submit(self.request(model)?);
        let answer = model.serving.runtime.block_on(reply.single())?;
        let mut faults = Vec::new();
        for expected in &self.outputs {
            let name = &expected.name;
            let fault = match answer.payload.tensors().iter().find(|output| output.name == *name) {
                None => Some("is missing from the answer".into()),
                Some(NamedTensor { tensor, .. }) => match expected.tensor(tensor.datatype()) {
                    Ok(expected) => compare::difference(tensor, &expected, self.tolerance),
                    Err(why) => {
                        Some(format!("is {}, which its expected values are not: {why}", tensor.datatype()))
                    }
                },
            };
            faults.extend(fault.map(|fault| format!("output '{name}' {fault}")));
        }
        if faults.is_empty() { Ok(()) } else { Err(Error::invalid(faults.join("; "))) }
    }

    fn request(&self, model: &Model) -> Result<Request> {
        let is_meant = |name: &Name| self.signature.as_ref().is_none_or(|wanted| wanted == name);
        let Some((index, signature)) =
            model.signatures().iter().enumerate().find(|(_, it)| is_meant(&it.name))
        else {
            let wanted = self.signature.clone().unwrap_or_default();
            return Err(Error::invalid(format!("the model has no signature '{wanted}'")));
        };
        let input = |values: &Values| {
            let name = &values.name;
            let Some(spec) = signature.input(name) else {
                let known: Vec<_> = signature.inputs.iter().map(|spec| &spec.name).collect();
                return Err(Error::invalid(format!("the model has no input '{name}', only {known:?}")));
            };
            let tensor = values.tensor(spec.datatype);
            Ok(NamedTensor::new(
                name.clone(),
                tensor.map_err(|why| Error::invalid(format!("input '{name}': {why}")))?,
            ))
        };
        Ok(Request {
            signature: index,
            payload: Payload::Tensors(self.inputs.iter().map(input).collect::<Result<_>>()?),
            outputs: self.outputs.iter().map(|output| output.name.clone()).collect(),
            sequence: model.sequence_of_one(),
            deadline: Some(Instant::now() + TIMEOUT),
            ..Request::default()
        })
    }
}
