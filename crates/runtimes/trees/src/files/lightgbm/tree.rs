//! LightGBM's trees. Splits and leaves are numbered apart: a negative child `c` is leaf `!c`.

use std::collections::BTreeMap;

use infermux_forest::{Node, Split, Test};

use super::Block;
use crate::ensemble::{Inputs, LinearLeaf};
use crate::files::{Result, damaged, ensure, not_covered};

/// Bits of `decision_type`. The two above them say what counts as missing.
const CATEGORICAL: u8 = 1;
const DEFAULT_LEFT: u8 = 2;
const NOTHING_IS_MISSING: u8 = 0;
const ZERO_IS_MISSING: u8 = 1;
/// LightGBM reads anything so small as zero.
const ZERO: f32 = 1e-35;

/// How splits read a feature. All of a feature's splits agree, unless training went on with other settings.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Number,
    ZeroAsMissing,
    Category,
}

pub struct Reader {
    pub trees: Vec<Vec<Node>>,
    /// A constant leaf is one with no terms.
    pub leaves: Vec<LinearLeaf>,
    pub terms: Vec<(usize, f64)>,
    pub is_linear: bool,
    features: usize,
    readings: BTreeMap<usize, Reading>,
}

impl Reader {
    pub fn new(features: usize) -> Self {
        Self {
            trees: vec![],
            leaves: vec![],
            terms: vec![],
            is_linear: false,
            features,
            readings: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, block: &Block<'_>, output: usize) -> Result<()> {
        let (count, first_leaf) = (block.one::<usize>("num_leaves")?, self.leaves.len());
        ensure(count > 0, || format!("{} has no leaves", block.name))?;
        self.add_leaves(block, count, output)?;
        let mut nodes = if count > 1 { self.splits(block, count - 1)? } else { Vec::new() };
        nodes.extend((first_leaf..self.leaves.len()).map(|leaf| Node::Leaf(leaf as u32)));
        self.trees.push(nodes);
        Ok(())
    }

    fn add_leaves(&mut self, block: &Block<'_>, count: usize, output: usize) -> Result<()> {
        let values: Vec<f64> = block.exactly(count, "leaf_value")?;
        if block.get("is_linear") != Some("1") {
            let leaf = |value| LinearLeaf { output, constant: value, terms: 0..0, fallback: value };
            self.leaves.extend(values.into_iter().map(leaf));
            return Ok(());
        }
        self.is_linear = true;
        let sizes: Vec<u32> = block.exactly(count, "num_features")?;
        let total = sizes.iter().map(|&size| size as usize).sum();
        let features: Vec<usize> = block.exactly(total, "leaf_features")?;
        let is_in_range = features.iter().all(|&feature| feature < self.features);
        ensure(is_in_range, || {
            format!("a leaf of {} uses a feature that the model does not have", block.name)
        })?;
        let mut start = self.terms.len();
        self.terms.extend(features.into_iter().zip(block.exactly::<f64>(total, "leaf_coeff")?));
        for ((constant, fallback), size) in
            block.exactly(count, "leaf_const")?.into_iter().zip(values).zip(sizes)
        {
            self.leaves.push(LinearLeaf { output, constant, terms: start..start + size as usize, fallback });
            start += size as usize;
        }
        Ok(())
    }

    fn splits(&mut self, block: &Block<'_>, count: usize) -> Result<Vec<Node>> {
        let features: Vec<u32> = block.exactly(count, "split_feature")?;
        let thresholds: Vec<f64> = block.exactly(count, "threshold")?;
        let decisions: Vec<u8> = block.exactly(count, "decision_type")?;
        let (left, right): (Vec<i32>, Vec<i32>) =
            (block.exactly(count, "left_child")?, block.exactly(count, "right_child")?);
        let mut sets = category_sets(block)?;
        let child = |child: i32| match usize::try_from(child) {
            Ok(split) if split < count => Ok(split as u32),
            Err(_) if (!child as usize) <= count => Ok((count + !child as usize) as u32),
            _ => Err(damaged(format!("{} has no node {child}", block.name))),
        };
        let mut nodes = Vec::with_capacity(2 * count + 1);
        for place in 0..count {
            let (feature, threshold, decision) = (features[place], thresholds[place], decisions[place]);
            let (reading, missing_is_yes) = match decision >> 2 & 3 {
                _ if decision & CATEGORICAL != 0 => (Reading::Category, false),
                NOTHING_IS_MISSING => (Reading::Number, 0.0 <= threshold),
                ZERO_IS_MISSING => (Reading::ZeroAsMissing, decision & DEFAULT_LEFT != 0),
                _ => (Reading::Number, decision & DEFAULT_LEFT != 0),
            };
            if *self.readings.entry(feature as usize).or_insert(reading) != reading {
                return Err(not_covered("a feature that its trees read in different ways"));
            }
            let test = if reading == Reading::Category {
                let set = sets.get_mut(threshold as usize).and_then(Option::take);
                Test::OneOf(
                    set.ok_or_else(|| damaged(format!("split {place} of {} has no categories", block.name)))?,
                )
            } else {
                Test::AtMost(threshold)
            };
            let (yes, no) = (child(left[place])?, child(right[place])?);
            nodes.push(Node::Split(Split { feature, test, yes, no, missing_is_yes }));
        }
        Ok(nodes)
    }

    pub fn inputs(&self) -> Result<Inputs> {
        let read_as = |wanted| -> Vec<usize> {
            let all = self.readings.range(..self.features);
            all.filter(|(_, reading)| **reading == wanted).map(|(feature, _)| *feature).collect()
        };
        // Those readings change a value in place, and a linear leaf needs it as it was.
        let is_changed =
            |(feature, _): &(usize, f64)| self.readings.get(feature).is_some_and(|it| *it != Reading::Number);
        if self.terms.iter().any(is_changed) {
            return Err(not_covered("linear leaves over categories, or with zero as missing"));
        }
        Ok(Inputs {
            zero_within: Some(ZERO.into()),
            zero_is_missing: read_as(Reading::ZeroAsMissing),
            truncated: read_as(Reading::Category),
            ..Inputs::default()
        })
    }
}

/// The categories that go left. Each set is a run of 32-bit words, and belongs to one split, which takes it.
fn category_sets(block: &Block<'_>) -> Result<Vec<Option<Box<[u32]>>>> {
    let (bounds, words): (Vec<usize>, Vec<u32>) = (block.all("cat_boundaries")?, block.all("cat_threshold")?);
    let set = |ends: &[usize]| {
        let words = words.get(ends[0]..ends[1]).filter(|words| words.len() < 1 << 26)?;
        let members = (0..).zip(words).flat_map(|(place, &word): (u32, &u32)| {
            (0..u32::BITS).filter(move |&bit| word >> bit & 1 != 0).map(move |bit| 32 * place + bit)
        });
        Some(Some(members.collect()))
    };
    let sets: Option<_> = bounds.windows(2).map(set).collect();
    sets.ok_or_else(|| damaged(format!("`cat_boundaries` in {} is out of range", block.name)))
}
