//! Classify and Regress: signatures that take serialised `tf.Example`s.

use std::time::Instant;

use infermux_engine::{Error, Result, TensorSpec};
use infermux_tensor::{DataType, NamedTensor, Tensor};
use infermux_wire::tensorflow::SerialisedInput;
use infermux_wire::tensorflow::serving::{
    Class, ClassificationResult, Classifications, Regression, RegressionResult,
};

use crate::target::{Method, Target};
use crate::{Api, MAX_GROWTH, listing};

pub const CLASSIFY: &str = "tensorflow/serving/classify";
pub const REGRESS: &str = "tensorflow/serving/regress";

pub fn serialise(input: Option<SerialisedInput>) -> Result<Tensor> {
    input.unwrap_or_default().to_tensor(MAX_GROWTH).map_err(|error| Error::invalid(error.to_string()))
}

impl Api {
    pub(crate) async fn classify(
        &self,
        target: &Target,
        examples: Tensor,
        deadline: Option<Instant>,
    ) -> Result<ClassificationResult> {
        let rows = examples.element_count();
        let outputs = self.run_examples(target, Method::Classify, examples, deadline).await?;
        let classes = table(&outputs, "classes", DataType::Bytes, rows)?;
        let scores = table(&outputs, "scores", DataType::F32, rows)?;
        let width = match (classes.map(|table| table.shape()[1]), scores.map(|table| table.shape()[1])) {
            (Some(classes), Some(scores)) if classes != scores => {
                return Err(Error::invalid(format!(
                    "Tensors class and score should match in dim_size(1). Got {classes} vs. {scores}"
                )));
            }
            (classes, scores) => classes.or(scores).unwrap_or(0),
        };
        let mut labels = classes.into_iter().flat_map(Tensor::strings);
        let scores = scores.and_then(Tensor::values::<f32>).unwrap_or_default();
        let mut scores = scores.iter().copied();
        let mut class = || Class {
            label: String::from_utf8_lossy(labels.next().unwrap_or_default()).into_owned(),
            score: scores.next().unwrap_or(0.0),
        };
        let row = |_| Classifications { classes: (0..width).map(|_| class()).collect() };
        Ok(ClassificationResult { classifications: (0..rows).map(row).collect() })
    }

    pub(crate) async fn regress(
        &self,
        target: &Target,
        examples: Tensor,
        deadline: Option<Instant>,
    ) -> Result<RegressionResult> {
        let rows = examples.element_count();
        let outputs = self.run_examples(target, Method::Regress, examples, deadline).await?;
        let output =
            &outputs.first().ok_or_else(|| Error::invalid("Could not find output tensor 'outputs'"))?.tensor;
        if output.shape() != [rows] && output.shape() != [rows, 1] {
            return Err(Error::invalid(format!(
                "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] but got {:?} for {rows} examples",
                output.shape()
            )));
        }
        let values = output.values::<f32>().ok_or_else(|| {
            Error::invalid(format!(
                "Expected output Tensor of DT_FLOAT. Got: {}",
                type_name(output.datatype())
            ))
        })?;
        Ok(RegressionResult { regressions: values.iter().map(|&value| Regression { value }).collect() })
    }

    async fn run_examples(
        &self,
        target: &Target,
        method: Method,
        examples: Tensor,
        deadline: Option<Instant>,
    ) -> Result<Vec<NamedTensor>> {
        self.check_signature(target, method).map_err(|error| {
            error.with_hint(format!(
                "signature '{}' answers :predict; or choose another with signature_name",
                target.name()
            ))
        })?;
        let inputs = vec![NamedTensor::new("inputs", examples)];
        self.run(target, method, inputs, Vec::new(), deadline).await.map_err(|error| {
            match error.message().contains("Data types don't match") {
                true => error.with_hint(
                    "a feature's kind must be the model's: in JSON, 3.0 is a float and 3 an int64",
                ),
                false => error,
            }
        })
    }

    fn check_signature(&self, target: &Target, method: Method) -> Result<()> {
        let signature = target.signature();
        let has = |name| signature.output(name).is_some();
        let (kind, method_name, wanted, fits) = match (method, signature.outputs.len()) {
            (Method::Classify, count) => (
                "classification",
                CLASSIFY,
                "'classes', 'scores' or both",
                count <= 2 && (has("classes") || has("scores")),
            ),
            (_, count) => ("regression", REGRESS, "'outputs' alone", count == 1 && has("outputs")),
        };
        let names = |specs: &[TensorSpec]| listing(specs.iter().map(|spec| &spec.name));
        let message = match target.stored().map(|stored| &stored.method_name) {
            Some(stored) if self.options.check_method_name && stored != method_name => {
                format!("Expected {kind} signature method_name to be {method_name}. Was: {stored}")
            }
            _ if signature.inputs.len() != 1 || signature.input("inputs").is_none() => format!(
                "No {kind} inputs found in SignatureDef: it needs 'inputs' alone, and has {}",
                names(&signature.inputs)
            ),
            _ if !fits => format!(
                "No {kind} outputs found in SignatureDef: it needs {wanted}, and has {}",
                names(&signature.outputs)
            ),
            _ => return Ok(()),
        };
        Err(Error::invalid(message))
    }
}

/// The output called `name`, if there is one. It must hold a row for each example.
fn table<'a>(
    outputs: &'a [NamedTensor],
    name: &str,
    datatype: DataType,
    rows: usize,
) -> Result<Option<&'a Tensor>> {
    let Some(NamedTensor { tensor, .. }) = outputs.iter().find(|output| output.name == name) else {
        return Ok(None);
    };
    let message = match tensor.shape() {
        _ if tensor.datatype() != datatype => {
            format!(
                "Expected {name} Tensor of {}. Got: {}",
                type_name(datatype),
                type_name(tensor.datatype())
            )
        }
        &[count, _] if count == rows => return Ok(Some(tensor)),
        &[count, _] => format!("Expected {name} output batch size of {rows}. Got: {count}"),
        shape => format!("Expected Tensor shape: [batch_size num_classes] but got {shape:?} for {name}"),
    };
    Err(Error::invalid(message))
}

fn type_name(datatype: DataType) -> &'static str {
    infermux_wire::tensorflow::DataType::of(datatype).as_str_name()
}
