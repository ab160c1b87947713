//! Finds a small tree's leaves for a block of rows by testing every split, with one byte for each row.
//!
//! Leaves are numbered from the left, and a row's byte is the leftmost leaf that it can still reach.
//! Parents come before their children and left before right, so the rows at a split are those whose byte
//! is that split's leftmost leaf. Those that go right get the leftmost leaf of its right branch.
//!
//! A rank may not fit in a byte, so a column of ranks is cut into pages, and a step reads one page.

#[cfg(target_arch = "x86_64")]
pub mod avx2;

use std::collections::HashMap;
use std::ops::Range;

use crate::BLOCK;
use crate::ranks::{Bounds, RightIf};
use crate::tree::Node;

const MOST_LEAVES: usize = 256;
/// With more, a walk is faster. A set takes a step for each page that it has members in.
const MOST_STEPS: usize = 512;
/// Keeps a block's pages within the processor's cache.
const MOST_PAGES: usize = 4096;
const THRESHOLDS_IN_PAGE: u32 = 255;
const MEMBERS_IN_PAGE: u32 = 128;

/// A byte for each row of a block.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
pub struct Bytes(pub [u8; BLOCK]);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Page {
    column: u32,
    first_rank: u32,
    is_for_sets: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Step {
    page: u16,
    /// Signed, as the page's bytes are, since AVX2 compares no others.
    threshold: i8,
    /// If so, the step uses the tree's next set, and no threshold.
    has_set: bool,
    from: u8,
    to: u8,
}

/// Member `m` is bit `m / 16` of byte `m % 16`, which suits a byte shuffle.
pub type Set = [u8; 16];

/// One tree's part of a [`Scan`].
#[derive(Debug, Clone)]
pub struct Program {
    steps: Range<u32>,
    first_set: u32,
}

impl Program {
    pub fn steps(&self) -> usize {
        self.steps.len()
    }
}

#[derive(Debug, Default)]
pub struct Scan {
    pages: Vec<Page>,
    steps: Vec<Step>,
    sets: Vec<Set>,
}

#[derive(Default)]
pub struct Builder {
    scan: Scan,
    places: HashMap<Page, u16>,
}

impl Builder {
    /// Adds a checked tree, unless it is too large or its branches meet again.
    pub fn add(&mut self, tree: &[Node], bounds: &Bounds) -> Option<Program> {
        let mut draft =
            Draft { tree, bounds, is_seen: vec![false; tree.len()], leaves: 0, tests: Vec::new() };
        draft.visit(0, 0)?;
        if self.scan.pages.len() + draft.tests.len() > MOST_PAGES {
            return None;
        }
        let Self { scan, places } = self;
        let (start, first_set) = (scan.steps.len() as u32, scan.sets.len() as u32);
        for (page, set, step) in draft.tests {
            let page = *places.entry(page).or_insert_with(|| {
                scan.pages.push(page);
                (scan.pages.len() - 1) as u16
            });
            scan.steps.push(Step { page, ..step });
            scan.sets.extend(step.has_set.then_some(set));
        }
        Some(Program { steps: start..scan.steps.len() as u32, first_set })
    }

    pub fn finish(mut self) -> Scan {
        self.scan.steps.shrink_to_fit();
        self.scan.sets.shrink_to_fit();
        self.scan
    }
}

/// A tree's steps, before it is known to fit.
struct Draft<'a> {
    tree: &'a [Node],
    bounds: &'a Bounds,
    is_seen: Vec<bool>,
    leaves: usize,
    tests: Vec<(Page, Set, Step)>,
}

