//! The operators of `ai.onnx.ml`, which scikit-learn, XGBoost and LightGBM are exported to.
//!
//! The engine has six of them, but those take no string labels and get two-class models and some
//! shapes wrong, so all are replaced. Where the specification is silent they follow ONNX Runtime.
//!
//! Attributes are checked once, when a node is read, and shapes before every run. An operator's
//! `run` may rely on both.

mod attributes;
mod encoders;
mod linear;
mod preprocessing;
mod scores;
mod svm;
#[cfg(test)]
mod tests;
mod trees;

use std::fmt::Debug;

use tract_onnx::model::{OnnxOpRegister, ParsingContext};
use tract_onnx::pb::NodeProto;
use tract_onnx::tract_hir::internal::*;

use self::attributes::Attributes;
use super::limits::{reserve, text_bytes};
use super::operators::Facts;

/// A small request to a model with very many classes or categories could otherwise fill the memory.
const LARGEST_OUTPUT: i64 = 1 << 28;

/// What an operator's vectors take for each element of an output, which is a double or a score and a class.
const WORKING_BYTES: usize = 12;

type Reader = fn(&Attributes<'_>) -> TractResult<Arc<dyn Operator>>;

const OPERATORS: [(&str, Reader); 14] = [
    ("ArrayFeatureExtractor", preprocessing::extractor),
    ("Binarizer", preprocessing::binarizer),
    ("CategoryMapper", encoders::category_mapper),
    ("Imputer", preprocessing::imputer),
    ("LabelEncoder", encoders::label_encoder),
    ("LinearClassifier", linear::classifier),
    ("LinearRegressor", linear::regressor),
    ("Normalizer", preprocessing::normalizer),
    ("OneHotEncoder", encoders::one_hot),
    ("SVMClassifier", svm::classifier),
    ("SVMRegressor", svm::regressor),
    ("Scaler", preprocessing::scaler),
    ("TreeEnsembleClassifier", trees::classifier),
    ("TreeEnsembleRegressor", trees::regressor),
];

pub fn has(operator: &str) -> bool {
    OPERATORS.iter().any(|(name, _)| *name == operator)
}

pub fn register(register: &mut OnnxOpRegister) {
    for (name, _) in OPERATORS {
        register.insert(name, |context: &ParsingContext<'_>, node| {
            Ok((Box::new(read(node, context)?), Vec::new()))
        });
    }
}

fn read(node: &NodeProto, context: &ParsingContext<'_>) -> TractResult<Node> {
    let &(name, read) =
        OPERATORS.iter().find(|(name, _)| *name == node.op_type).context("no such operator")?;
    let operator = read(&Attributes::new(node, &|tensor| context.load_tensor(tensor)))?;
    Ok(Node { name, operator, outputs: node.output.len() })
}

/// A tensor's datatype and shape.
#[derive(Debug, Clone, PartialEq)]
struct Form(DatumType, TVec<TDim>);

impl Form {
    /// The engine holds an INT64 that may be a length as a symbolic type, which no operator sees.
    fn new(datatype: DatumType, shape: TVec<TDim>) -> Self {
        Self(if datatype == DatumType::TDim { DatumType::I64 } else { datatype }, shape)
    }

    /// The number of rows, if this is a matrix of numbers or one row of them, of a width that fits.
    fn rows(&self, fits: impl Fn(usize) -> bool) -> TractResult<TDim> {
        let (rows, width) = match &self.1[..] {
            [width] => (1.into(), width),
            [rows, width] => (rows.clone(), width),
            shape => bail!("it takes rows of features, and not {} dimensions", shape.len()),
        };
        ensure!(self.0.is_number(), "it takes numbers, and not {:?}", self.0);
        ensure!(width.to_usize().ok().is_none_or(fits), "it was not fitted on rows of {width} features");
        Ok(rows)
    }
}

trait Operator: Debug + Send + Sync {
    fn arity(&self) -> usize {
        1
    }

    /// What it gives for these inputs, or why it cannot take them. Lengths may be symbolic.
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>>;

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>>;
}

/// Calls `each` with every row of a tensor whose last dimension holds the features.
fn for_rows<T: Datum>(tensor: &Tensor, each: impl FnMut(&[T])) -> TractResult<()> {
    let width = tensor.shape().last().copied().unwrap_or(1);
    ensure!(width > 0, "the rows have no features");
    tensor.cast_to::<T>()?.try_as_plain_ram()?.as_slice::<T>()?.chunks_exact(width).for_each(each);
    Ok(())
}

