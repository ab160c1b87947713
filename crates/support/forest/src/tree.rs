//! Trees as a reader describes them, and the checks that make them safe to evaluate.

use std::fmt;

/// Nodes and thresholds are counted in 31 bits.
pub(crate) const MOST_NODES: usize = 1 << 28;
pub(crate) const MOST_SET_BYTES: usize = 256 << 20;

/// A tree is a list of these, with its root first. Branches may meet again, and nodes may be unused.
#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    /// Holds the caller's own number for the leaf.
    Leaf(u32),
    Split(Split),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Split {
    pub feature: u32,
    pub test: Test,
    /// Where a value goes if the test holds, as an index into the tree's nodes.
    pub yes: u32,
    pub no: u32,
    /// Whether NaN goes to `yes`.
    pub missing_is_yes: bool,
}

/// A comparison with a threshold of NaN never holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Test {
    Below(f64),
    AtMost(f64),
    Equal(f64),
    AtLeast(f64),
    Above(f64),
    /// The value, rounded down, is one of these categories.
    OneOf(Box<[u32]>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    Empty { tree: usize },
    NoSuchNode { tree: usize, node: u32 },
    NoSuchFeature { tree: usize, feature: u32, features: usize },
    NoSuchLeaf { leaf: u32 },
    NoSuchOutput { tree: usize, outputs: usize },
    Cycle { tree: usize },
    TooManyNodes,
    SetsTooLarge,
}

impl Error {
    /// Names the tree by the place that it had before the trees were sorted.
    pub(crate) fn renumbered(mut self, places: &[usize]) -> Self {
        if let Self::Empty { tree }
        | Self::NoSuchNode { tree, .. }
        | Self::NoSuchFeature { tree, .. }
        | Self::Cycle { tree } = &mut self
        {
            *tree = places[*tree];
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty { tree } => write!(f, "tree {tree} has no nodes"),
            Self::NoSuchNode { tree, node } => write!(f, "tree {tree} has no node {node}"),
            Self::NoSuchFeature { tree, feature, features } => {
                write!(f, "tree {tree} splits on feature {feature}, and the model has {features} features")
            }
            Self::NoSuchLeaf { leaf } => write!(f, "leaf {leaf} has no value"),
            Self::NoSuchOutput { tree, outputs } => {
                write!(f, "tree {tree} adds to an output beyond the model's {outputs}")
            }
            Self::Cycle { tree } => write!(f, "the branches of tree {tree} lead in a circle"),
            Self::TooManyNodes => write!(f, "its trees have more than {MOST_NODES} nodes"),
            Self::SetsTooLarge => {
                write!(f, "its sets of categories take more than {} MiB", MOST_SET_BYTES >> 20)
            }
        }
    }
}

impl std::error::Error for Error {}

/// Checks what the root leads to, and gives the number of splits on the longest path.
pub(crate) fn checked_depth(tree: usize, nodes: &[Node], features: usize) -> Result<usize, Error> {
    #[derive(Clone, Copy)]
    enum Mark {
        New,
        OnPath,
        Depth(usize),
    }
    if nodes.is_empty() {
        return Err(Error::Empty { tree });
    }
    let (mut marks, mut path, mut depth) = (vec![Mark::New; nodes.len()], vec![0], 0);
    'path: while let Some(&index) = path.last() {
        marks[index] = Mark::OnPath;
        depth = 0;
        if let Node::Split(split) = &nodes[index] {
            if split.feature as usize >= features {
                return Err(Error::NoSuchFeature { tree, feature: split.feature, features });
            }
            for node in [split.yes, split.no] {
                match marks.get(node as usize).ok_or(Error::NoSuchNode { tree, node })? {
                    Mark::OnPath => return Err(Error::Cycle { tree }),
                    Mark::Depth(below) => depth = depth.max(below + 1),
                    Mark::New => {
                        path.push(node as usize);
                        continue 'path;
                    }
                }
            }
        }
        marks[index] = Mark::Depth(depth);
        path.pop();
    }
    Ok(depth)
}