impl Draft<'_> {
    fn visit(&mut self, index: usize, depth: usize) -> Option<()> {
        if std::mem::replace(&mut self.is_seen[index], true) || depth >= MOST_LEAVES {
            return None;
        }
        let Node::Split(split) = &self.tree[index] else {
            self.leaves += 1;
            return Some(());
        };
        let (split, start) = (self.bounds.rank(split), self.tests.len());
        match split.right_if {
            RightIf::Above(threshold) => self.add_threshold(split.column, threshold),
            RightIf::Within { ranges, highest } => {
                self.add_set(split.column & !1, ranges.into_iter().flatten());
                if split.column & 1 == 1 {
                    self.add_threshold(split.column, highest);
                }
            }
        }
        let end = Some(self.tests.len()).filter(|&end| end <= MOST_STEPS)?;
        self.visit(split.children[0] as usize, depth + 1)?;
        let to = u8::try_from(self.leaves).ok()?;
        self.tests[start..end].iter_mut().for_each(|(_, _, step)| step.to = to);
        self.visit(split.children[1] as usize, depth + 1)
    }

    fn add_threshold(&mut self, column: u32, threshold: u32) {
        let within = threshold % THRESHOLDS_IN_PAGE;
        self.add(Page { column, first_rank: threshold - within, is_for_sets: false }, signed(within));
    }

    /// `ranks` ascend.
    fn add_set(&mut self, column: u32, ranks: impl Iterator<Item = u32>) {
        let mut last = None;
        for rank in ranks {
            let member = rank % MEMBERS_IN_PAGE;
            let page = Page { column, first_rank: rank - member, is_for_sets: true };
            if last.replace(page) != Some(page) {
                self.add(page, 0);
            }
            if let Some((_, set, _)) = self.tests.last_mut() {
                set[member as usize % 16] |= 1 << (member / 16);
            }
        }
    }

    fn add(&mut self, page: Page, threshold: i8) {
        let step = Step { page: 0, threshold, has_set: page.is_for_sets, from: self.leaves as u8, to: 0 };
        self.tests.push((page, Set::default(), step));
    }
}

/// Keeps the order of 0 to 255.
#[inline(always)]
fn signed(rank: u32) -> i8 {
    (rank as u8 ^ 0x80).cast_signed()
}

impl Scan {
    pub fn pages(&self) -> usize {
        self.pages.len()
    }

    #[inline(always)]
    pub fn fill(&self, columns: &[[u32; BLOCK]], pages: &mut [Bytes]) {
        for (page, bytes) in self.pages.iter().zip(pages) {
            let pairs = bytes.0.iter_mut().zip(&columns[page.column as usize]);
            if page.is_for_sets {
                pairs.for_each(|(byte, rank)| {
                    *byte = rank.wrapping_sub(page.first_rank).min(MEMBERS_IN_PAGE) as u8
                });
            } else {
                let within = |rank: u32| rank.saturating_sub(page.first_rank).min(THRESHOLDS_IN_PAGE);
                pairs.for_each(|(byte, &rank)| *byte = signed(within(rank)).cast_unsigned());
            }
        }
    }

    /// The tree's steps, and the sets from its first one on.
    #[inline(always)]
    pub fn parts(&self, program: &Program) -> (&[Step], &[Set]) {
        let steps = program.steps.start as usize..program.steps.end as usize;
        (&self.steps[steps], &self.sets[program.first_set as usize..])
    }
}

/// For any processor. The compiler vectorises the comparison with a threshold.
pub fn portable(steps: &[Step], sets: &[Set], pages: &[Bytes], leaves: &mut Bytes) {
    let (mut sets, mut reached) = (sets.iter(), [0; BLOCK]);
    for step in steps {
        let rows = reached.iter_mut().zip(&pages[usize::from(step.page)].0);
        let advance = |leaf: &mut u8, goes_right: bool| {
            *leaf = if (*leaf == step.from) & goes_right { step.to } else { *leaf };
        };
        if step.has_set
            && let Some(set) = sets.next()
        {
            rows.for_each(|(leaf, &it)| {
                advance(leaf, u32::from(set[usize::from(it % 16)]) >> (it / 16) & 1 != 0)
            });
        } else {
            rows.for_each(|(leaf, it)| advance(leaf, it.cast_signed() > step.threshold));
        }
    }
    leaves.0 = reached;
}
