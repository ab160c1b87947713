//! `TreeEnsembleClassifier` and `TreeEnsembleRegressor`: trees, forests and boosted trees.

use std::collections::HashSet;

use tract_onnx::tract_hir::internal::*;

use super::scores::{Estimator, Scorer, Transform, best};
use super::{Attributes, Operator};

const MOST_TARGETS: usize = 65_536;

/// For which results of comparing a feature with the threshold a node takes its true branch.
const BELOW: u8 = 1;
const EQUAL: u8 = 2;
const ABOVE: u8 = 4;
const MISSING: u8 = 8;
const LEAF: u8 = 0;

#[derive(Debug, Clone, Copy)]
struct Fork {
    threshold: f64,
    feature: u32,
    /// The false branch and the true one. For a leaf, the start and end of its weights.
    next: [u32; 2],
    true_if: u8,
}

#[derive(Debug)]
struct Forest {
    nodes: Vec<Fork>,
    roots: Vec<u32>,
    /// Each is a target and its weight.
    weights: Vec<(usize, f64)>,
    /// Empty, or one for each target.
    bases: Vec<f64>,
    least_features: usize,
}

impl Forest {
    /// `side` begins the names of the leaves' attributes, and `targets` is how many they may name.
    fn read(attributes: &Attributes<'_>, side: &str, targets: usize) -> TractResult<Self> {
        let ints = |name: &str| attributes.ints(name);
        let (trees, ids) = (ints("nodes_treeids"), ints("nodes_nodeids"));
        let (features, missing) = (ints("nodes_featureids"), ints("nodes_missing_value_tracks_true"));
        let branches = [ints("nodes_falsenodeids"), ints("nodes_truenodeids")];
        let (modes, thresholds) = (attributes.raw_texts("nodes_modes"), attributes.doubles("nodes_values")?);
        let lengths =
            [ids.len(), features.len(), branches[0].len(), branches[1].len(), modes.len(), thresholds.len()];
        ensure!(lengths.iter().all(|&length| length == trees.len()), "its `nodes_` lists differ in length");

        // A file of at most 2 GiB has fewer than 2^32 nodes and weights.
        let places: HashMap<_, u32> = trees.iter().copied().zip(ids.iter().copied()).zip(0..).collect();
        ensure!(places.len() == trees.len(), "two nodes of one tree have the same id");
        let place = |tree, id| {
            places.get(&(tree, id)).copied().with_context(|| format!("tree {tree} has no node {id}"))
        };

        let [leaf_trees, leaf_ids, leaf_targets] =
            ["treeids", "nodeids", "ids"].map(|it| ints(&format!("{side}_{it}")));
        let values = attributes.doubles(&format!("{side}_weights"))?;
        let lengths = [leaf_trees.len(), leaf_ids.len(), leaf_targets.len()];
        ensure!(lengths.iter().all(|&length| length == values.len()), "its `{side}_` lists differ in length");
        let mut weights = Vec::with_capacity(values.len());
        for (index, &value) in values.iter().enumerate() {
            let target = usize::try_from(leaf_targets[index]).ok().filter(|&target| target < targets);
            let target = target
                .with_context(|| format!("`{side}_ids` has {}, out of {targets}", leaf_targets[index]))?;
            weights.push((place(leaf_trees[index], leaf_ids[index])?, (target, value)));
        }
        weights.sort_by_key(|&(leaf, _)| leaf);

        let (mut nodes, mut roots, mut seen) = (Vec::with_capacity(trees.len()), Vec::new(), HashSet::new());
        for (index, &tree) in trees.iter().enumerate() {
            roots.extend(seen.insert(tree).then_some(index as u32));
            let mut fork = Fork {
                threshold: thresholds[index],
                feature: 0,
                next: [0; 2],
                true_if: mode(&modes[index])?,
            };
            if fork.true_if == LEAF {
                fork.next =
                    [index, index + 1].map(|end| weights.partition_point(|it| (it.0 as usize) < end) as u32);
            } else {
                fork.feature = features[index].try_into().context("`nodes_featureids` is out of range")?;
                fork.next = [place(tree, branches[0][index])?, place(tree, branches[1][index])?];
                fork.true_if |= if missing.get(index).is_some_and(|&flag| flag != 0) { MISSING } else { 0 };
            }
            nodes.push(fork);
        }
        ensure!(!has_cycle(&nodes), "a tree's branches lead in a circle");
        Ok(Self {
            least_features: nodes
                .iter()
                .map(|node| node.feature as usize + 1)
                .max()
                .context("it has no tree")?,
            weights: weights.into_iter().map(|(_, weight)| weight).collect(),
            bases: attributes.doubles("base_values")?,
            nodes,
            roots,
        })
    }

    /// Folds the weights of the row's leaves by target. A target that no leaf names stays `None`.
    fn fold(&self, row: &[f64], targets: usize, join: impl Fn(f64, f64) -> f64) -> TVec<Option<f64>> {
        let mut totals: TVec<Option<f64>> = tvec![None; targets];
        for &root in &self.roots {
            let mut node = &self.nodes[root as usize];
            while node.true_if != LEAF {
                let (value, threshold) = (row[node.feature as usize], node.threshold);
                let flag = |holds: bool, flag: u8| u8::from(holds) * flag;
                let result = flag(value < threshold, BELOW)
                    | flag(value == threshold, EQUAL)
                    | flag(value > threshold, ABOVE)
                    | flag(value.is_nan(), MISSING);
                node = &self.nodes[node.next[usize::from(result & node.true_if != 0)] as usize];
            }
            for &(target, weight) in &self.weights[node.next[0] as usize..node.next[1] as usize] {
                totals[target] = Some(totals[target].map_or(weight, |total| join(total, weight)));
            }
        }
        totals
    }

