//! A forest whose leaves hold numbers, which are added up for each output.

use std::ops::{AddAssign, Range};

use crate::BLOCK;
use crate::forest::{Forest, Visitor, each_leaf};
use crate::scan::Bytes;
use crate::tree::{Error, Node};

/// How many rows' totals stay in registers.
const LANES: usize = 16;
/// What a byte can index.
const WINDOW: usize = 256;

/// What the leaves of a [`Sum`] hold.
#[derive(Debug, Clone)]
pub struct Leaves<T> {
    /// `width` for each leaf, by the leaves' own numbers.
    pub values: Vec<T>,
    pub width: usize,
    /// For each tree, the first of the `width` outputs that it adds to.
    pub outputs: Vec<u32>,
    /// What each output starts from.
    pub base: Vec<T>,
}

/// Adds in the precision of `T` and in the order of the trees, as the libraries do, to round as they do.
#[derive(Debug)]
pub struct Sum<T> {
    pub(crate) forest: Forest,
    /// Its values are in the forest's order, and followed by a window of padding.
    leaves: Leaves<T>,
}

impl<T: Copy + Default + AddAssign> Sum<T> {
    pub fn new(trees: Vec<Vec<Node>>, features: usize, mut leaves: Leaves<T>) -> Result<Self, Error> {
        let (width, outputs) = (leaves.width, leaves.base.len());
        let fits = |tree| {
            leaves
                .outputs
                .get(tree)
                .is_some_and(|&first: &u32| width.saturating_add(first as usize) <= outputs)
        };
        if let Some(tree) = (0..trees.len()).find(|&tree| width == 0 || !fits(tree)) {
            return Err(Error::NoSuchOutput { tree, outputs });
        }
        // Each output's trees are put together, so that its totals can stay in registers.
        let mut sorted: Vec<_> = trees.into_iter().zip(leaves.outputs).zip(0..).collect();
        sorted.sort_by_key(|((_, output), _)| *output);
        let (places, trees): (Vec<usize>, Vec<_>);
        ((trees, leaves.outputs), places) = sorted.into_iter().unzip();
        let mut forest = Forest::new(&trees, features).map_err(|error| error.renumbered(&places))?;

        let labels = std::mem::take(&mut forest.labels);
        let of = |leaf: u32| leaves.values.get(leaf as usize * width..(leaf as usize + 1) * width);
        if let Some(&leaf) = labels.iter().find(|&&leaf| of(leaf).is_none()) {
            return Err(Error::NoSuchLeaf { leaf });
        }
        let mut values = Vec::with_capacity(labels.len() * width + WINDOW);
        values.extend(labels.into_iter().filter_map(of).flatten());
        values.extend([T::default(); WINDOW]);
        Ok(Self { forest, leaves: Leaves { values, ..leaves } })
    }

    pub fn trees(&self) -> usize {
        self.forest.trees()
    }

    pub fn outputs(&self) -> usize {
        self.leaves.base.len()
    }

    /// Each row's totals, one for each output. `rows` and `width` are as in [`Forest::for_each_leaf`].
    pub fn totals(&self, rows: &[f64], width: usize) -> Vec<T> {
        let mut totals = self.leaves.base.repeat(rows.len() / width);
        self.forest.visit(rows, width, &mut Adder { leaves: &self.leaves, totals: &mut totals });
        totals
    }
}

struct Adder<'a, T> {
    leaves: &'a Leaves<T>,
    totals: &'a mut [T],
}

impl<T: Copy + Default + AddAssign> Visitor for Adder<'_, T> {
    #[inline(always)]
    fn leaf(&mut self, row: usize, tree: usize, leaf: usize) {
        let Leaves { values, width, outputs, base } = self.leaves;
        let totals = &mut self.totals[row * base.len() + outputs[tree] as usize..];
        if *width == 1 {
            totals[0] += values[leaf];
        } else {
            totals
                .iter_mut()
                .zip(&values[leaf * width..][..*width])
                .for_each(|(total, &value)| *total += value);
        }
    }

    #[inline(always)]
    fn row(&mut self, row: usize, leaves: &[u32]) {
        if let Leaves { values, width: 1, base, .. } = self.leaves
            && base.len() == 1
        {
            let mut total = self.totals[row];
            leaves.iter().for_each(|&leaf| total += values[leaf as usize]);
            self.totals[row] = total;
        } else {
            leaves.iter().enumerate().for_each(|(tree, &leaf)| self.leaf(row, tree, leaf as usize));
        }
    }

    #[inline(always)]
    fn block(&mut self, rows: Range<usize>, first_tree: usize, first_leaves: &[u32], leaves: &[Bytes]) {
        let Leaves { values, width, outputs, base } = self.leaves;
        if *width > 1 {
            return each_leaf(self, rows, first_tree, first_leaves, leaves);
        }
        let mut start = 0;
        for alike in outputs[first_tree..][..leaves.len()].chunk_by(|a, b| a == b) {
            let mut totals = [T::default(); BLOCK];
            let places = rows.clone().map(|row| row * base.len() + alike[0] as usize);
            totals.iter_mut().zip(places.clone()).for_each(|(total, place)| *total = self.totals[place]);
            let trees = start..start + alike.len();
            add_leaves(values, &first_leaves[trees.clone()], &leaves[trees], &mut totals, rows.len());
            totals.iter().zip(places).for_each(|(&total, place)| self.totals[place] = total);
            start += alike.len();
        }
    }
}

#[inline(always)]
fn add_leaves<T: Copy + AddAssign>(
    values: &[T],
    first_leaves: &[u32],
    leaves: &[Bytes],
    totals: &mut [T; BLOCK],
    rows: usize,
) {
    for (group, totals) in totals.as_chunks_mut::<LANES>().0.iter_mut().enumerate().take(rows.div_ceil(LANES))
    {
        let mut sums = *totals;
        for (&first, leaves) in first_leaves.iter().zip(leaves) {
            let window = &values[first as usize..][..WINDOW];
            for (sum, &leaf) in sums.iter_mut().zip(&leaves.0[group * LANES..][..LANES]) {
                *sum += window[usize::from(leaf)];
            }
        }
        *totals = sums;
    }
}
