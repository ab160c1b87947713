//! Every way to evaluate a random forest must agree with following its nodes one by one.

use fastrand::Rng;

use super::*;

const FEATURES: usize = 4;
const SPECIAL: [f64; 8] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 5e-324, -5e-324, f64::MAX];

/// From so few numbers that values often equal thresholds, and so many that a column has several pages.
fn number(random: &mut Rng) -> f64 {
    match random.u8(..10) {
        0 => SPECIAL[random.usize(..SPECIAL.len())],
        1..5 => f64::from(random.i32(-4..12)) / 2.0,
        _ => f64::from(random.i32(-50..1200)) / 4.0,
    }
}

fn test(random: &mut Rng, has_sets: bool) -> Test {
    let kinds = [Test::Below, Test::AtMost, Test::AtLeast, Test::Above, Test::Equal];
    match random.usize(..if has_sets { 6 } else { 4 }) {
        5 => Test::OneOf((0..random.usize(..40)).map(|_| number(random) as u32).collect()),
        kind => kinds[kind](number(random)),
    }
}

/// Splits a leaf at a time. Always splitting the last makes a chain.
fn tree(random: &mut Rng, has_sets: bool, next_leaf: &mut u32) -> Vec<Node> {
    let splits = [0, 1, 7, 62, 255, 256, 400][random.usize(..7)];
    let (is_chain, meets) = (random.u8(..5) == 0, random.u8(..8) == 0);
    let (mut nodes, mut leaves) = (vec![Node::Leaf(0)], vec![0]);
    for _ in 0..splits {
        let place =
            leaves.swap_remove(if is_chain { leaves.len() - 1 } else { random.usize(..leaves.len()) });
        let (next, feature) = (nodes.len() as u32, random.u32(..FEATURES as u32));
        let (test, missing_is_yes) = (test(random, has_sets), random.bool());
        let (yes, no) = if random.bool() { (next, next + 1) } else { (next + 1, next) };
        nodes[place] = Node::Split(Split { feature, test, yes, no, missing_is_yes });
        leaves.extend([nodes.len(), nodes.len() + 1]);
        nodes.extend([Node::Leaf(0), Node::Leaf(0)]);
    }
    let count = nodes.len() as u32;
    for (place, node) in (0..).zip(&mut nodes) {
        match node {
            Node::Leaf(leaf) => (*leaf, *next_leaf) = (*next_leaf, *next_leaf + 1),
            Node::Split(split) if meets && random.u8(..4) == 0 => split.no = random.u32(place + 1..count),
            Node::Split(_) => {}
        }
    }
    nodes
}

fn leaf_of(tree: &[Node], row: &[f64]) -> usize {
    let mut place = 0;
    loop {
        let split = match &tree[place as usize] {
            Node::Leaf(leaf) => return *leaf as usize,
            Node::Split(split) => split,
        };
        let value = row[split.feature as usize];
        let holds = match &split.test {
            _ if value.is_nan() => split.missing_is_yes,
            Test::Below(it) => value < *it,
            Test::AtMost(it) => value <= *it,
            Test::Equal(it) => value == *it,
            Test::AtLeast(it) => value >= *it,
            Test::Above(it) => value > *it,
            Test::OneOf(categories) => categories.iter().any(|&it| f64::from(it) == value.floor()),
        };
        place = if holds { split.yes } else { split.no };
    }
}

/// Row by row, in portable blocks, in the fastest blocks, and as the forest would choose.
fn each_way(forest: &Forest) -> [(usize, bool); 4] {
    [(usize::MAX, true), (1, false), (1, true), (forest.least_block, true)]
}

/// The trees, how many leaves they have, and rows with one value more than the trees read.
fn case(seed: u64) -> (Vec<Vec<Node>>, usize, Vec<f64>) {
    let (mut random, mut leaves) = (Rng::with_seed(seed), 0);
    let trees = (0..random.usize(..40)).map(|_| tree(&mut random, seed % 2 == 1, &mut leaves)).collect();
    let count = [0, 1, 9, BLOCK, BLOCK + 3, 2 * BLOCK + 60][random.usize(..6)];
    (trees, leaves as usize, (0..count * (FEATURES + 1)).map(|_| number(&mut random)).collect())
}

