//! Replaces a value by its rank: how many of its feature's bounds it has reached.
//!
//! Each feature that a tree reads has two columns of ranks. A missing value is 0 in the first and
//! [`MISSING`] in the second, so a split says where missing values go by which column it reads.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::BLOCK;
use crate::tree::{Node, Split, Test};

/// Above every rank.
pub const MISSING: u32 = i32::MAX as u32;
/// A key that no value has.
const NEVER: u64 = u64::MAX;
/// The size of the top of a search tree.
const TOP: usize = 8;

/// An integer that sorts as `value` does, with one key for both zeros.
#[inline(always)]
fn key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63)
}

/// The keys that a split sends right.
enum Keys {
    From(u64),
    Within(Vec<Range<u64>>),
}

impl Keys {
    /// Also says whether right is the split's `yes`.
    fn of(test: &Test) -> (Self, bool) {
        match *test {
            Test::Below(it) | Test::AtMost(it) | Test::Equal(it) | Test::AtLeast(it) | Test::Above(it)
                if it.is_nan() =>
            {
                (Self::From(NEVER), true)
            }
            Test::Below(it) => (Self::From(key(it)), false),
            Test::AtMost(it) => (Self::From(key(it) + 1), false),
            Test::AtLeast(it) => (Self::From(key(it)), true),
            Test::Above(it) => (Self::From(key(it) + 1), true),
            Test::Equal(it) => (Self::Within(std::iter::once(key(it)..key(it) + 1).collect()), true),
            Test::OneOf(ref categories) => {
                let ranges = categories.iter().map(|&it| key(it.into())..key(f64::from(it) + 1.0));
                (Self::Within(ranges.collect()), true)
            }
        }
    }
}

/// A split in terms of ranks.
pub struct RankedSplit {
    pub column: u32,
    pub right_if: RightIf,
    /// The left one and the right one.
    pub children: [u32; 2],
}

pub enum RightIf {
    Above(u32),
    /// Sorted and apart. [`MISSING`] goes right too, and `highest` is the highest other rank.
    Within {
        ranges: Vec<Range<u32>>,
        highest: u32,
    },
}

/// Every feature's bounds, while a forest is being built.
pub struct Bounds(Vec<(u32, Vec<u64>)>);

impl Bounds {
    /// Leaves out features past `features`, which only unused nodes can name.
    pub fn of(trees: &[Vec<Node>], features: usize) -> Self {
        let mut all = BTreeMap::<u32, Vec<u64>>::new();
        for node in trees.iter().flatten() {
            if let Node::Split(split) = node
                && (split.feature as usize) < features
            {
                let bounds = all.entry(split.feature).or_default();
                match Keys::of(&split.test).0 {
                    Keys::From(bound) => bounds.push(bound),
                    Keys::Within(ranges) => bounds.extend(ranges.iter().flat_map(|it| [it.start, it.end])),
                }
            }
        }
        for bounds in all.values_mut() {
            bounds.sort_unstable();
            bounds.dedup();
        }
        Self(all.into_iter().collect())
    }

    pub fn rank(&self, split: &Split) -> RankedSplit {
        let place = self.0.partition_point(|(feature, _)| *feature < split.feature);
        let bounds = &self.0[place].1;
        let index = |bound: u64| bounds.partition_point(|&it| it < bound) as u32;
        let (keys, right_is_yes) = Keys::of(&split.test);
        let right_if = match keys {
            Keys::From(bound) => RightIf::Above(index(bound)),
            Keys::Within(ranges) => {
                let mut ranges: Vec<_> =
                    ranges.iter().map(|it| index(it.start) + 1..index(it.end) + 1).collect();
                ranges.sort_unstable_by_key(|range| range.start);
                ranges.dedup();
                RightIf::Within { ranges, highest: bounds.len() as u32 }
            }
        };
        RankedSplit {
            column: 2 * place as u32 + u32::from(split.missing_is_yes == right_is_yes),
            right_if,
            children: if right_is_yes { [split.no, split.yes] } else { [split.yes, split.no] },
        }
    }

