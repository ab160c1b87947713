//! The operators that look categories up: `OneHotEncoder`, `LabelEncoder` and `CategoryMapper`.

use tract_onnx::tract_hir::internal::*;

use super::{Attributes, Form, Operator, elements, select, tensor};

/// The place of each key in a list.
#[derive(Debug)]
enum Index {
    Texts(HashMap<String, usize>),
    Integers(HashMap<i64, usize>),
    Floats(HashMap<u64, usize>),
}

/// Equal for equal numbers, and for any two NaNs, which stand for one category.
fn bits(value: f64) -> u64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits()
}

impl Index {
    /// Of equal keys, the first counts.
    fn new(keys: &Tensor) -> TractResult<Self> {
        fn places<K: Hash + Eq>(keys: Vec<K>) -> HashMap<K, usize> {
            keys.into_iter().enumerate().rev().map(|(place, key)| (key, place)).collect()
        }
        Ok(match keys.datum_type() {
            DatumType::String => Self::Texts(places(elements(keys)?)),
            float if float.is_float() => {
                Self::Floats(places(elements(keys)?.into_iter().map(bits).collect()))
            }
            _ => Self::Integers(places(elements(keys)?)),
        })
    }

    fn check(&self, datatype: DatumType) -> TractResult<()> {
        let has_texts = matches!(self, Self::Texts(_));
        ensure!(
            has_texts == (datatype == DatumType::String),
            "its categories are not of the type {datatype:?}"
        );
        Ok(())
    }

    fn find(&self, input: &Tensor) -> TractResult<Vec<Option<usize>>> {
        super::reserve(input.len() * (size_of::<i64>() + size_of::<Option<usize>>()))?;
        Ok(match self {
            Self::Texts(places) => input
                .try_as_plain_ram()?
                .as_slice::<String>()?
                .iter()
                .map(|it| places.get(it).copied())
                .collect(),
            // A cast would make NaN the category 0.
            Self::Integers(places) if input.datum_type().is_float() => (elements::<f64>(input)?.into_iter())
                .map(|it| places.get(&(it as i64)).copied().filter(|_| !it.is_nan()))
                .collect(),
            Self::Integers(places) => {
                elements::<i64>(input)?.iter().map(|it| places.get(it).copied()).collect()
            }
            Self::Floats(places) => {
                elements(input)?.into_iter().map(|it| places.get(&bits(it)).copied()).collect()
            }
        })
    }
}

#[derive(Debug)]
struct OneHot {
    index: Index,
    width: usize,
    allows_unknown: bool,
}

pub fn one_hot(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let categories = attributes.list(&["cats_strings", "cats_int64s"])?;
    let allows_unknown = attributes.int("zeros", 1) != 0;
    Ok(Arc::new(OneHot { index: Index::new(&categories)?, width: categories.len(), allows_unknown }))
}

impl Operator for OneHot {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        self.index.check(inputs[0].0)?;
        Ok(tvec![Form(DatumType::F32, inputs[0].1.iter().cloned().chain([self.width.into()]).collect())])
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        let mut flags = vec![0f32; inputs[0].len() * self.width];
        for (row, place) in flags.chunks_exact_mut(self.width).zip(self.index.find(&inputs[0])?) {
            match place {
                Some(place) => row[place] = 1.0,
                None => ensure!(self.allows_unknown, "a category is not among those that it was fitted on"),
            }
        }
        Ok(tvec![tensor(&[inputs[0].shape(), &[self.width]].concat(), flags)?])
    }
}

#[derive(Debug)]
struct Table {
    index: Index,
    /// One for each key, and then the default.
    values: Tensor,
}

impl Table {
    fn new(keys: &Tensor, values: &Tensor, attributes: &Attributes<'_>) -> TractResult<Self> {
        ensure!(keys.len() == values.len(), "it has {} keys and {} values", keys.len(), values.len());
        let default = match (attributes.tensor("default_tensor")?, values.datum_type()) {
            (Some(given), _) => given.into_shape(&[1])?,
            (_, DatumType::String) => tensor(&[1], vec![attributes.text("default_string", "_Unused")])?,
            (_, float) if float.is_float() => tensor1(&[attributes.float("default_float", -0.0)]),
            _ => tensor1(&[attributes.int("default_int64", -1)]),
        };
        let values = Tensor::stack_tensors(0, &[values, &*default.cast_to_dt(values.datum_type())?])?;
        Ok(Self { index: Index::new(keys)?, values })
    }
}

/// One table, or one each way, of which the input's type chooses.
#[derive(Debug)]
struct Mapper(Vec<Table>);

impl Mapper {
    fn both_ways(
        texts: &Tensor,
        numbers: &Tensor,
        attributes: &Attributes<'_>,
    ) -> TractResult<Arc<dyn Operator>> {
        Ok(Arc::new(Self(vec![
            Table::new(texts, numbers, attributes)?,
            Table::new(numbers, texts, attributes)?,
        ])))
    }

    fn table(&self, datatype: DatumType) -> TractResult<&Table> {
        let found = self.0.iter().find(|table| table.index.check(datatype).is_ok());
        found.with_context(|| format!("its keys are not of the type {datatype:?}"))
    }
}

pub fn category_mapper(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    Mapper::both_ways(&attributes.list(&["cats_strings"])?, &attributes.list(&["cats_int64s"])?, attributes)
}

pub fn label_encoder(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    // The operator's first version lists texts, which stand for their places.
    if let Ok(texts) = attributes.list(&["classes_strings"]) {
        return Mapper::both_ways(&texts, &tensor1(&Vec::from_iter(0..texts.len() as i64)), attributes);
    }
    let keys = attributes.list(&["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"])?;
    let values = attributes.list(&["values_strings", "values_int64s", "values_floats", "values_tensor"])?;
    Ok(Arc::new(Mapper(vec![Table::new(&keys, &values, attributes)?])))
}

impl Operator for Mapper {
    fn forms(&self, inputs: &[Form]) -> TractResult<TVec<Form>> {
        Ok(tvec![Form(self.table(inputs[0].0)?.values.datum_type(), inputs[0].1.clone())])
    }

    fn run(&self, inputs: &[TValue]) -> TractResult<TVec<Tensor>> {
        let Table { index, values } = self.table(inputs[0].datum_type())?;
        let places: Vec<_> =
            index.find(&inputs[0])?.into_iter().map(|it| it.unwrap_or(values.len() - 1)).collect();
        Ok(tvec![select(values, &places)?.into_shape(inputs[0].shape())?])
    }
}
