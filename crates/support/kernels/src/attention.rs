//! Self-attention over texts that lie end to end. Each text sees itself alone, so there is no mask.

use std::cell::RefCell;
use std::f32::consts::LOG2_E;
use std::ops::Range;
use std::ptr;

use rten_simd::ops::{BitOps, IntOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp};

use super::float::{self, Product};
use super::{Aligned, MIN_TASK, SharedOutput, for_each, panel_width, polynomial, stride};

/// The queries whose scores are held at once.
const BLOCK_ROWS: usize = 24;
/// Scores are kept as powers of two. Those further than this below the best count as this far. Their weights vanish in any sum, and
/// would otherwise be subnormal numbers, which are slow.
const SCORE_RANGE: f32 = 64.0;

pub struct Attention {
    pub heads: usize,
    pub head_width: usize,
    pub bias: Option<RelativeBias>,
}

/// What each head adds to a score, by how far the key comes after the query.
pub struct RelativeBias {
    max_length: usize,
    values: Vec<f32>,
}

impl RelativeBias {
    pub fn new(heads: usize, max_length: usize, bias: impl Fn(usize, isize) -> f32) -> Self {
        let distances = || -(max_length as isize)..max_length as isize;
        let values = (0..heads).flat_map(|head| distances().map(move |distance| (head, distance)));
        Self { max_length, values: values.map(|(head, distance)| LOG2_E * bias(head, distance)).collect() }
    }

    /// For each key in turn.
    fn row(&self, head: usize, query: usize) -> &[f32] {
        &self.values[(2 * head + 1) * self.max_length - query..]
    }
}

#[derive(Default)]
struct Scratch {
    keys: Aligned<f32>,
    values: Aligned<f32>,
    scores: Aligned<f32>,
    mixed: Aligned<f32>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Attention {
    /// A row of `keys_values` is a token's keys and then its values, and `texts` are disjoint ranges of
    /// those rows. `queries` has a row for each token or, with `first_only`, for each text. The results
    /// replace the queries.
    pub fn apply(
        &self,
        queries: &mut [f32],
        keys_values: &[f32],
        texts: &[Range<usize>],
        first_only: bool,
        threads: usize,
    ) {
        let width = self.heads * self.head_width;
        let query_rows = |text: usize| if first_only { text..text + 1 } else { texts[text].clone() };
        assert!(texts.is_sorted_by(|a, b| a.end <= b.start));
        assert!((0..texts.len()).all(|text| query_rows(text).end * stride(width) <= queries.len()));
        let work: usize = (0..texts.len()).map(|text| 4 * query_rows(text).len() * texts[text].len()).sum();
        let queries = SharedOutput(queries.as_mut_ptr());
        for_each(texts.len() * self.heads, threads.min(work * width / MIN_TASK), |index| {
            let (text, head) = (index / self.heads, index % self.heads);
            let (rows, tokens) = (query_rows(text), &texts[text]);
            SCRATCH.with_borrow_mut(|scratch| {
                let task = Task {
                    attention: self,
                    head,
                    queries: queries.at(rows.start * stride(width) + head * self.head_width),
                    query_count: rows.len(),
                    keys_values: &keys_values
                        [tokens.start * stride(2 * width)..tokens.end * stride(2 * width)],
                    scratch,
                };
                task.dispatch();
            });
        });
    }
}

/// One head of one text. It alone uses that head's columns in `query_count` rows from `queries`.
struct Task<'a> {
    attention: &'a Attention,
    head: usize,
    queries: *mut f32,
    query_count: usize,
    keys_values: &'a [f32],
    scratch: &'a mut Scratch,
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Attention { heads, head_width, ref bias } = *self.attention;
        let (width, panel) = (heads * head_width, panel_width(isa));
        let tokens = self.keys_values.chunks_exact(stride(2 * width));
        let length = tokens.len();
        let (padded_length, padded_head) =
            (length.next_multiple_of(panel), head_width.next_multiple_of(panel));

        // Whatever lies in the panels' padding reaches only columns that are then overwritten or dropped.
        let keys = self.scratch.keys.scratch(padded_length * head_width);
        let values = self.scratch.values.scratch(length * padded_head);
        let scale = LOG2_E / (head_width as f32).sqrt();
        for (index, token) in tokens.enumerate() {
            let token = &token[self.head * head_width..];
            let lane = index % panel;
            let key_panel = &mut keys[(index - lane) * head_width..];
            for (row, key) in key_panel.chunks_exact_mut(panel).zip(&token[..head_width]) {
                row[lane] = key * scale;
            }
            for (part, value) in token[width..][..head_width].chunks(panel).enumerate() {
                let row = &mut values[(part * length + index) * panel..][..panel];
                if value.len() == panel {
                    row.copy_from_slice(value)
                } else {
                    row[..value.len()].copy_from_slice(value)
                }
            }
        }

