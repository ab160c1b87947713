//! What a model takes, and how a table's columns can make that up.

use std::fmt;
use std::sync::Arc;

use infermux_tensor::schema::{Column, ColumnType, Missing, Schema};
use infermux_tensor::{DataType, Name, Shape, element_count};
use smallvec::{SmallVec, smallvec};

use crate::error::{listed, quoted};
use crate::options::Setting;
use crate::plan::Plan;
use crate::{ReadOptions, Result, TableError};

/// One of a signature's input tensors.
#[derive(Debug, Clone)]
pub struct Input {
    pub name: Name,
    pub datatype: DataType,
    /// With -1 for any length. `None` if even the rank is unknown.
    pub dims: Option<SmallVec<[i64; 4]>>,
    pub optional: bool,
}

impl Input {
    pub fn new(name: impl Into<Name>, datatype: DataType, dims: Option<&[i64]>) -> Self {
        Self { name: name.into(), datatype, dims: dims.map(SmallVec::from_slice), optional: false }
    }

    fn row_dims(&self) -> &[i64] {
        self.dims.as_deref().and_then(|dims| dims.get(1..)).unwrap_or_default()
    }

    /// The shape with a row for each of the table's, whatever length the model gives its first dimension.
    pub(crate) fn shape_by_row(&self, rows: usize, width: usize) -> Option<Shape> {
        if self.dims.is_none() {
            return Some(if width == 1 { smallvec![rows] } else { smallvec![rows, width] });
        }
        let lengths = self.row_dims().iter().map(|&dim| usize::try_from(dim).ok());
        let fixed = lengths.clone().flatten().fold(1usize, usize::saturating_mul);
        let row = lengths.map(|length| length.unwrap_or(width / fixed.max(1)));
        let shape: Shape = std::iter::once(rows).chain(row).collect();
        (element_count(&shape[1..]) == Ok(width)).then_some(shape)
    }

    /// Failing a row for each row, the whole table may be one row, or a vector, or one value.
    pub(crate) fn shape(&self, rows: usize, width: usize) -> Option<Shape> {
        let fits = |shape: &Shape| {
            let agrees = |(&dim, &length): (&i64, &usize)| dim < 0 || dim as usize == length;
            let is_taken = |dims: &[i64]| dims.len() == shape.len() && dims.iter().zip(shape).all(agrees);
            self.dims.as_deref().is_none_or(is_taken) && element_count(shape) == Ok(rows * width)
        };
        let others = [smallvec![1, rows, width], smallvec![width], smallvec![]];
        self.shape_by_row(rows, width).into_iter().chain(others).find(fits)
    }

    pub(crate) fn misfit(&self, what: impl fmt::Display, options: &ReadOptions) -> TableError {
        TableError::new(format!("{what} do not fit {self}")).with_hint(format!(
            "choose columns with {}, or name the delimiter with {}",
            options.spell(Setting::Columns),
            options.spell(Setting::Delimiter)
        ))
    }

    /// A tensor model's cell has no missing value.
    fn column(&self, name: &str) -> Column {
        let kind = if self.datatype == DataType::Bytes { ColumnType::Text } else { ColumnType::Number };
        Column { missing: Missing::Refused, ..Column::new(name, kind) }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", quoted(self.name.as_bytes()), self.datatype)?;
        self.dims.as_ref().map_or(Ok(()), |dims| write!(f, " {dims:?}"))
    }
}

/// A signature's inputs, with the schema if the model has one.
///
/// Without a schema, each of several inputs is the column of its name, and a lone input is all the columns.
#[derive(Debug, Clone)]
pub struct Layout {
    inputs: Vec<Input>,
    schema: Option<Arc<Schema>>,
}

impl Layout {
    pub fn new(inputs: Vec<Input>, schema: Option<Arc<Schema>>) -> Result<Self> {
        let layout = Self { inputs, schema };
        let refused = |cause: String| Err(TableError::new(format!("the model takes no table: {cause}")));
        if layout.inputs.is_empty() {
            return refused("it names no input".into());
        }
        let is_column = |input: &&Input| input.optional || input.shape_by_row(1, 1).is_some();
        match layout.inputs.iter().find(|input| !is_column(input)) {
            Some(wide) if layout.lone().is_none() => {
                refused(format!("it has several inputs, and {wide} is more than one column"))
            }
            _ => Ok(layout),
        }
    }

    pub fn schema(&self) -> Option<&Arc<Schema>> {
        self.schema.as_ref()
    }

