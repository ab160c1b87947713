//! The operators that pick, scale or fill in features.

use std::ops::{Mul, Sub};

use tract_onnx::tract_hir::internal::*;

use super::{Attributes, Form, Operator, elements, for_rows, select, tensor};

/// Checks that `input` has numbers, in a last dimension that lists of these `lengths` fit. A list
/// of one serves every feature.
fn check_features(Form(datatype, shape): &Form, lengths: &[usize]) -> TractResult<()> {
    ensure!(datatype.is_number(), "it takes numbers, and not {datatype:?}");
    let width = shape.last().context("it takes rows of features, and not a scalar")?;
    let fits = |width| lengths.iter().all(|&length| length == 1 || length == width);
    ensure!(width.to_usize().ok().is_none_or(fits), "it was not fitted on rows of {width} features");
    Ok(())
}

/// Maps each element, with its feature's index.
fn map<T: Datum + Copy, U: Datum>(input: &Tensor, change: impl Fn(usize, T) -> U) -> TractResult<Tensor> {
    let mut changed = Vec::with_capacity(input.len());
    for_rows(input, |row: &[T]| changed.extend(row.iter().enumerate().map(|(at, &it)| change(at, it))))?;
    tensor(input.shape(), changed)
}

fn of_feature<T: Copy>(list: &[T], feature: usize) -> T {
    list[feature.min(list.len() - 1)]
}

#[derive(Debug)]
struct Scaler {
    offsets: Vec<f32>,
    scales: Vec<f32>,
}

pub fn scaler(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let list = |name| elements(&attributes.list(&[name])?);
    Ok(Arc::new(Scaler { offsets: list("offset")?, scales: list("scale")? }))
}

impl Scaler {
    fn scale<T: From<f32> + Sub<Output = T> + Mul<Output = T>>(&self, feature: usize, value: T) -> T {
        (value - of_feature(&self.offsets, feature).into()) * of_feature(&self.scales, feature).into()
    }
}

impl Operator for Scaler {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        check_features(&inputs[0], &[self.offsets.len(), self.scales.len()])?;
        Ok(tvec![Form(DatumType::F32, inputs[0].1.clone())])
    }

    /// Rounds as ONNX Runtime does, since a tree that follows may split on the last bit.
    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        Ok(tvec![match inputs[0].datum_type() {
            DatumType::F64 => map(&inputs[0], |feature, value: f64| self.scale(feature, value) as f32)?,
            _ => map(&inputs[0], |feature, value: f32| self.scale(feature, value))?,
        }])
    }
}

#[derive(Debug)]
struct Imputer<T> {
    missing: T,
    fillers: Vec<T>,
}

pub fn imputer(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let fillers = attributes.list(&["imputed_value_floats", "imputed_value_int64s"])?;
    Ok(if fillers.datum_type().is_float() {
        let missing = f64::from(attributes.float("replaced_value_float", 0.0));
        Arc::new(Imputer { missing, fillers: elements(&fillers)? })
    } else {
        Arc::new(Imputer { missing: attributes.int("replaced_value_int64", 0), fillers: elements(&fillers)? })
    })
}

impl<T: Datum + Copy + PartialOrd> Operator for Imputer<T> {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        check_features(&inputs[0], &[self.fillers.len()])?;
        ensure!(
            inputs[0].0.is_float() == T::datum_type().is_float(),
            "it has no values for {:?}",
            inputs[0].0
        );
        Ok(tvec![inputs[0].clone()])
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let is_missing = |value| value == self.missing || (is_nan(value) && is_nan(self.missing));
        let fill =
            |feature, value| if is_missing(value) { of_feature(&self.fillers, feature) } else { value };
        Ok(tvec![map(&inputs[0], fill)?.cast_to_dt(inputs[0].datum_type())?.into_owned()])
    }
}

#[derive(Debug)]
struct Binarizer(f64);

pub fn binarizer(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    Ok(Arc::new(Binarizer(attributes.float("threshold", 0.0).into())))
}

impl Operator for Binarizer {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        check_features(&inputs[0], &[])?;
        Ok(tvec![inputs[0].clone()])
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        ensure!(!elements::<f64>(&inputs[0])?.into_iter().any(f64::is_nan), "it cannot take NaN");
        let flags = map(&inputs[0], |_, value: f64| u8::from(value > self.0))?;
        Ok(tvec![flags.cast_to_dt(inputs[0].datum_type())?.into_owned()])
    }
}

#[derive(Debug)]
struct Normalizer(fn(&[f64]) -> f64);

pub fn normalizer(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    Ok(Arc::new(Normalizer(match attributes.text("norm", "MAX").as_str() {
        "MAX" => |row| row.iter().fold(0.0, |largest, value| value.abs().max(largest)),
        "L1" => |row| row.iter().map(|value| value.abs()).sum(),
        "L2" => |row| row.iter().map(|value| value * value).sum::<f64>().sqrt(),
        other => bail!("`norm` is '{other}', which ONNX does not define"),
    })))
}

impl Operator for Normalizer {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        check_features(&inputs[0], &[])?;
        Ok(tvec![Form(DatumType::F32, inputs[0].1.clone())])
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        let mut scaled = Vec::with_capacity(inputs[0].len());
        for_rows(&inputs[0], |row| {
            let norm = Some(self.0(row)).filter(|&norm| norm != 0.0).unwrap_or(1.0);
            scaled.extend(row.iter().map(|value| (value / norm) as f32));
        })?;
        Ok(tvec![tensor(inputs[0].shape(), scaled)?])
    }
}

/// Picks along the last dimension. Its indexes count as one list, whatever their shape.
#[derive(Debug)]
struct Extractor;

pub fn extractor(_: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    Ok(Arc::new(Extractor))
}

impl Operator for Extractor {
    fn arity(&self) -> usize {
        2
    }

    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        let (Form(datatype, shape), Form(index_type, indexes)) = (&inputs[0], &inputs[1]);
        ensure!(index_type.is_integer(), "its indexes are {index_type:?}");
        let mut shape: TVec<TDim> = match &shape[..] {
            [] => bail!("it takes rows of features, and not a scalar"),
            [_] => tvec![1.into()],
            [rows @ .., _] => rows.into(),
        };
        shape.push(indexes.iter().product());
        Ok(tvec![Form(*datatype, shape)])
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        let width = inputs[0].shape().last().copied().unwrap_or(0);
        let checked = |index: i64| {
            let place = usize::try_from(index).ok().filter(|&place| place < width);
            place.with_context(|| format!("the index {index} is not among {width} features"))
        };
        let indexes: TractResult<Vec<_>> = elements(&inputs[1])?.into_iter().map(checked).collect();
        let mut chosen = select(&inputs[0], &indexes?)?;
        if chosen.rank() == 1 {
            chosen.insert_axis(0)?;
        }
        Ok(tvec![chosen])
    }
}
