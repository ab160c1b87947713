//! `TreeEnsembleClassifier` and `TreeEnsembleRegressor`: trees, forests and boosted trees.

use infermux_forest::{BLOCK, Node, Split, Test};
use tract_onnx::tract_hir::internal::*;

use super::scores::{Estimator, Scorer, Transform, best};
use super::{Attributes, Operator};

const MOST_TARGETS: usize = 65_536;
/// How many totals are kept at a time, where a block of rows has no more.
const TOTALS: usize = 1 << 16;

#[derive(Debug)]
struct Forest {
    trees: infermux_forest::Forest,
    /// Each is a target and its weight.
    weights: Vec<(usize, f64)>,
    /// Where each leaf's weights start, and where the last one's end.
    starts: Vec<u32>,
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
        let (mut places, mut numbers, mut sizes) = (HashMap::new(), HashMap::new(), Vec::new());
        for (index, (&tree, &id)) in trees.iter().zip(ids.iter()).enumerate() {
            let number = *numbers.entry(tree).or_insert(sizes.len());
            sizes.resize(numbers.len(), 0u32);
            // Its index among all nodes, and among those of its tree.
            let earlier = places.insert((tree, id), (index, sizes[number]));
            ensure!(earlier.is_none(), "two nodes of one tree have the same id");
            sizes[number] += 1;
        }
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
            weights.push((place(leaf_trees[index], leaf_ids[index])?.0, (target, value)));
        }
        weights.sort_by_key(|&(leaf, _)| leaf);

        let (mut nodes, mut starts, mut least_features) = (vec![Vec::new(); sizes.len()], vec![0], 1);
        for (index, &tree) in trees.iter().enumerate() {
            starts.push(weights.partition_point(|&(leaf, _)| leaf <= index) as u32);
            let Some(test) = test(&modes[index], thresholds[index])? else {
                nodes[numbers[&tree]].push(Node::Leaf(index as u32));
                continue;
            };
            let feature: u32 = features[index].try_into().context("`nodes_featureids` is out of range")?;
            least_features = least_features.max(feature as usize + 1);
            let (no, yes) = (place(tree, branches[0][index])?.1, place(tree, branches[1][index])?.1);
            let missing_is_yes = missing.get(index).is_some_and(|&flag| flag != 0);
            nodes[numbers[&tree]].push(Node::Split(match &modes[index][..] {
                // NaN is unequal to anything.
                b"BRANCH_NEQ" => Split { feature, test, yes: no, no: yes, missing_is_yes: false },
                _ => Split { feature, test, yes, no, missing_is_yes },
            }));
        }
        ensure!(!nodes.is_empty(), "it has no tree");
        Ok(Self {
            trees: infermux_forest::Forest::new(&nodes, least_features)?,
            weights: weights.into_iter().map(|(_, weight)| weight).collect(),
            bases: attributes.doubles("base_values")?,
            starts,
            least_features,
        })
    }

    /// Folds the weights of each row's leaves by target, and has `score` turn them into the row's scores
    /// and class. A target that no leaf names stays `None`.
    fn fold(
        &self,
        (rows, features): (&[f64], usize),
        (scores, targets): (&mut [f32], usize),
        join: impl Fn(f64, f64) -> f64,
        score: impl Fn(&[Option<f64>], &mut [f32]) -> usize,
    ) -> Vec<usize> {
        let (count, mut classes) = ((TOTALS / targets).clamp(1, 8 * BLOCK), Vec::new());
        for (rows, scores) in rows.chunks(count * features).zip(scores.chunks_mut(count * targets)) {
            let mut totals = vec![None; scores.len()];
            self.trees.for_each_leaf(rows, features, |row, leaf| {
                for &(target, weight) in
                    &self.weights[self.starts[leaf] as usize..self.starts[leaf + 1] as usize]
                {
                    let total = &mut totals[row * targets + target];
                    *total = Some(total.map_or(weight, |total| join(total, weight)));
                }
            });
            let pairs = totals.chunks(targets).zip(scores.chunks_mut(targets));
            classes.extend(pairs.map(|(totals, scores)| score(totals, scores)));
        }
        classes
    }

    fn base(&self, target: usize) -> f64 {
        self.bases.get(target).copied().unwrap_or(0.0)
    }
}

/// `None` for a leaf. Inequality is tested as equality, with its branches exchanged.
fn test(mode: &[u8], threshold: f64) -> TractResult<Option<Test>> {
    Ok(Some(match mode {
        b"LEAF" => return Ok(None),
        b"BRANCH_LEQ" => Test::AtMost(threshold),
        b"BRANCH_LT" => Test::Below(threshold),
        b"BRANCH_GTE" => Test::AtLeast(threshold),
        b"BRANCH_GT" => Test::Above(threshold),
        b"BRANCH_EQ" | b"BRANCH_NEQ" => Test::Equal(threshold),
        _ => bail!("`nodes_modes` has '{}', which ONNX does not define", String::from_utf8_lossy(mode)),
    }))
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

    fn score_rows(&self, rows: &[f64], features: usize, scores: &mut [f32], width: usize) -> Vec<usize> {
        self.forest.fold((rows, features), (scores, width), self.join, |totals, scores| {
            for (target, total) in totals.iter().enumerate() {
                scores[target] = (total.unwrap_or(0.0) / self.divisor + self.forest.base(target)) as f32;
            }
            0
        })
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
            "AVERAGE" => (|a, b| a + b, forest.trees.trees() as f64),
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

    fn score_rows(&self, rows: &[f64], features: usize, scores: &mut [f32], width: usize) -> Vec<usize> {
        // Summed in FP64 and rounded once, so that a tied vote is a tie, as it is in scikit-learn.
        self.0.fold(
            (rows, features),
            (scores, width),
            |a, b| a + b,
            |totals, scores| self.score(totals, scores),
        )
    }
}

impl Classifier {
    fn score(&self, totals: &[Option<f64>], scores: &mut [f32]) -> usize {
        let Self(forest, leaves) = self;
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