    /// The one input that all of a row's cells go to.
    pub(crate) fn lone(&self) -> Option<&Input> {
        let mut required = self.inputs.iter().filter(|input| !input.optional);
        match (&self.inputs[..], &self.schema) {
            ([input], Some(schema)) => schema.is_matrix(input.dims.as_deref()).then_some(input),
            ([input], None) => Some(input),
            (_, Some(_)) => None,
            (_, None) => required.next().filter(|_| required.next().is_none()),
        }
    }

    /// For any table but a bare matrix in JSON.
    pub(crate) fn check_categories(&self) -> Result<()> {
        match self.schema.as_ref().and_then(|schema| schema.unlisted_categories()) {
            Some(unlisted) => Err(TableError::new(unlisted.to_string()).with_hint(unlisted.hint())),
            None => Ok(()),
        }
    }

    /// Whether positions mean nothing to it.
    pub(crate) fn needs_names(&self) -> bool {
        self.schema.is_none() && self.lone().is_none()
    }

    pub(crate) fn takes(&self, test: impl Fn(DataType) -> bool) -> bool {
        self.inputs.iter().any(|input| test(input.datatype))
    }

    /// Every name that a heading might have for it.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        let columns =
            self.schema.iter().flat_map(|it| (0..it.columns().len()).map(|place| it.input_name(place)));
        columns.chain(self.inputs.iter().map(|input| &input.name))
    }

    /// For a table that `has` some names. `None` if they mean nothing to the model, which then takes positions.
    pub(crate) fn plan_by_name(
        &self,
        has: impl Fn(&str) -> bool,
        options: &ReadOptions,
    ) -> Result<Option<Plan>> {
        if !options.columns.is_empty() {
            return self
                .plan_by_position(options.columns.len(), options)?
                .renamed(&options.columns)
                .map(Some);
        }
        let is_named_column =
            |input: &&Input| input.row_dims().iter().all(|&dim| dim == 1) && has(&input.name);
        let Some(schema) = &self.schema else {
            let wanted = self.inputs.iter().filter(|input| !input.optional || has(&input.name));
            let inputs: Vec<_> = wanted.cloned().collect();
            if inputs.len() < 2 && inputs.iter().find(is_named_column).is_none() {
                return Ok(None);
            }
            let schema = schema_of(inputs.iter().map(|input| input.column(&input.name)))?;
            return Plan::of_columns(&inputs, schema, true).map(Some);
        };
        let width = schema.columns().len();
        let plan = self.plan_by_position(width, options)?;
        if schema.has_names() || (0..width).all(|place| has(schema.input_name(place))) {
            return Ok(Some(plan));
        }
        // pandas numbers the columns of a frame that was made from an array.
        let names: Vec<String> = match self.lone().filter(|input| width == 1 && has(&input.name)) {
            Some(input) => vec![input.name.to_string()],
            None => (0..width).map(|place| place.to_string()).collect(),
        };
        names.iter().all(|name| has(name)).then(|| plan.renamed(&names)).transpose()
    }

    pub(crate) fn plan_by_position(&self, width: usize, options: &ReadOptions) -> Result<Plan> {
        match (&self.schema, self.lone()) {
            (Some(schema), _) if schema.columns().len() != width => Err(wrong_width(schema, width)),
            (Some(schema), Some(matrix)) => Ok(Plan::of_matrix(matrix, schema.clone(), false)),
            (Some(schema), None) => Plan::of_columns(&self.inputs, schema.clone(), false),
            (None, Some(input)) if width == 0 || width > crate::MAX_COLUMNS => {
                Err(input.misfit(format_args!("{width} columns"), options))
            }
            (None, Some(input)) => {
                Ok(Plan::of_matrix(input, schema_of((0..width).map(|_| input.column("")))?, true))
            }
            (None, None) => Err(TableError::new("the model has several inputs, so columns need their names")
                .with_hint(format!("name them {}", listed(self.inputs.iter().map(|input| &input.name))))),
        }
    }
}

pub(crate) fn schema_of(columns: impl Iterator<Item = Column>) -> Result<Arc<Schema>> {
    Schema::new(columns.collect()).map(Arc::new).map_err(|error| TableError::new(error.to_string()))
}

pub(crate) fn wrong_width(schema: &Schema, given: usize) -> TableError {
    let error =
        TableError::new(format!("the model takes rows of {} columns, not {given}", schema.columns().len()));
    match schema.has_names() {
        true => error.with_hint(format!("they are {}", listed(schema.columns().iter().map(|it| &it.name)))),
        false => error,
    }
}
