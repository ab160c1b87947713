//! Makes inputs up from a model's metadata.

use std::str::FromStr;

use infermux_tensor::cast::{self, Number};
use infermux_tensor::{DataType, NamedTensor, Tensor, element_count};

use crate::error::{Context, fail};
use crate::{Error, MAX_BYTES, Result, Spec};

/// Once the samples hold this much, no more are made.
const SAMPLE_BYTES: usize = 32 << 20;
const MAX_TEXT: i128 = 1 << 24;

/// One number, or `LOW..HIGH` with both ends included.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(Number, Number);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        let end = |text: &str| Number::parse(text.trim()).filter(|end| end.as_float().is_finite());
        match (end(low), end(high)) {
            (Some(low), Some(high)) if low.as_float() <= high.as_float() => Ok(Self(low, high)),
            _ => fail!("`{text}` is neither a number nor a rising range such as 8..256"),
        }
    }
}

impl Span {
    fn integers(self) -> Result<(i128, i128)> {
        match (self.0.as_integer(), self.1.as_integer()) {
            (Some(low), Some(high)) if low <= high => Ok((low, high)),
            _ => fail!("the ends of {}..{} must be whole numbers", self.0, self.1),
        }
    }

    /// The length that lies `fraction` of the way along.
    fn length_at(self, fraction: f64) -> Result<usize> {
        let (low, high) = self.integers()?;
        let length = low.saturating_add(((high as f64 - low as f64 + 1.0) * fraction) as i128);
        usize::try_from(low).and(length.min(high).try_into()).context(format_args!("{low} is not a length"))
    }
}

#[derive(Debug, Clone)]
pub struct Random {
    /// For a first dimension that is free.
    pub batch: Span,
    /// For every other free dimension.
    pub length: Span,
    /// Whole shapes, by input.
    pub shapes: Vec<(String, Vec<Span>)>,
    /// By input; for text, its length.
    pub values: Vec<(String, Span)>,
    pub samples: usize,
    pub seed: u64,
}

impl Random {
    /// The inputs of each sample request. Within one, equal ranges give equal lengths.
    pub fn requests(&self, specs: &[Spec]) -> Result<Vec<Vec<NamedTensor>>> {
        for name in self.shapes.iter().map(|it| &it.0).chain(self.values.iter().map(|it| &it.0)) {
            Spec::find(specs, name)?;
        }
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (mut requests, mut bytes) = (Vec::new(), 0);
        while requests.len() < self.samples && bytes < SAMPLE_BYTES {
            let fractions = [random.f64(), random.f64()];
            let mut inputs = Vec::new();
            for spec in specs {
                let tensor =
                    self.tensor(spec, fractions, &mut random).context(format_args!("input {spec}"))?;
                bytes += tensor.data().len();
                inputs.push(NamedTensor::new(spec.name.as_str(), tensor));
            }
            requests.push(inputs);
        }
        Ok(requests)
    }

    fn shape(&self, spec: &Spec, fractions: [f64; 2]) -> Result<Vec<usize>> {
        let draw = |axis: usize, span: &Span| span.length_at(fractions[axis.min(1)]);
        if let Some((_, spans)) = self.shapes.iter().rfind(|(name, _)| *name == spec.name) {
            return spans.iter().enumerate().map(|(axis, span)| draw(axis, span)).collect();
        }
        let free = |axis| draw(axis, if axis == 0 { &self.batch } else { &self.length });
        spec.shape.iter().enumerate().map(|(axis, length)| length.map_or_else(|| free(axis), Ok)).collect()
    }

    fn tensor(&self, spec: &Spec, fractions: [f64; 2], random: &mut fastrand::Rng) -> Result<Tensor> {
        let (datatype, shape) = (spec.datatype, self.shape(spec, fractions)?);
        // Integers are often indexes, and 0 and 1 are valid in nearly any table.
        let (low, high) = if datatype == DataType::Bytes { (16, 16) } else { (0, 1) };
        let given = self.values.iter().rfind(|(name, _)| *name == spec.name);
        let span = given.map_or(Span(Number::Integer(low), Number::Integer(high)), |it| it.1);

        let count = element_count(&shape)?;
        let size = datatype.size().unwrap_or_else(|| (span.1.as_float() as usize).saturating_add(4));
        if count.saturating_mul(size) > MAX_BYTES {
            fail!("shape {shape:?} takes more than 2 GiB");
        }
        if datatype == DataType::Bytes {
            let (low, high) = span.integers()?;
            if low < 0 || high > MAX_TEXT {
                fail!("the length of its text must be from 0 to {MAX_TEXT}");
            }
            let text = |_| (0..random.i128(low..=high)).map(|_| random.lowercase()).collect::<String>();
            return Ok(Tensor::from_strings(&shape, (0..count).map(text))?);
        }
        [span.0, span.1].into_iter().try_for_each(|end| end.push(datatype, &mut Vec::new()))?;
        if cast::is_float(datatype) {
            let (low, high) = (span.0.as_float(), span.1.as_float());
            let draw = |_| Number::Float(low + (high - low) * random.f64());
            return Ok(cast::tensor(datatype, &shape, (0..count).map(draw))?);
        }
        let (low, high) = span.integers()?;
        Ok(cast::tensor(datatype, &shape, (0..count).map(|_| Number::Integer(random.i128(low..=high))))?)
    }
}