        let scores = self.scratch.scores.scratch(BLOCK_ROWS * padded_length);
        let mixed = self.scratch.mixed.scratch(BLOCK_ROWS * padded_head);
        let blocks = self.query_count.div_ceil(BLOCK_ROWS);
        for block in 0..blocks {
            let rows = super::part(self.query_count, blocks, block);
            let queries = self.queries.wrapping_add(rows.start * stride(width));
            let product =
                |depth, left, left_stride, panel: &[f32], output: &mut [f32], output_stride| Product {
                    rows: rows.len(),
                    depth,
                    left,
                    left_stride,
                    panel: panel.as_ptr(),
                    bias: ptr::null(),
                    output: output.as_mut_ptr(),
                    output_stride,
                    accumulates: false,
                    next: panel.as_ptr(),
                    next_step: 0,
                };
            for (index, keys) in keys.chunks_exact(panel * head_width).enumerate() {
                let scores = &mut scores[index * panel..];
                let product = product(head_width, queries, stride(width), keys, scores, padded_length);
                // SAFETY: the queries are the task's, and the other operands were sized above.
                unsafe { float::multiply(isa, product) };
            }
            let mut totals = [0.0; BLOCK_ROWS];
            for ((query, scores), total) in
                rows.clone().zip(scores.chunks_exact_mut(padded_length)).zip(&mut totals)
            {
                if let Some(bias) = bias {
                    let row = bias.row(self.head, query);
                    scores[..length].iter_mut().zip(row).for_each(|(score, bias)| *score += bias);
                }
                *total = best_score(isa, scores, length);
            }
            // In a pass of its own, so that no row waits for its best score.
            for (scores, total) in scores.chunks_exact_mut(padded_length).zip(&mut totals[..rows.len()]) {
                *total = exponentiate(isa, scores, *total);
            }
            for (index, values) in values.chunks_exact(panel * length).enumerate() {
                let mixed = &mut mixed[index * panel..];
                let product = product(length, scores.as_ptr(), padded_length, values, mixed, padded_head);
                // SAFETY: all operands were sized above.
                unsafe { float::multiply(isa, product) };
            }
            for (row, (mixed, total)) in
                mixed.chunks_exact(padded_head).zip(&totals[..rows.len()]).enumerate()
            {
                // SAFETY: these columns of this row are the task's.
                let result =
                    unsafe { std::slice::from_raw_parts_mut(queries.add(row * stride(width)), head_width) };
                let share = total.recip();
                result.iter_mut().zip(mixed).for_each(|(result, mixed)| *result = mixed * share);
            }
        }
    }
}

/// The best of the first `length` scores. Those after them are made to count for nothing.
#[inline(always)]
fn best_score<I: Isa>(isa: I, scores: &mut [f32], length: usize) -> f32 {
    let ops = isa.f32();
    let lanes = ops.len();
    scores[length..].fill(f32::MIN);
    let mut best = [ops.splat(f32::MIN); 2];
    for scores in scores.chunks_exact(2 * lanes) {
        let [low, high] = ops.load_many(scores);
        best = [ops.max(best[0], low), ops.max(best[1], high)];
    }
    ops.max(best[0], best[1]).to_array().into_iter().fold(f32::MIN, |a, b| if a > b { a } else { b })
}

/// Softmax but for the division: it returns the weights' sum.
#[inline(always)]
fn exponentiate<I: Isa>(isa: I, scores: &mut [f32], best: f32) -> f32 {
    let ops = isa.f32();
    let (best, mut total) = (ops.splat(best), ops.zero());
    for scores in scores.chunks_exact_mut(2 * ops.len()) {
        let [low, high] = ops.load_many(scores);
        let (low, high) = (power_of_two(isa, ops.sub(low, best)), power_of_two(isa, ops.sub(high, best)));
        total = ops.add(total, ops.add(low, high));
        ops.store(low, scores);
        ops.store(high, &mut scores[ops.len()..]);
    }
    ops.sum(total)
}

/// For `x` up to 0, with a relative error under 3e-7.
#[inline(always)]
fn power_of_two<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    /// Adding it leaves the nearest integer in a float's lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// A minimax fit from -1/2 to 1/2, lowest power first.
    const FIT: [f32; 6] = [1.0000001, 0.69314694, 0.2402212, 0.05550713, 0.009675542, 0.0013276472];
    let (ops, integers) = (isa.f32(), isa.i32());
    let x = ops.max(ops.splat(-SCORE_RANGE), x);
    let rounded = ops.add(x, ops.splat(ROUNDER));
    let fraction = polynomial(isa, ops.sub(x, ops.sub(rounded, ops.splat(ROUNDER))), FIT);
    integers
        .add(fraction.reinterpret_cast(), integers.shift_left::<23>(rounded.reinterpret_cast()))
        .reinterpret_cast()
}
