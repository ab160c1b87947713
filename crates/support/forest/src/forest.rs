//! Builds a forest, and chooses for each block of rows how to find its leaves.

use std::ops::Range;

use crate::BLOCK;
use crate::ranks::{Bounds, Ranker};
use crate::scan::{self, Bytes, Program, Scan, Set, Step};
use crate::tree::{Error, MOST_NODES, Node, checked_depth};
use crate::walk::{Path, Walk};

/// How many trees are scanned before their leaves are handed on.
const GROUP: usize = 32;
/// With more, a block's ranks would take over 8 MiB, and rows go one by one.
const MOST_BLOCK_COLUMNS: usize = 16_384;

/// Is told each row's leaves, in the order of the trees. Leaves are numbered through the whole forest.
pub(crate) trait Visitor: Sized {
    fn leaf(&mut self, row: usize, tree: usize, leaf: usize);

    /// One row's leaves in all the trees.
    #[inline(always)]
    fn row(&mut self, row: usize, leaves: &[u32]) {
        leaves.iter().enumerate().for_each(|(tree, &leaf)| self.leaf(row, tree, leaf as usize));
    }

    /// A block's leaves in the trees from `first_tree` on, each counted from its tree's `first_leaves`.
    #[inline(always)]
    fn block(&mut self, rows: Range<usize>, first_tree: usize, first_leaves: &[u32], leaves: &[Bytes]) {
        each_leaf(self, rows, first_tree, first_leaves, leaves);
    }
}

/// [`Visitor::block`], one leaf at a time.
#[inline(always)]
pub(crate) fn each_leaf(
    visitor: &mut impl Visitor,
    rows: Range<usize>,
    first_tree: usize,
    first_leaves: &[u32],
    leaves: &[Bytes],
) {
    for ((tree, &first), leaves) in (first_tree..).zip(first_leaves).zip(leaves) {
        for (row, &leaf) in rows.clone().zip(&leaves.0) {
            visitor.leaf(row, tree, first as usize + usize::from(leaf));
        }
    }
}

/// Trees that find each row's leaves. What a leaf means is up to the caller; [`crate::Sum`] adds numbers.
#[derive(Debug)]
pub struct Forest {
    features: usize,
    ranker: Ranker,
    walk: Walk,
    scan: Scan,
    roots: Vec<u32>,
    first_leaves: Vec<u32>,
    /// `None` for a tree that is always walked.
    programs: Vec<Option<Program>>,
    /// The caller's number for each leaf.
    pub(crate) labels: Vec<u32>,
    /// Fewer rows than this are faster one by one.
    pub(crate) least_block: usize,
    /// Tests turn it off.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub(crate) may_use_avx2: bool,
}

impl Forest {
    /// A row will have at least `features` values.
    pub fn new(trees: &[Vec<Node>], features: usize) -> Result<Self, Error> {
        if trees.iter().map(Vec::len).sum::<usize>() > MOST_NODES {
            return Err(Error::TooManyNodes);
        }
        let bounds = Bounds::of(trees, features);
        let (mut walk, mut scan) = (Walk::default(), scan::Builder::default());
        let (mut roots, mut first_leaves, mut programs, mut labels) = (vec![], vec![], vec![], vec![]);
        let mut levels = 0;
        for (index, tree) in trees.iter().enumerate() {
            let depth = checked_depth(index, tree, features)?;
            levels += 1 + depth.min(8);
            first_leaves.push(labels.len() as u32);
            roots.push(walk.add(tree, depth, &bounds, &mut labels)?);
            programs.push(scan.add(tree, &bounds));
        }
        walk.shrink();
        let (ranker, scan) = (bounds.finish(), scan.finish());
        // In units of what one level of a walk costs, as measured.
        let steps: usize = programs.iter().flatten().map(Program::steps).sum();
        let block_cost = steps + 32 * (ranker.columns() + scan.pages());
        let least_block = match ranker.columns() {
            ..=MOST_BLOCK_COLUMNS => (block_cost / levels.max(1)).max(8),
            _ => usize::MAX,
        };
        let may_use_avx2 = true;
        Ok(Self {
            features,
            ranker,
            walk,
            scan,
            roots,
            first_leaves,
            programs,
            labels,
            least_block,
            may_use_avx2,
        })
    }

    pub fn trees(&self) -> usize {
        self.roots.len()
    }