#[test]
fn every_way_finds_the_same_leaves_in_order() {
    for seed in 0..60 {
        let (trees, _, rows) = case(seed);
        let leaves_of = |row| trees.iter().map(|tree| leaf_of(tree, row)).collect();
        let expected: Vec<Vec<_>> = rows.chunks(FEATURES + 1).map(leaves_of).collect();
        let mut forest = Forest::new(&trees, FEATURES).unwrap();
        for way in each_way(&forest) {
            (forest.least_block, forest.may_use_avx2) = way;
            let mut found = vec![Vec::new(); expected.len()];
            forest.for_each_leaf(&rows, FEATURES + 1, |row, leaf| found[row].push(leaf));
            assert!(found == expected, "seed {seed}, {way:?}");
        }
    }
}

#[test]
fn every_way_rounds_a_sum_alike() {
    for seed in 0..60 {
        let (trees, count, rows) = case(seed);
        let mut random = Rng::with_seed(seed);
        let (width, outputs) = [(1, 1), (1, 3), (3, 3)][random.usize(..3)];
        let leaves = Leaves {
            values: (0..count * width).map(|_| random.f32() - 0.5).collect(),
            outputs: trees.iter().map(|_| random.u32(..=(outputs - width) as u32)).collect(),
            base: (0..outputs).map(|_| random.f32()).collect(),
            width,
        };
        let mut expected = Vec::new();
        for row in rows.chunks(FEATURES + 1) {
            let mut totals = leaves.base.clone();
            for (tree, &first) in trees.iter().zip(&leaves.outputs) {
                let values = &leaves.values[leaf_of(tree, row) * width..][..width];
                totals[first as usize..].iter_mut().zip(values).for_each(|(total, value)| *total += value);
            }
            expected.extend(totals);
        }
        let mut sum = Sum::new(trees, FEATURES, leaves).unwrap();
        for way in each_way(&sum.forest) {
            (sum.forest.least_block, sum.forest.may_use_avx2) = way;
            assert!(sum.totals(&rows, FEATURES + 1) == expected, "seed {seed}, {way:?}");
        }
    }
}

fn stump(feature: u32, yes: u32) -> Vec<Node> {
    let split = Split { feature, test: Test::Below(0.0), yes, no: 2, missing_is_yes: false };
    vec![Node::Split(split), Node::Leaf(0), Node::Leaf(1)]
}

#[test]
fn a_malformed_tree_is_refused_by_its_place() {
    let error = |second: Vec<Node>, output, values| {
        let leaves =
            Leaves { values: vec![0.0; values], width: 1, outputs: vec![1, output], base: vec![0.0; 2] };
        Sum::new(vec![stump(0, 1), second], 1, leaves).unwrap_err()
    };
    assert_eq!(error(stump(0, 0), 0, 2), Error::Cycle { tree: 1 });
    assert_eq!(error(stump(0, 3), 0, 2), Error::NoSuchNode { tree: 1, node: 3 });
    assert_eq!(error(stump(1, 1), 0, 2), Error::NoSuchFeature { tree: 1, feature: 1, features: 1 });
    assert_eq!(error(Vec::new(), 0, 2), Error::Empty { tree: 1 });
    assert_eq!(error(stump(0, 1), 2, 2), Error::NoSuchOutput { tree: 1, outputs: 2 });
    assert_eq!(error(stump(0, 1), 0, 1), Error::NoSuchLeaf { leaf: 1 });
}

#[test]
fn a_very_deep_tree_needs_no_deep_stack() {
    const DEPTH: u32 = 100_000;
    let split = |level: u32| {
        let test = Test::Above(level.into());
        Node::Split(Split { feature: 0, test, yes: level + 1, no: DEPTH + 1, missing_is_yes: true })
    };
    let tree = (0..DEPTH).map(split).chain([Node::Leaf(7), Node::Leaf(8)]).collect();
    let mut found = Vec::new();
    Forest::new(&[tree], 1).unwrap().for_each_leaf(&[1e9, 5.0], 1, |_, leaf| found.push(leaf));
    assert_eq!(found, [7, 8]);
}
