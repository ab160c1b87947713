//! Evaluates ensembles of decision trees, whichever library made them.
//!
//! Each value is first replaced by its rank among its feature's thresholds (`ranks`), which makes every
//! library's comparisons one comparison of integers. A few rows then descend many trees at once (`walk`).
//! A block of rows instead tests every split of a small tree, one byte to a row, which vector
//! instructions do with no branch and no gather (`scan`).
//!
//! Both ways reach the same leaves in the same order, so a row's sum is the same in any batch, to the bit.

mod forest;
mod ranks;
mod scan;
mod sum;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

pub use forest::Forest;
pub use sum::{Leaves, Sum};
pub use tree::{Error, Node, Split, Test};

/// How many rows are evaluated together. A caller that works in parts should make them multiples of it.
pub const BLOCK: usize = 128;
