//! What a model takes and gives.

use std::sync::Arc;

use infermux_tensor::{DataType, Name, NamedTensor};

use crate::Result;
use crate::samples::generate;

/// The side that image models most often expect. Their convolutions fail on a side of 1.
const IMAGE_SIDE: usize = 224;

/// One entry point of a model: a TensorFlow signature, a service's API, or the whole of a simple model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Signature {
    pub name: Name,
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
    /// Above 0, the first dimension of every tensor counts rows, and a batch holds this many. An
    /// opaque request counts as one row. A batch executor may leave it at 0, for the engine to probe.
    pub max_batch_size: usize,
    /// How many batches one instance of a request executor takes at a time; 0 counts as 1.
    pub concurrency: usize,
    /// Whether a request may be answered more than once.
    pub streams: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TensorSpec {
    pub name: Name,
    pub datatype: DataType,
    /// The whole shape, batch dimension included, with -1 where any length will do. `None` if
    /// even the rank is unknown.
    pub dims: Option<Vec<i64>>,
    pub optional: bool,
    /// The lines of an output's `label_filename`.
    pub labels: Arc<[String]>,
}

impl TensorSpec {
    pub fn new(name: impl Into<Name>, datatype: DataType, dims: Option<Vec<i64>>) -> Self {
        Self { name: name.into(), datatype, dims, optional: false, labels: Arc::default() }
    }

    /// A shape for made-up input, if the rank is known.
    pub fn example_shape(&self) -> Option<Vec<usize>> {
        let dims = self.dims.as_ref()?;
        let free = |axis| match axis {
            _ if dims.len() != 4 || axis == 0 => 1,
            1 if dims[1..].iter().all(|dim| *dim < 0) => 3,
            _ => IMAGE_SIDE,
        };
        Some(
            dims.iter()
                .enumerate()
                .map(|(axis, &dim)| dim.try_into().unwrap_or_else(|_| free(axis)))
                .collect(),
        )
    }

    /// A tensor of ones, to try a model with.
    pub fn ones(&self) -> Result<NamedTensor> {
        let shape = self.example_shape().unwrap_or(vec![1]);
        Ok(NamedTensor::new(self.name.clone(), generate(self.datatype, &shape, || 1.0)?))
    }

    pub fn accepts(&self, shape: &[usize]) -> bool {
        self.dims.as_ref().is_none_or(|dims| {
            dims.len() == shape.len()
                && dims.iter().zip(shape).all(|(&dim, &length)| dim < 0 || dim as usize == length)
        })
    }
}

impl Signature {
    pub fn input(&self, name: &str) -> Option<&TensorSpec> {
        self.inputs.iter().find(|spec| spec.name == name)
    }

    pub fn output(&self, name: &str) -> Option<&TensorSpec> {
        self.outputs.iter().find(|spec| spec.name == name)
    }
}

/// As messages list them: `['a', 'b']`.
pub fn list_names<'a>(specs: impl IntoIterator<Item = &'a TensorSpec>) -> String {
    format!("[{}]", specs.into_iter().map(|spec| format!("'{}'", spec.name)).collect::<Vec<_>>().join(", "))
}

/// A shape as Triton spells it: `[-1,4]`.
pub fn spell_dims(dims: &[impl ToString]) -> String {
    format!("[{}]", dims.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
}

/// Whether some shape fits both, where -1 stands for any length.
pub fn are_compatible(a: &[i64], b: &[i64]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| a == b || a < 0 || b < 0)
}