    fn base(&self, target: usize) -> f64 {
        self.bases.get(target).copied().unwrap_or(0.0)
    }
}

fn mode(name: &[u8]) -> TractResult<u8> {
    Ok(match name {
        b"LEAF" => LEAF,
        b"BRANCH_LEQ" => BELOW | EQUAL,
        b"BRANCH_LT" => BELOW,
        b"BRANCH_GTE" => ABOVE | EQUAL,
        b"BRANCH_GT" => ABOVE,
        b"BRANCH_EQ" => EQUAL,
        b"BRANCH_NEQ" => BELOW | ABOVE | MISSING,
        _ => bail!("`nodes_modes` has '{}', which ONNX does not define", String::from_utf8_lossy(name)),
    })
}

/// Branches may meet again, as in LightGBM's splits on a set of categories. So nodes that nothing
/// leads to are removed, until none or only circles remain.
fn has_cycle(nodes: &[Fork]) -> bool {
    let children = |node: &Fork| {
        node.next.map(|next| next as usize).into_iter().take(2 * usize::from(node.true_if != LEAF))
    };
    let mut parents = vec![0u32; nodes.len()];
    nodes.iter().flat_map(children).for_each(|child| parents[child] += 1);
    let mut free: Vec<_> = (0..nodes.len()).filter(|&index| parents[index] == 0).collect();
    while let Some(index) = free.pop() {
        for child in children(&nodes[index]) {
            parents[child] -= 1;
            free.extend((parents[child] == 0).then_some(child));
        }
    }
    parents.iter().any(|&count| count > 0)
}

#[derive(Debug)]
struct Regressor {
    forest: Forest,
    join: fn(f64, f64) -> f64,
    divisor: f64,
}

impl Scorer for Regressor {
    fn takes(&self, features: usize) -> bool {
        features >= self.forest.least_features
    }

    fn score(&self, row: &[f64], scores: &mut [f32]) -> usize {
        for (target, total) in self.forest.fold(row, scores.len(), self.join).into_iter().enumerate() {
            scores[target] = (total.unwrap_or(0.0) / self.divisor + self.forest.base(target)) as f32;
        }
        0
    }
}

pub fn regressor(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let width =
        usize::try_from(attributes.int("n_targets", 0)).ok().filter(|it| (1..=MOST_TARGETS).contains(it));
    let width = width.with_context(|| format!("`n_targets` must be 1 to {MOST_TARGETS}"))?;
    let forest = Forest::read(attributes, "target", width)?;
    ensure!([0, width].contains(&forest.bases.len()), "`base_values` must have one for each target");
    let (join, divisor): (fn(f64, f64) -> f64, _) =
        match attributes.text("aggregate_function", "SUM").as_str() {
            "SUM" => (|a, b| a + b, 1.0),
            "AVERAGE" => (|a, b| a + b, forest.roots.len() as f64),
            "MIN" => (f64::min, 1.0),
            "MAX" => (f64::max, 1.0),
            other => bail!("`aggregate_function` is '{other}', which ONNX does not define"),
        };
    let (scorer, transform) = (Regressor { forest, join, divisor }, Transform::read(attributes, width)?);
    Ok(Arc::new(Estimator { scorer, width, transform, labels: None }))
}

/// What the leaves of a classifier hold. With two classes, exporters store only the second's score.
#[derive(Debug, Clone, Copy)]
enum Leaves {
    EachClass,
    Probability,
    Margin,
}

#[derive(Debug)]
struct Classifier(Forest, Leaves);

impl Scorer for Classifier {
    fn takes(&self, features: usize) -> bool {
        features >= self.0.least_features
    }

    fn score(&self, row: &[f64], scores: &mut [f32]) -> usize {
        let Self(forest, leaves) = self;
        // Summed in FP64 and rounded once, so that a tied vote is a tie, as it is in scikit-learn.
        let totals = forest.fold(row, scores.len(), |a, b| a + b);
        for (class, total) in totals.iter().enumerate() {
            scores[class] = (total.unwrap_or(0.0) + forest.base(class)) as f32;
        }
        match leaves {
            Leaves::Probability => scores.copy_from_slice(&[1.0 - scores[0], scores[0]]),
            Leaves::Margin => scores.copy_from_slice(&[-scores[0], scores[0]]),
            // A class that no leaf names cannot win, though its zero be the highest score.
            Leaves::EachClass if forest.bases.is_empty() => {
                return best(&totals.iter().map(|total| total.map(|it| it as f32)).collect::<TVec<_>>());
            }
            Leaves::EachClass => {}
        }
        best(scores)
    }
}

pub fn classifier(attributes: &Attributes<'_>) -> TractResult<Arc<dyn Operator>> {
    let labels = attributes.labels()?;
    let width = labels.len();
    let (forest, transform) =
        (Forest::read(attributes, "class", width)?, Transform::read(attributes, width)?);
    ensure!(forest.bases.len() <= width, "it has more `base_values` than classes");
    let all_name = |class| forest.weights.iter().all(|weight| weight.0 == class);
    let leaves = if width != 2 || !(all_name(0) || all_name(1)) {
        Leaves::EachClass
    } else {
        // ONNX does not say what these mean, and ONNX Runtime's answers to them are no probabilities.
        ensure!(
            all_name(0)
                && forest.bases.len() < 2
                && matches!(transform, Transform::None | Transform::Logistic),
            "one score for two classes, in a form that scikit-learn, XGBoost and LightGBM do not export"
        );
        let is_probability =
            transform == Transform::None && forest.weights.iter().all(|weight| weight.1 >= 0.0);
        if is_probability { Leaves::Probability } else { Leaves::Margin }
    };
    Ok(Arc::new(Estimator { scorer: Classifier(forest, leaves), width, transform, labels: Some(labels) }))
}