    /// Calls `each` with a row's index and a leaf's own number, for each row in the order of the trees.
    /// `rows` holds `width` values for each row.
    ///
    /// # Panics
    /// If `width` is 0, or less than the number of features.
    pub fn for_each_leaf(&self, rows: &[f64], width: usize, each: impl FnMut(usize, usize)) {
        struct Labelled<'a, F>(&'a [u32], F);
        impl<F: FnMut(usize, usize)> Visitor for Labelled<'_, F> {
            #[inline(always)]
            fn leaf(&mut self, row: usize, _: usize, leaf: usize) {
                self.1(row, self.0[leaf] as usize);
            }
        }
        self.visit(rows, width, &mut Labelled(&self.labels, each));
    }

    pub(crate) fn visit(&self, rows: &[f64], width: usize, visitor: &mut impl Visitor) {
        assert!(width >= self.features.max(1), "rows of {width} values, for {} features", self.features);
        let count = rows.len() / width;
        let in_blocks = match count % BLOCK {
            _ if self.least_block > BLOCK => 0,
            rest if rest < self.least_block => count - rest,
            _ => count,
        };
        let (blocks, rest) = rows[..count * width].split_at(in_blocks * width);
        if !blocks.is_empty() {
            self.dispatch_blocks(blocks, width, visitor);
        }
        if !rest.is_empty() {
            self.visit_rows(rest, width, in_blocks, visitor);
        }
    }

    fn visit_rows(&self, rows: &[f64], width: usize, first_row: usize, visitor: &mut impl Visitor) {
        let mut scratch = vec![0; self.ranker.columns() + self.trees()];
        let (ranks, places) = scratch.split_at_mut(self.ranker.columns());
        let mut paths = vec![Path::default(); self.trees()];
        for (row, values) in (first_row..).zip(rows.chunks_exact(width)) {
            self.ranker.rank_row(values, ranks);
            places.copy_from_slice(&self.roots);
            self.walk.descend(places, &mut paths, |_, column| ranks[column]);
            visitor.row(row, places);
        }
    }

    fn dispatch_blocks(&self, rows: &[f64], width: usize, visitor: &mut impl Visitor) {
        #[cfg(target_arch = "x86_64")]
        if self.may_use_avx2 && is_x86_feature_detected!("avx2") {
            #[allow(unsafe_code)]
            // SAFETY: the processor has AVX2.
            return unsafe { self.visit_blocks_with_avx2(rows, width, visitor) };
        }
        self.visit_blocks(rows, width, visitor, scan::portable);
    }

    /// Whatever is inlined here may use AVX2 too.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn visit_blocks_with_avx2(&self, rows: &[f64], width: usize, visitor: &mut impl Visitor) {
        self.visit_blocks(rows, width, visitor, |steps, sets, pages, leaves| {
            scan::avx2::scan(steps, sets, pages, leaves);
        });
    }

    #[inline(always)]
    fn visit_blocks(
        &self,
        rows: &[f64],
        width: usize,
        visitor: &mut impl Visitor,
        scan: impl Fn(&[Step], &[Set], &[Bytes], &mut Bytes),
    ) {
        let mut ranks = vec![[0; BLOCK]; self.ranker.columns()];
        let mut pages = vec![Bytes([0; BLOCK]); self.scan.pages()];
        let mut leaves = [Bytes([0; BLOCK]); GROUP];
        for (first_row, values) in (0..).step_by(BLOCK).zip(rows.chunks(BLOCK * width)) {
            let rows = first_row..first_row + values.len() / width;
            self.ranker.rank_block(values, width, &mut ranks);
            self.scan.fill(&ranks, &mut pages);
            let mut tree = 0;
            while tree < self.trees() {
                let mut scanned = 0;
                for (program, leaves) in
                    self.programs[tree..].iter().map_while(Option::as_ref).zip(&mut leaves)
                {
                    let (steps, sets) = self.scan.parts(program);
                    scan(steps, sets, &pages, leaves);
                    scanned += 1;
                }
                if scanned == 0 {
                    self.walk_block(tree, rows.clone(), &ranks, visitor);
                } else {
                    visitor.block(
                        rows.clone(),
                        tree,
                        &self.first_leaves[tree..][..scanned],
                        &leaves[..scanned],
                    );
                }
                tree += scanned.max(1);
            }
        }
    }

    fn walk_block(
        &self,
        tree: usize,
        rows: Range<usize>,
        ranks: &[[u32; BLOCK]],
        visitor: &mut impl Visitor,
    ) {
        let (mut places, mut paths) = ([self.roots[tree]; BLOCK], [Path::default(); BLOCK]);
        self.walk.descend(&mut places[..rows.len()], &mut paths, |row, column| ranks[column][row % BLOCK]);
        rows.zip(places).for_each(|(row, leaf)| visitor.leaf(row, tree, leaf as usize));
    }
}
