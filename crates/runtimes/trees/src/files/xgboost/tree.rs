//! One of XGBoost's trees: a list for each property, with an entry for each node.

use std::collections::HashMap;

use infermux_forest::{Node, Split, Test};

use crate::files::document::Value;
use crate::files::{Result, damaged, ensure, not_covered};

const LEAF: i64 = -1;
/// From here on FP32 cannot tell categories apart, and XGBoost matches none.
const CATEGORY_LIMIT: u32 = 1 << 24;

/// How many values a leaf holds.
pub fn leaf_width(tree: &Value<'_>) -> Result<usize> {
    Ok(tree.field("tree_param")?.optional("size_leaf_vector", Value::count)?.unwrap_or(1).max(1))
}

/// Appends its leaves' values to `values`.
pub fn read(index: usize, tree: &Value<'_>, width: usize, values: &mut Vec<f32>) -> Result<Vec<Node>> {
    let (left, right) = (tree.integers("left_children")?, tree.integers("right_children")?);
    let (features, default_left) = (tree.integers("split_indices")?, tree.integers("default_left")?);
    let conditions = tree.numbers("split_conditions")?;
    let kinds = tree.optional("split_type", Value::integers)?.unwrap_or_else(|| vec![0; left.len()]);
    let lengths = [right.len(), features.len(), default_left.len(), conditions.len(), kinds.len()];
    ensure(lengths == [left.len(); 5], || format!("the lists of tree {index} differ in length"))?;
    let mut sets = category_sets(index, tree)?;

    // From version 3.2, vector leaves have a list of their own, which their right child indexes.
    let own_list = if width > 1 { tree.optional("leaf_weights", Value::numbers)? } else { None };
    let is_indexed = own_list.is_some();
    let weights = match own_list {
        Some(weights) => weights,
        None if width > 1 => tree.numbers("base_weights")?,
        None => conditions.clone(),
    };
    let first_leaf = values.len();

    let mut nodes = Vec::with_capacity(left.len());
    for node in 0..left.len() {
        if left[node] == LEAF {
            let place = if is_indexed { usize::try_from(right[node]).ok() } else { Some(node) };
            let leaf = place.and_then(|place| weights.chunks_exact(width).nth(place));
            // Leaves that shared their values could fill any amount of memory.
            let leaf = leaf.filter(|_| values.len() - first_leaf < weights.len());
            let leaf = leaf.ok_or_else(|| damaged(format!("leaf {node} of tree {index} has no values")))?;
            nodes.push(Node::Leaf((values.len() / width) as u32));
            values.extend(leaf.iter().map(|&value| value as f32));
            continue;
        }
        let [feature, left, right] =
            [features[node], left[node], right[node]].map(|it| it.try_into().unwrap_or(u32::MAX));
        let missing_is_left = default_left[node] != 0;
        nodes.push(Node::Split(match kinds[node] {
            0 => {
                let test = Test::Below((conditions[node] as f32).into());
                Split { feature, test, yes: left, no: right, missing_is_yes: missing_is_left }
            }
            1 => {
                let test = Test::OneOf(sets.remove(&(node as i64)).unwrap_or_default());
                Split { feature, test, yes: right, no: left, missing_is_yes: !missing_is_left }
            }
            other => return Err(not_covered(format!("splits of type {other}"))),
        }));
    }
    Ok(nodes)
}

/// The categories that go right, by node.
fn category_sets(index: usize, tree: &Value<'_>) -> Result<HashMap<i64, Box<[u32]>>> {
    let Some(nodes) = tree.optional("categories_nodes", Value::integers)? else { return Ok(HashMap::new()) };
    let (starts, sizes) = (tree.integers("categories_segments")?, tree.integers("categories_sizes")?);
    let categories = tree.integers("categories")?;
    let mut left = categories.len();
    let set = |(place, node): (usize, i64)| {
        let (start, size) =
            (usize::try_from(*starts.get(place)?).ok()?, usize::try_from(*sizes.get(place)?).ok()?);
        left = left.checked_sub(size)?;
        let members = categories.get(start..)?.get(..size)?.iter().filter_map(|&it| u32::try_from(it).ok());
        Some((node, members.filter(|&it| it < CATEGORY_LIMIT).collect()))
    };
    let sets = nodes.into_iter().enumerate().map(set).collect::<Option<_>>();
    sets.ok_or_else(|| damaged(format!("the categories of tree {index} are out of range")))
}
