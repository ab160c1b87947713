//! Spells a table's missing texts as the graph knows them, and refuses its missing integers.
//!
//! ONNX has no missing text. An exporter writes whatever an encoder or imputer learned as missing in
//! Python's spelling, such as `nan`, among the categories. Any other text would be an unknown category.

use infermux_model::{BatchExecutor, Call, Error, Result};
use infermux_tensor::schema::{Column, MISSING_INTEGER, MISSING_TEXT, Missing, Schema, SchemaSettings};
use infermux_tensor::{DataType, NamedTensor, Tensor};

use crate::graph::Graph;

const SPELLINGS: [&str; 4] = ["nan", "None", "<NA>", ""];

/// A table model's schema, and for each of its columns the spelling, if there is just one.
pub struct MissingValues(Option<(Schema, Vec<Option<&'static str>>)>);

impl MissingValues {
    pub fn of(graph: &Graph, settings: &SchemaSettings) -> Self {
        let lacks_nan =
            graph.signature.inputs.iter().any(|it| matches!(it.datatype, DataType::Bytes | DataType::I64));
        let Some(Ok(schema)) = settings.whole().filter(|_| lacks_nan) else { return Self(None) };
        let attributes = graph.body.node.iter().flat_map(|node| &node.attribute);
        let keys = attributes
            .filter(|it| ["cats_strings", "keys_strings", "keys_tensor"].contains(&it.name.as_str()))
            .flat_map(|it| it.strings.iter().chain(it.t.iter().flat_map(|tensor| &tensor.string_data)));
        let is_known = |spelling: &&str| keys.clone().any(|key| key[..] == *spelling.as_bytes());
        let known: Vec<_> = SPELLINGS.into_iter().filter(is_known).collect();
        let is_stated = |place: usize, column: &Column| {
            let mut entries = settings.schema.iter().enumerate().filter(|(_, it)| it.missing.is_some());
            entries.any(|(at, it)| it.name.as_ref().map_or(at == place, |name| *name == column.name))
        };
        let spelling = |(place, column): (usize, &Column)| match (column.missing, &known[..]) {
            (Missing::Refused, _) => None,
            (Missing::None, _) => Some("None"),
            (Missing::Na, _) => Some("<NA>"),
            (Missing::Nan, _) if is_stated(place, column) => Some("nan"),
            (Missing::Nan, []) => Some(""),
            (Missing::Nan, [only]) => Some(*only),
            (Missing::Nan, _) => None,
        };
        let spellings = schema.columns().iter().enumerate().map(spelling).collect();
        Self(Some((schema, spellings)))
    }

    pub fn around(self, model: Box<dyn BatchExecutor>) -> Box<dyn BatchExecutor> {
        match self.0 {
            Some((schema, spellings)) => Box::new(TableModel { model, schema, spellings }),
            None => model,
        }
    }
}

struct TableModel {
    model: Box<dyn BatchExecutor>,
    schema: Schema,
    spellings: Vec<Option<&'static str>>,
}

impl TableModel {
    fn respell(&self, input: &NamedTensor, is_matrix: bool) -> Result<NamedTensor> {
        let NamedTensor { name, tensor } = input;
        let own = self.schema.place_of(name.as_bytes()).filter(|_| !is_matrix);
        let place = |index: usize| own.unwrap_or(index % self.spellings.len());
        if let Some(index) =
            tensor.values::<i64>().and_then(|all| all.iter().position(|&it| it == MISSING_INTEGER))
        {
            return Err(self.refusal(place(index)));
        }
        if !tensor.strings().any(|text| text == MISSING_TEXT) {
            return Ok(input.clone());
        }
        let mut texts = Vec::with_capacity(tensor.element_count());
        for (index, text) in tensor.strings().enumerate() {
            texts.push(if text == MISSING_TEXT { self.spelling(place(index))?.as_bytes() } else { text });
        }
        let tensor = Tensor::from_strings(tensor.shape(), texts).map_err(crate::run_error)?;
        Ok(NamedTensor::new(name.clone(), tensor))
    }

    fn spelling(&self, place: usize) -> Result<&'static str> {
        let (column, name) = (&self.schema.columns()[place], self.schema.input_name(place));
        self.spellings[place].ok_or_else(|| match column.missing {
            Missing::Refused => self.refusal(place),
            _ => Error::invalid(format!(
                "the column '{name}' has a missing value, for which the model knows several texts"
            ))
            .with_hint("set its `missing` to `nan`, `none` or `na`, in `schema` in the settings file"),
        })
    }

    fn refusal(&self, place: usize) -> Error {
        Error::invalid(format!("the column '{}' takes no missing value", self.schema.input_name(place)))
    }
}

impl BatchExecutor for TableModel {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let inputs = call.inputs.iter().map(|input| self.respell(input, call.inputs.len() == 1));
        self.model.run(Call { inputs: &inputs.collect::<Result<Vec<_>>>()?, ..call })
    }

    fn has_fixed_cost(&self, signature: usize) -> bool {
        self.model.has_fixed_cost(signature)
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.model.couples_rows_by()
    }

    fn wants_to_regroup_rows(&self) -> bool {
        self.model.wants_to_regroup_rows()
    }

    fn may_regroup_rows(&self) {
        self.model.may_regroup_rows();
    }

    fn takes_pieces(&self) -> bool {
        self.model.takes_pieces()
    }

    fn is_fatal(&self, error: &Error) -> bool {
        self.model.is_fatal(error)
    }

    fn gpu_instances(&self) -> usize {
        self.model.gpu_instances()
    }
}
