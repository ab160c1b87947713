//! XGBoost's JSON and UBJSON models, from version 1.0 on.

mod columns;
mod objective;
mod tree;

use infermux_forest::{Leaves, Sum};

use super::document::Value;
use super::{Booster, Options, Result, check_sizes, damaged, ensure, excerpt, not_covered};
use crate::ensemble::{Ensemble, Inputs, Trees};

const LATEST_MAJOR_VERSION: i64 = 3;

pub fn read(bytes: &[u8], options: Options<'_>) -> Result<Booster> {
    let document = Value::parse(bytes)?;
    let (learner, version) = (document.field("learner")?, document.integers("version")?);
    if version.first() > Some(&LATEST_MAJOR_VERSION) {
        return Err(not_covered(format!("the format of XGBoost {}", version[0])));
    }
    let booster = learner.field("gradient_booster")?;
    let model = match booster.text("name")? {
        "gbtree" => booster.field("model")?,
        "dart" => booster.field("gbtree")?.field("model")?,
        other => return Err(not_covered(format!("the booster `{}`", excerpt(other)))),
    };
    let sizes = learner.field("learner_model_param")?;
    let features = sizes.count("num_feature")?;
    let outputs = sizes.count("num_class")?.max(sizes.optional("num_target", Value::count)?.unwrap_or(1));
    check_sizes(features, outputs)?;
    let objective = objective::Objective::read(learner.field("objective")?.text("name")?, &version, outputs)?;

    let (trees, groups) = (model.list("trees")?, model.integers("tree_info")?);
    ensure(groups.len() == trees.len(), || "`tree_info` does not have an entry for each tree".into())?;
    // DART's weights are beside the model up to version 3.3, and inside it from 3.4.
    let holder = if booster.get("weight_drop").is_some() { booster } else { model };
    let weights = holder.optional("weight_drop", Value::numbers)?.unwrap_or_default();
    ensure([0, trees.len()].contains(&weights.len()), || {
        "`weight_drop` does not have an entry for each tree".into()
    })?;
    let (used, early_stopping) = used_trees(learner, model, outputs, options)?;

    let base = objective.base_margins(sizes.text("base_score")?, outputs)?;
    let width = trees.first().map_or(Ok(1), tree::leaf_width)?;
    let (mut nodes, mut leaves) =
        (Vec::new(), Leaves { values: Vec::new(), width, outputs: Vec::new(), base });
    for (index, (tree, &group)) in trees.iter().zip(&groups).enumerate().take(used) {
        if tree::leaf_width(tree)? != width {
            return Err(not_covered("trees with leaves of different sizes"));
        }
        let start = leaves.values.len();
        nodes.push(tree::read(index, tree, width, &mut leaves.values)?);
        leaves.outputs.push(u32::try_from(group).unwrap_or(u32::MAX));
        if let Some(&weight) = weights.get(index) {
            leaves.values[start..].iter_mut().for_each(|value| *value *= weight as f32);
        }
    }
    let ensemble = Ensemble {
        features,
        inputs: Inputs { rounds_to_f32: true, missing: own_missing(learner, options), ..Inputs::default() },
        trees: Trees::Single(Sum::new(nodes, features, leaves)?),
        divisor: 1.0,
        link: objective.link,
        classes: objective.classes,
    };
    Ok(Booster { ensemble, columns: columns::read(learner, model, features, options)?, early_stopping })
}

/// Before version 2.0 a wrapper's file keeps its `missing`, in JSON that has `NaN` for the usual one.
fn own_missing(learner: &Value<'_>, options: Options<'_>) -> Option<f64> {
    let wrapper =
        learner.get("attributes")?.get("scikit_learn")?.as_text().filter(|_| !options.takes_codes)?;
    let (_, rest) = wrapper.split_once(r#""missing":"#)?;
    let missing: f64 = rest.split([',', '}']).next()?.trim().parse().ok()?;
    (!missing.is_nan()).then_some((missing as f32).into())
}

/// How many trees the call that the file's author would make uses. A scikit-learn wrapper's `predict` stops
/// at the best iteration, and `Booster.predict` does not. `boosters.py` follows the same rule.
fn used_trees(
    learner: &Value<'_>,
    model: &Value<'_>,
    outputs: usize,
    options: Options<'_>,
) -> Result<(usize, Option<String>)> {
    let trees = model.list("trees")?;
    let Some(attributes) = learner.get("attributes").filter(|it| it.get("best_iteration").is_some()) else {
        return Ok((trees.len(), None));
    };
    let best = attributes.count("best_iteration")?;
    // Where each round's trees start. Before version 2.0, every round had as many.
    let starts = match model.optional("iteration_indptr", Value::integers)? {
        Some(starts) => starts,
        None => {
            // Before version 1.6 the file does not say how many trees were grown side by side.
            let parallel =
                match model.field("gbtree_model_param")?.optional("num_parallel_tree", Value::count)? {
                    Some(parallel) => parallel,
                    None => attributes.count("best_ntree_limit")? / best.saturating_add(1),
                };
            (0..=trees.len() as i64).step_by(parallel.saturating_mul(outputs).max(1)).collect()
        }
    };
    let rounds = starts.len().saturating_sub(1);
    if options.uses_all_trees || attributes.get("scikit_learn").is_none() {
        let caller = if options.uses_all_trees { "FIL" } else { "Booster.predict" };
        return Ok((
            trees.len(),
            Some(format!("all {rounds} rounds and not the best iteration, as in {caller}")),
        ));
    }
    let end = starts.get(best.saturating_add(1)).and_then(|&end| usize::try_from(end).ok());
    let end =
        end.ok_or_else(|| damaged(format!("its best iteration is {best}, and it has {rounds} rounds")))?;
    let used = best + 1;
    Ok((
        end,
        Some(format!("{used} of {rounds} rounds, to the best iteration, as in the scikit-learn wrapper")),
    ))
}