fn elements<T: Datum>(tensor: &Tensor) -> TractResult<Vec<T>> {
    Ok(tensor.cast_to::<T>()?.try_as_plain_ram()?.as_slice::<T>()?.to_vec())
}

fn tensor<T: Datum>(shape: &[usize], elements: Vec<T>) -> TractResult<Tensor> {
    Ok(tract_ndarray::ArrayD::from_shape_vec(shape, elements)?.into())
}

/// The elements at `indexes` along the last dimension, which must all be within it.
fn select(from: &Tensor, indexes: &[usize]) -> TractResult<Tensor> {
    fn typed<T: Datum>(from: &Tensor, indexes: &[usize]) -> TractResult<Tensor> {
        let count =
            (from.len() / from.shape().last().map_or(1, |&width| width.max(1))).saturating_mul(indexes.len());
        reserve(count.saturating_mul(size_of::<T>() + text_bytes(from).max().unwrap_or(0)))?;
        let (mut shape, mut chosen) = (from.shape().to_vec(), Vec::with_capacity(count));
        for_rows(from, |row: &[T]| chosen.extend(indexes.iter().map(|&index| row[index].clone())))?;
        *shape.last_mut().context("a scalar has no features")? = indexes.len();
        tensor(&shape, chosen)
    }
    dispatch_datum!(typed(from.datum_type())(from, indexes))
}

/// An operator, as the engine wants one.
#[derive(Debug, Clone)]
struct Node {
    name: &'static str,
    operator: Arc<dyn Operator>,
    outputs: usize,
}

impl Node {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        let arity = self.operator.arity();
        ensure!(inputs.len() == arity, "it takes {arity} inputs, and has {}", inputs.len());
        let forms = self.operator.forms(inputs)?;
        ensure!(forms.len() == self.outputs, "it gives {} outputs, and has {}", forms.len(), self.outputs);
        Ok(forms)
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.operator, &other.operator)
    }
}

impl Eq for Node {}

impl Op for Node {
    fn name(&self) -> StaticName {
        self.name.into()
    }

    op_as_typed_op!();
}

impl EvalOp for Node {
    op_out_of_plan!();

    fn eval(&self, _: &EvalContext, mut inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        for input in inputs.iter_mut().filter(|input| input.datum_type() == DatumType::TDim) {
            *input = input.cast_to::<i64>()?.into_owned().into_tvalue();
        }
        let form = |it: &TValue| Form(it.datum_type(), it.shape().iter().map(TDim::from).collect());
        for Form(_, shape) in self.forms(&inputs.iter().map(form).collect::<TVec<_>>())? {
            let size = shape.iter().filter_map(TDim::as_i64).fold(1, i64::saturating_mul);
            ensure!(
                size <= LARGEST_OUTPUT,
                "its output would have over {LARGEST_OUTPUT} elements; send fewer rows"
            );
            reserve(size as usize * WORKING_BYTES)?;
        }
        Ok(self.operator.run(&inputs)?.into_iter().map(Tensor::into_tvalue).collect())
    }
}

impl TypedOp for Node {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        let inputs: TVec<_> = inputs.iter().map(|it| Form::new(it.datum_type, it.shape.to_tvec())).collect();
        Ok(self.forms(&inputs)?.into_iter().map(|Form(datatype, shape)| datatype.fact(shape)).collect())
    }

    as_op!();
}

impl InferenceOp for Node {
    fn infer_facts(
        &mut self,
        inputs: TVec<&InferenceFact>,
        outputs: TVec<&InferenceFact>,
        observed: TVec<&InferenceFact>,
    ) -> TractResult<(Facts, Facts, Facts)> {
        let form = |it: &&InferenceFact| Some(Form::new(it.datum_type.concretize()?, it.shape.concretize()?));
        let outputs = match inputs.iter().map(form).collect::<Option<TVec<_>>>() {
            Some(known) => {
                self.forms(&known)?.into_iter().map(|it| InferenceFact::dt_shape(it.0, it.1)).collect()
            }
            None => outputs.into_iter().cloned().collect(),
        };
        Ok((inputs.into_iter().cloned().collect(), outputs, observed.into_iter().cloned().collect()))
    }

    fn nboutputs(&self) -> TractResult<usize> {
        Ok(self.outputs)
    }

    as_op!();
    to_typed!();
}