    pub fn finish(self) -> Ranker {
        let size = |bounds: &[u64]| (bounds.len() + 1).next_power_of_two();
        let mut keys = Vec::with_capacity(self.0.iter().map(|(_, bounds)| size(bounds)).sum());
        let mut features = Vec::with_capacity(self.0.len());
        for (index, bounds) in &self.0 {
            let (start, size) = (keys.len(), size(bounds));
            keys.push(NEVER);
            keys.extend((1..size).map(|node| {
                let level = node.ilog2();
                let sorted = (2 * (node - (1 << level)) + 1) * (size >> (level + 1)) - 1;
                bounds.get(sorted).copied().unwrap_or(NEVER)
            }));
            features.push(Feature { index: *index as usize, keys: start..keys.len() });
        }
        Ranker { features, keys }
    }
}

#[derive(Debug)]
struct Feature {
    index: usize,
    keys: Range<usize>,
}

#[derive(Debug)]
pub struct Ranker {
    features: Vec<Feature>,
    /// For each feature a full search tree, level by level from index 1 (Eytzinger's layout).
    keys: Vec<u64>,
}

impl Ranker {
    /// At least one, since a walk reads column 0 at a leaf.
    pub fn columns(&self) -> usize {
        (2 * self.features.len()).max(1)
    }

    pub fn rank_row(&self, row: &[f64], columns: &mut [u32]) {
        for (feature, pair) in self.features.iter().zip(columns.as_chunks_mut().0) {
            let (value, tree) = (row[feature.index], &self.keys[feature.keys.clone()]);
            let node = (0..tree.len().trailing_zeros()).fold(1, |node, _| descend(tree, node, above(value)));
            let rank = node - tree.len() as u32;
            *pair = if value.is_nan() { [0, MISSING] } else { [rank; 2] };
        }
    }

    /// `rows` holds up to a block's rows of `width` values. Places past the last row get ranks that mean nothing.
    #[inline(always)]
    pub fn rank_block(&self, rows: &[f64], width: usize, columns: &mut [[u32; BLOCK]]) {
        let (count, mut values) = (rows.len() / width, [0.0; BLOCK]);
        for (feature, [low, high]) in self.features.iter().zip(columns.as_chunks_mut().0) {
            for (value, row) in values.iter_mut().zip(rows.chunks_exact(width)) {
                *value = row[feature.index];
            }
            let (keys, tree) = (values.map(above), &self.keys[feature.keys.clone()]);
            // Level by level, so that no search waits for its own last load.
            let mut levels = tree.len().trailing_zeros();
            if let Some([_, top @ ..]) = tree.first_chunk::<TOP>() {
                // The top levels need no search: vector instructions compare a key with all of them.
                let top = top.map(|bound| (bound ^ 1 << 63).cast_signed());
                for (node, key) in low.iter_mut().zip(&keys).take(count.next_multiple_of(8)) {
                    let key = (key ^ 1 << 63).cast_signed();
                    *node =
                        (TOP as u64 + top.iter().map(|&bound| u64::from(bound < key)).sum::<u64>()) as u32;
                }
                levels -= TOP.ilog2();
            } else {
                low.fill(1);
            }
            for _ in 0..levels {
                for (nodes, keys) in
                    low.as_chunks_mut::<8>().0.iter_mut().zip(keys.as_chunks::<8>().0).take(count.div_ceil(8))
                {
                    nodes.iter_mut().zip(keys).for_each(|(node, &key)| *node = descend(tree, *node, key));
                }
            }
            for ((low, high), value) in low.iter_mut().zip(high).zip(values) {
                let rank = low.wrapping_sub(tree.len() as u32);
                (*low, *high) = if value.is_nan() { (0, MISSING) } else { (rank, rank) };
            }
        }
    }
}

/// The key after the value's. A strict comparison with it takes one instruction less.
#[inline(always)]
fn above(value: f64) -> u64 {
    key(value).wrapping_add(1)
}

#[inline(always)]
fn descend(tree: &[u64], node: u32, above: u64) -> u32 {
    node + node + u32::from(tree[node as usize] < above)
}
