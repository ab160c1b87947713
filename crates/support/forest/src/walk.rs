//! Follows branches from root to leaf, many paths level by level, so that none waits for its own loads.

use std::ops::Range;

use crate::ranks::{Bounds, MISSING, RightIf};
use crate::tree::{self, Error, MOST_SET_BYTES};

/// In a threshold, marks a leaf. The other bits are its number, and no rank is above the whole.
const LEAF: u32 = 1 << 31;
/// In a column, marks a split whose threshold is an index into the sets.
const SET: u32 = 1 << 31;
/// The most levels that all paths descend before those that have ended are set aside.
const MOST_LEVELS: usize = 6;

/// Leads to `next`, or if the rank is above the threshold to the node after that. A leaf leads to itself.
#[derive(Debug, Clone, Copy, Default)]
struct Node {
    column: u32,
    threshold: u32,
    next: u32,
}

/// A bit for each of `count` ranks from `first`.
#[derive(Debug)]
struct Set {
    first: u32,
    count: u32,
    start: u32,
}

/// One that has not reached its leaf.
#[derive(Debug, Clone, Copy, Default)]
pub struct Path {
    index: u32,
    place: u32,
}

#[derive(Debug, Default)]
pub struct Walk {
    nodes: Vec<Node>,
    sets: Vec<Set>,
    bits: Vec<u8>,
    /// Of the deepest tree.
    depth: usize,
}

impl Walk {
    /// Adds a checked tree and gives its root. Its leaves' labels join `labels`, from left to right.
    pub fn add(
        &mut self,
        tree: &[tree::Node],
        depth: usize,
        bounds: &Bounds,
        labels: &mut Vec<u32>,
    ) -> Result<u32, Error> {
        self.depth = self.depth.max(depth);
        let root = self.nodes.len() as u32;
        self.nodes.push(Node::default());
        let (mut places, mut pending) = (vec![None; tree.len()], vec![(0, root)]);
        while let Some((index, place)) = pending.pop() {
            self.nodes[place as usize] = match (places[index], &tree[index]) {
                // Where branches meet again, this node only passes a row on.
                (Some(next), _) => Node { column: 0, threshold: MISSING, next },
                (None, tree::Node::Leaf(label)) => {
                    labels.push(*label);
                    Node { column: 0, threshold: LEAF | (labels.len() - 1) as u32, next: place }
                }
                (None, tree::Node::Split(split)) => {
                    let (split, next) = (bounds.rank(split), self.nodes.len() as u32);
                    self.nodes.extend([Node::default(); 2]);
                    pending.extend([1, 0].map(|side| (split.children[side] as usize, next + side as u32)));
                    match split.right_if {
                        RightIf::Above(threshold) => Node { column: split.column, threshold, next },
                        RightIf::Within { ranges, .. } => {
                            Node { column: SET | split.column, threshold: self.add_set(&ranges)?, next }
                        }
                    }
                }
            };
            places[index].get_or_insert(place);
        }
        Ok(root)
    }

    fn add_set(&mut self, ranges: &[Range<u32>]) -> Result<u32, Error> {
        let first = ranges.first().map_or(0, |range| range.start);
        let count = ranges.last().map_or(0, |range| range.end - first);
        let start = self.bits.len();
        let end = start + count.div_ceil(8) as usize;
        if end > MOST_SET_BYTES {
            return Err(Error::SetsTooLarge);
        }
        self.bits.resize(end, 0);
        for bit in ranges.iter().cloned().flatten().map(|rank| (rank - first) as usize) {
            self.bits[start + bit / 8] |= 1 << (bit % 8);
        }
        self.sets.push(Set { first, count, start: start as u32 });
        Ok(self.sets.len() as u32 - 1)
    }

    pub fn shrink(&mut self) {
        self.nodes.shrink_to_fit();
        self.sets.shrink_to_fit();
        self.bits.shrink_to_fit();
    }

    /// Replaces each root in `places` by the leaf below it. `rank` is given a path's index and a column.
    #[inline(always)]
    pub fn descend(&self, places: &mut [u32], paths: &mut [Path], rank: impl Fn(usize, usize) -> u32) {
        if self.sets.is_empty() {
            self.descend_by_levels::<false>(places, paths, rank);
        } else {
            self.descend_by_levels::<true>(places, paths, rank);
        }
    }

    #[inline(always)]
    fn descend_by_levels<const HAS_SETS: bool>(
        &self,
        places: &mut [u32],
        paths: &mut [Path],
        rank: impl Fn(usize, usize) -> u32,
    ) {
        let nodes = self.nodes.as_slice();
        let step = |index: u32, node: &Node| {
            let goes_right = if HAS_SETS && node.column & SET != 0 {
                self.contains(node.threshold, rank(index as usize, (node.column ^ SET) as usize))
            } else {
                rank(index as usize, node.column as usize) > node.threshold
            };
            node.next + u32::from(goes_right)
        };
        let mut paths = &mut paths[..places.len()];
        for ((path, place), index) in paths.iter_mut().zip(places.iter_mut()).zip(0..) {
            *path = Path { index, place: *place };
        }
        while !paths.is_empty() {
            for _ in 0..self.depth.min(MOST_LEVELS) {
                paths.iter_mut().for_each(|path| path.place = step(path.index, &nodes[path.place as usize]));
            }
            let mut kept = 0;
            for next in 0..paths.len() {
                let path = paths[next];
                let threshold = nodes[path.place as usize].threshold;
                places[path.index as usize] = threshold ^ LEAF;
                paths[kept] = path;
                kept += usize::from(threshold & LEAF == 0);
            }
            paths = &mut paths[..kept];
        }
    }

    #[inline(always)]
    fn contains(&self, set: u32, rank: u32) -> bool {
        let set = &self.sets[set as usize];
        let bit = rank.wrapping_sub(set.first);
        if bit < set.count {
            self.bits[(set.start + bit / 8) as usize] >> (bit % 8) & 1 != 0
        } else {
            rank == MISSING
        }
    }
}
