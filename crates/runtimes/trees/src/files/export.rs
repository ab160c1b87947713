//! What a Python worker writes of a pickled tree model: see `python/infermux/_classic/export.py`.
//!
//! The export rests on the libraries' private attributes, so it carries rows with the library's own
//! answers, and is used only if it gives those.

use infermux_forest::{Leaves, Node, Split, Sum, Test};
use infermux_tensor::schema::Category;
use serde::Deserialize;

use super::document::Value;
use super::{Options, Result, check_sizes, damaged, ensure, not_covered};
use crate::ensemble::{Classes, Ensemble, Inputs, Predictions, Trees};
use crate::link::Link;

const VERSION: usize = 1;
const TOLERANCE: f64 = 1e-5;

#[derive(Debug)]
pub struct Export {
    pub ensemble: Ensemble,
    /// A classifier's `classes_`.
    pub labels: Vec<Category>,
    /// The columns in which the trees read a category's code.
    pub coded: Vec<usize>,
    pub early_stopping: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    labels: Vec<Category>,
    coded: Vec<usize>,
    refuses_missing: bool,
    refuses_infinite: bool,
    /// `None` if the export holds a booster's own file.
    forest: Option<Forest>,
}

#[derive(Deserialize)]
struct Forest {
    features: usize,
    rounds_to_f32: bool,
    leaf_width: usize,
    divisor: f64,
    link: Link,
    classes: Option<Classes>,
}

pub fn read(bytes: &[u8]) -> Result<Export> {
    let document = Value::parse(bytes)?;
    ensure(document.count("version")? == VERSION, || "the export has another version".into())?;
    let header: Header = serde_json::from_str(document.text("header")?).map_err(damaged)?;
    let (mut ensemble, early_stopping) = match header.forest {
        Some(forest) => (forest.read(&document)?, None),
        None => {
            let booster =
                super::read(document.bytes("booster")?, Options { takes_codes: true, ..Options::default() })?;
            (booster.ensemble, booster.early_stopping)
        }
    };
    let classes = if ensemble.classes.is_some() { ensemble.width() } else { 0 };
    if header.labels.len() != classes {
        return Err(not_covered("an objective that does not suit its estimator"));
    }
    ensure(header.coded.iter().all(|&place| place < ensemble.features), || {
        "a coded column is out of range".into()
    })?;
    verify(&ensemble, &document)?;
    ensemble.inputs.refuses_missing = header.refuses_missing;
    ensemble.inputs.refuses_infinite = header.refuses_infinite;
    Ok(Export { ensemble, labels: header.labels, coded: header.coded, early_stopping })
}

fn verify(ensemble: &Ensemble, document: &Value<'_>) -> Result<()> {
    let (mut rows, scores) = (document.numbers("rows")?.into_owned(), document.numbers("scores")?);
    let (classes, mut got) = (document.integers("classes")?, Predictions::default());
    let is_close = |(got, wanted): (&f64, &f64)| {
        got == wanted || (got - wanted).abs() <= TOLERANCE * wanted.abs().max(1.0)
    };
    let agrees = !rows.is_empty()
        && rows.len() % ensemble.features == 0
        && rows.len() / ensemble.features * ensemble.width() == scores.len()
        && ensemble.predict(&mut rows, &mut got).is_ok()
        && got.scores.iter().zip(scores.iter()).all(is_close)
        && got.classes.into_iter().map(i64::from).eq(classes);
    if agrees { Ok(()) } else { Err(not_covered("answers that its exported trees do not give")) }
}

impl Forest {
    fn read(self, document: &Value<'_>) -> Result<Ensemble> {
        let base = document.numbers("base")?.into_owned();
        check_sizes(self.features, base.len())?;
        let mut leaves =
            Leaves { values: Vec::new(), width: self.leaf_width.max(1), outputs: Vec::new(), base };
        let trees =
            document.list("trees")?.iter().map(|tree| read_tree(tree, &mut leaves)).collect::<Result<_>>()?;
        Ok(Ensemble {
            features: self.features,
            inputs: Inputs { rounds_to_f32: self.rounds_to_f32, ..Inputs::default() },
            trees: Trees::Double(Sum::new(trees, self.features, leaves)?),
            divisor: self.divisor,
            link: self.link,
            classes: self.classes,
        })
    }
}

/// A node is a leaf if its left child is negative. `values` has the leaves' in the order of their nodes,
/// and `sets` a list for each categorical split, whose threshold is NaN, of the codes that go left.
fn read_tree(tree: &Value<'_>, leaves: &mut Leaves<f64>) -> Result<Vec<Node>> {
    let (left, right, features) =
        (tree.integers("left")?, tree.integers("right")?, tree.integers("features")?);
    let (thresholds, missing_left) = (tree.numbers("thresholds")?, tree.integers("missing_left")?);
    let (values, mut sets) = (tree.numbers("values")?, tree.list("sets")?.iter());
    let count = left.iter().filter(|&&child| child < 0).count();
    let is_whole = [right.len(), features.len(), thresholds.len(), missing_left.len()] == [left.len(); 4];
    ensure(is_whole && count.checked_mul(leaves.width) == Some(values.len()), || {
        "a tree's lists differ in length".into()
    })?;

    let index = |value: i64| u32::try_from(value).unwrap_or(u32::MAX);
    let mut next_leaf = (leaves.values.len() / leaves.width) as u32;
    leaves.values.extend_from_slice(&values);
    leaves.outputs.push(tree.count("output")?.try_into().unwrap_or(u32::MAX));
    let node = |node: usize| {
        if left[node] < 0 {
            next_leaf += 1;
            return Ok(Node::Leaf(next_leaf - 1));
        }
        let test = if thresholds[node].is_nan() {
            let set = sets.next().ok_or_else(|| damaged("a split has no categories"))?;
            Test::OneOf(set.integers("codes")?.into_iter().map(index).collect())
        } else {
            Test::AtMost(thresholds[node])
        };
        let [feature, yes, no] = [features[node], left[node], right[node]].map(index);
        Ok(Node::Split(Split { feature, test, yes, no, missing_is_yes: missing_left[node] != 0 }))
    };
    (0..left.len()).map(node).collect()
}
