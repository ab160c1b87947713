//! LightGBM's text models: a header, a block for each tree, and what training was told.

mod block;
mod columns;
mod tree;

use block::Block;
use infermux_forest::{Forest, Leaves, Sum};

use super::{Booster, Options, ReadError, Result, check_sizes, ensure, excerpt, not_covered};
use crate::ensemble::{Classes, Ensemble, LinearTrees, Trees};
use crate::link::Link;

pub fn read(text: &str, options: Options<'_>) -> Result<Booster> {
    let (body, footer) = text.split_once("\nend of trees").ok_or_else(cut_short)?;
    let mut blocks = body.split("\nTree=");
    let header = Block::new("the header".into(), blocks.next().unwrap_or_default());
    if let Some(version) = header.get("version").filter(|version| !["v2", "v3", "v4"].contains(version)) {
        return Err(not_covered(format!("the format `{}`", excerpt(version))));
    }
    let features = header.one::<usize>("max_feature_idx")?.saturating_add(1);
    let count =
        if header.get("num_tree_per_iteration").is_some() { "num_tree_per_iteration" } else { "num_class" };
    let outputs = header.one(count)?;
    check_sizes(features, outputs)?;
    let (link, classes) = objective(header.get("objective").unwrap_or("custom"))?;
    let columns = columns::read(&header, footer, features, options)?;

    let mut reader = tree::Reader::new(features);
    for (index, text) in blocks.enumerate() {
        reader.add(&Block::new(format!("tree {index}"), text), index % outputs)?;
    }
    let (inputs, count) = (reader.inputs()?, reader.trees.len());
    ensure(count % outputs == 0, || format!("its {count} trees do not make rounds of {outputs}"))?;
    let tree::Reader { trees, leaves, terms, is_linear, .. } = reader;
    let trees = if is_linear {
        Trees::Linear(LinearTrees { forest: Forest::new(&trees, features)?, leaves, terms, outputs })
    } else {
        let leaves = Leaves {
            values: leaves.iter().map(|leaf| leaf.constant).collect(),
            width: 1,
            outputs: (0..outputs as u32).cycle().take(count).collect(),
            base: vec![0.0; outputs],
        };
        Trees::Double(Sum::new(trees, features, leaves)?)
    };
    let divisor = if header.get("average_output").is_some() { (count / outputs).max(1) } else { 1 };
    let ensemble = Ensemble { features, inputs, trees, divisor: divisor as f64, link, classes };
    // `save_model` leaves out the trees past the best iteration.
    Ok(Booster { ensemble, columns, early_stopping: None })
}

fn cut_short() -> ReadError {
    ReadError::Invalid {
        cause: "the LightGBM model is cut short".into(),
        hint: "check that it was copied to its end",
    }
}

/// From a line like `binary sigmoid:1`.
fn objective(line: &str) -> Result<(Link, Option<Classes>)> {
    let unknown = || not_covered(format!("the objective `{}`", excerpt(line)));
    let words: Vec<_> = line.split(' ').collect();
    let scale =
        || words.iter().find_map(|word| word.strip_prefix("sigmoid:")?.parse().ok()).ok_or_else(unknown);
    Ok(match words[0] {
        "binary" | "multiclassova" => (Link::Sigmoid(scale()?), Some(Classes::ByProbability)),
        "multiclass" => (Link::Softmax, Some(Classes::ByProbability)),
        "cross_entropy" => (Link::Sigmoid(1.0), None),
        "cross_entropy_lambda" => (Link::Softplus, None),
        "poisson" | "gamma" | "tweedie" => (Link::Exp, None),
        "regression" | "regression_l1" | "fair" | "mape" | "quantile" if words.contains(&"sqrt") => {
            (Link::SignedSquare, None)
        }
        "regression" | "regression_l1" | "fair" | "mape" | "quantile" | "huber" => (Link::Identity, None),
        "lambdarank" | "rank_xendcg" | "custom" => (Link::Identity, None),
        _ => return Err(unknown()),
    })
}
