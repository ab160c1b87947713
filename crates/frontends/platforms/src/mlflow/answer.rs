//! Writes a model's outputs as the `predictions` that MLflow gives.

use std::sync::Arc;

use infermux_engine::memory::Reservation;
use infermux_engine::{Error, MlflowPredictions, Model, Result};
use infermux_tensor::json::{
    ByteStrings, Elements, Floats, Style, most_nested_bytes, write_nested, write_string,
};
use infermux_tensor::{Name, NamedTensor, Tensor};

/// Python spells a 32-bit float as a double.
const STYLE: Style = Style { floats: Floats::Widened, strings: ByteStrings::Text };

pub enum Form {
    Output(Name),
    SecondClass,
    AboveHalf(Name),
    /// An object of all the outputs, or with `by_row` a list of an object for each row.
    All {
        by_row: bool,
        outputs: Vec<Named>,
    },
}

pub struct Named {
    name: Name,
    /// The keys of each row, where ONNX Runtime would give a map from class to probability.
    classes: Arc<[String]>,
}

impl Form {
    pub fn of(model: &Model, signature: usize, is_frame: bool) -> Self {
        let specs = &model.signatures()[signature].outputs;
        // A configuration may give a model's only output any name.
        let or_only = |name: &str| match &specs[..] {
            [only] => only.name.clone(),
            _ => name.into(),
        };
        let all = |by_row, has_maps: bool| {
            let named = specs.iter().map(|spec| Named {
                name: spec.name.clone(),
                classes: if has_maps { spec.labels.clone() } else { Arc::default() },
            });
            Self::All { by_row, outputs: named.collect() }
        };
        let is_table = model.interface().table().is_some();
        match model.spec().mlflow {
            Some(MlflowPredictions::Output(name)) => Self::Output(or_only(name)),
            Some(MlflowPredictions::SecondClass) => Self::SecondClass,
            Some(MlflowPredictions::AboveHalf) => Self::AboveHalf(or_only("prediction")),
            Some(MlflowPredictions::Outputs { takes_frames }) => all(takes_frames.unwrap_or(is_frame), true),
            _ if is_table && (specs.len() == 1 || specs.iter().any(|spec| spec.name == "label")) => {
                Self::Output(or_only("label"))
            }
            _ => all(is_frame, false),
        }
    }

    /// Those to ask the model for. None means all.
    pub fn outputs(&self) -> Vec<Name> {
        match self {
            Self::Output(name) | Self::AboveHalf(name) => vec![name.clone()],
            Self::SecondClass => vec!["probabilities".into()],
            Self::All { .. } => Vec::new(),
        }
    }

    /// `size` is what [`most_bytes`] gave.
    pub fn write(&self, outputs: &[NamedTensor], size: usize) -> Result<Vec<u8>> {
        let mut json = br#"{"predictions":"#.to_vec();
        let _room = Reservation::for_buffer(&mut json, size, outputs)?;
        let first =
            || outputs.first().map(|it| &it.tensor).ok_or_else(|| unwritable("the model gave no output"));
        match self {
            Self::Output(_) => write_nested(&mut json, first()?, STYLE).map_err(unwritable)?,
            Self::SecondClass => {
                let second: Vec<_> = numbers(first()?)?.into_iter().skip(1).step_by(2).collect();
                let tensor = Tensor::from_slice(&[second.len()], &second).map_err(unwritable)?;
                write_nested(&mut json, &tensor, STYLE).map_err(unwritable)?;
            }
            Self::AboveHalf(_) => {
                let labels: Vec<_> =
                    numbers(first()?)?.into_iter().map(|score| u8::from(score > 0.5)).collect();
                let tensor = Tensor::from_slice(first()?.shape(), &labels).map_err(unwritable)?;
                write_nested(&mut json, &tensor, STYLE).map_err(unwritable)?;
            }
            Self::All { by_row, outputs: named } => {
                let tensor =
                    |name: &Name| outputs.iter().find(|output| output.name == *name).map(|it| &it.tensor);
                let mut cursors: Vec<_> =
                    named.iter().filter_map(|it| Some(Cursor::new(it, tensor(&it.name)?))).collect();
                match cursors.first().and_then(Cursor::rows) {
                    Some(rows) if *by_row && cursors.iter().all(|cursor| cursor.rows() == Some(rows)) => {
                        write_list(&mut json, rows, |json| {
                            write_object(json, &mut cursors, Cursor::write_cell)
                        })?;
                    }
                    _ => write_object(&mut json, &mut cursors, Cursor::write_all)?,
                }
            }
        }
        json.push(b'}');
        Ok(json)
    }
}

pub fn most_bytes(outputs: &[NamedTensor]) -> usize {
    outputs.iter().map(|output| most_nested_bytes(&output.tensor, STYLE)).fold(0, usize::saturating_add)
}

/// One output, as far as it has been written.
struct Cursor<'a> {
    named: &'a Named,
    shape: &'a [usize],
    elements: Elements<'a>,
}

impl<'a> Cursor<'a> {
    fn new(named: &'a Named, tensor: &'a Tensor) -> Self {
        Self { named, shape: tensor.shape(), elements: Elements::new(tensor, STYLE) }
    }

    /// `None` also for an empty tensor, whose first dimension nothing bounds.
    fn rows(&self) -> Option<usize> {
        self.shape.first().copied().filter(|_| !self.shape.contains(&0))
    }

    fn is_map(&self) -> bool {
        !self.named.classes.is_empty() && self.shape.get(1..) == Some(&[self.named.classes.len()])
    }

    fn write_all(&mut self, json: &mut Vec<u8>) -> Result<()> {
        match self.is_map() {
            true => write_list(json, self.shape[0], |json| self.write_cell(json)),
            false => self.elements.write(json, self.shape).map_err(unwritable),
        }
    }

    /// The next row, as a bare value if it has only one.
    fn write_cell(&mut self, json: &mut Vec<u8>) -> Result<()> {
        if !self.is_map() {
            let row = self.shape.get(1..).filter(|row| row.iter().any(|&length| length != 1));
            return self.elements.write(json, row.unwrap_or_default()).map_err(unwritable);
        }
        for (place, class) in self.named.classes.iter().enumerate() {
            json.push(if place == 0 { b'{' } else { b',' });
            write_string(json, class);
            json.push(b':');
            self.elements.write(json, &[]).map_err(unwritable)?;
        }
        json.push(b'}');
        Ok(())
    }
}

fn write_list(
    json: &mut Vec<u8>,
    count: usize,
    mut item: impl FnMut(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    json.push(b'[');
    for place in 0..count {
        json.extend((place > 0).then_some(b','));
        item(json)?;
    }
    json.push(b']');
    Ok(())
}

fn write_object<'a>(
    json: &mut Vec<u8>,
    cursors: &mut [Cursor<'a>],
    value: fn(&mut Cursor<'a>, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    json.push(b'{');
    for (place, cursor) in cursors.iter_mut().enumerate() {
        json.extend((place > 0).then_some(b','));
        write_string(json, &cursor.named.name);
        json.push(b':');
        value(cursor, json)?;
    }
    json.push(b'}');
    Ok(())
}

fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    let singles = || Some(tensor.values::<f32>()?.iter().copied().map(f64::from).collect());
    let values = tensor.values::<f64>().map(Into::into).or_else(singles);
    values.ok_or_else(|| unwritable(format!("the model's scores are {}", tensor.datatype())))
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("cannot write the predictions as JSON: {cause}"))
}
