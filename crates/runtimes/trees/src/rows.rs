//! Turns a request's tensors into rows of numbers, with a code for each category and NaN for what is missing.

use std::fmt::Display;
use std::sync::Arc;

use half::{bf16, f16};
use infermux_model::{Error, Result, Signature};
use infermux_tensor::schema::{MISSING_INTEGER, MISSING_TEXT, Missing, Schema};
use infermux_tensor::{DataType, Name, NamedTensor, Tensor};

pub struct RowReader {
    schema: Arc<Schema>,
    /// The one input that holds all columns, unless each has its own.
    matrix: Option<Name>,
    coded: Vec<bool>,
    /// Whether a matrix of numbers can be taken as it is.
    is_plain: bool,
}

fn invalid(cause: impl Display) -> Error {
    Error::invalid(format!("the model could not run on these inputs: {cause}"))
}

impl RowReader {
    pub fn new(schema: Arc<Schema>, coded: &[bool], signature: &Signature) -> Self {
        let matrix = match &signature.inputs[..] {
            [only] => Some(only.name.clone()),
            _ => None,
        };
        let is_plain =
            !coded.contains(&true) && schema.columns().iter().all(|it| it.missing != Missing::Refused);
        Self { schema, matrix, coded: coded.to_vec(), is_plain }
    }

    pub fn refusal(&self, place: usize, problem: impl Display) -> Error {
        invalid(format!("the column '{}' {problem}", self.schema.input_name(place)))
    }

    fn matrix<'a>(&self, inputs: &'a [NamedTensor]) -> Option<&'a Tensor> {
        let name = self.matrix.as_ref()?;
        inputs.iter().find(|input| input.name == *name).map(|input| &input.tensor)
    }

    /// Each input that is a column, with the column's place.
    fn columns<'a>(&self, inputs: &'a [NamedTensor]) -> impl Iterator<Item = (usize, &'a Tensor)> {
        inputs.iter().filter_map(|input| Some((self.schema.place_of(input.name.as_bytes())?, &input.tensor)))
    }

    /// How many rows the inputs hold.
    pub fn count(&self, inputs: &[NamedTensor]) -> Result<usize> {
        let width = self.coded.len();
        if let Some(matrix) = self.matrix(inputs) {
            return match *matrix.shape() {
                [rows, columns] if columns == width => Ok(rows),
                [rows] if width == 1 => Ok(rows),
                ref shape => {
                    Err(invalid(format!("it takes rows of {width} features, and not the shape {shape:?}")))
                }
            };
        }
        let mut counts = self.columns(inputs).map(|(_, tensor)| tensor.element_count());
        let count = counts.next().filter(|&first| counts.all(|count| count == first));
        count.ok_or_else(|| invalid("every column must have one value for each row"))
    }

    /// `count` is what [`Self::count`] gave. A column that is left out is missing.
    pub fn read(&self, inputs: &[NamedTensor], count: usize) -> Result<Vec<f64>> {
        let (width, matrix) = (self.coded.len(), self.matrix(inputs));
        if self.is_plain
            && let Some(values) = matrix.and_then(Tensor::values::<f64>)
        {
            return Ok(values.into_owned());
        }
        if self.is_plain
            && let Some(values) = matrix.and_then(Tensor::values::<f32>)
        {
            return Ok(values.iter().map(|&value| value.into()).collect());
        }
        let mut rows = vec![f64::NAN; count * width];
        match matrix {
            Some(matrix) => self.fill(matrix, (0..width).cycle().zip(&mut rows))?,
            None => {
                for (place, tensor) in self.columns(inputs) {
                    self.fill(tensor, rows.iter_mut().skip(place).step_by(width).map(|cell| (place, cell)))?;
                }
            }
        }
        Ok(rows)
    }

    /// `cells` has, for each of the tensor's elements, its column's place and where it goes.
    fn fill<'a>(&self, tensor: &Tensor, cells: impl Iterator<Item = (usize, &'a mut f64)>) -> Result<()> {
        macro_rules! numbers {
            ($number:ty) => {
                for (bytes, (place, cell)) in tensor.data().as_chunks().0.iter().zip(cells) {
                    *cell = self.number(place, <$number>::from_le_bytes(*bytes).into())?;
                }
            };
        }
        match tensor.datatype() {
            DataType::F64 => numbers!(f64),
            DataType::F32 => numbers!(f32),
            DataType::F16 => numbers!(f16),
            DataType::Bf16 => numbers!(bf16),
            DataType::Bool | DataType::U8 => numbers!(u8),
            DataType::U16 => numbers!(u16),
            DataType::U32 => numbers!(u32),
            DataType::I8 => numbers!(i8),
            DataType::I16 => numbers!(i16),
            DataType::I32 => numbers!(i32),
            DataType::U64 => {
                for (bytes, (place, cell)) in tensor.data().as_chunks().0.iter().zip(cells) {
                    *cell = self.number(place, u64::from_le_bytes(*bytes) as f64)?;
                }
            }
            DataType::I64 => {
                for (bytes, (place, cell)) in tensor.data().as_chunks().0.iter().zip(cells) {
                    *cell = self.integer(place, i64::from_le_bytes(*bytes))?;
                }
            }
            DataType::Bytes => {
                for (text, (place, cell)) in tensor.strings().zip(cells) {
                    *cell = self.text(place, text)?;
                }
            }
            other @ (DataType::Complex64 | DataType::Complex128) => {
                return Err(invalid(format!("it takes no {other}")));
            }
        }
        Ok(())
    }

    fn missing(&self, place: usize) -> Result<f64> {
        match self.schema.columns()[place].missing {
            Missing::Refused => Err(self.refusal(place, "takes no missing value")),
            _ => Ok(f64::NAN),
        }
    }

    #[inline]
    fn number(&self, place: usize, number: f64) -> Result<f64> {
        match self.coded[place] {
            _ if number.is_nan() => self.missing(place),
            true => Ok(self.schema.code_of_number(place, number).map_or(f64::NAN, f64::from)),
            false => Ok(number),
        }
    }

    fn integer(&self, place: usize, integer: i64) -> Result<f64> {
        match self.coded[place] {
            _ if integer == MISSING_INTEGER => self.missing(place),
            true => Ok(self.schema.code_of_integer(place, integer).map_or(f64::NAN, f64::from)),
            false => Ok(integer as f64),
        }
    }

    /// A configuration may have numbers spelt as texts, in one matrix with the categories.
    fn text(&self, place: usize, text: &[u8]) -> Result<f64> {
        if self.coded[place]
            && let Some(code) = self.schema.code_of_text(place, text)
        {
            return Ok(code.into());
        }
        if text.is_empty() || text == MISSING_TEXT {
            return self.missing(place);
        }
        match str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok()) {
            Some(number) => self.number(place, number),
            None if self.coded[place] => Ok(f64::NAN),
            None => Err(self.refusal(place, "takes numbers, and has a text that is none")),
        }
    }
}
