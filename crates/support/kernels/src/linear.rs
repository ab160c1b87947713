//! A dense layer, whose weights are packed once in the order that they are read.
//!
//! The matrix is cut across into blocks, and each block into panels a tile wide. A panel stays in the
//! first-level cache while a block of rows, from the second level, passes over it.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr;

use rten_simd::{Isa, SimdOp};

use super::float::{self, Product};
use super::int8::{self, ByteOp, ByteProduct, Scales};
use super::quantize::{self, Levels};
use super::{
    Activation, Aligned, Arena, MAX_PANEL, MIN_TASK, PanelWidth, SharedOutput, for_each, panel_width, part,
    stride,
};

/// The inputs that a block of weights covers.
const BLOCK_DEPTH: usize = 384;
const _: () = assert!(BLOCK_DEPTH.is_multiple_of(MAX_PANEL));
const BLOCK_ROWS: usize = 144;
/// With fewer rows each, threads share out the columns instead, so that each reads a part of the weights.
const MIN_THREAD_ROWS: usize = 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Float32,
    Int8,
}

/// What becomes of a layer's result.
#[derive(Clone, Copy)]
pub enum Output {
    Replace(Activation),
    /// A residual connection.
    Add,
}

pub struct Linear {
    inputs: usize,
    outputs: usize,
    panel_width: usize,
    weights: Weights,
    bias: Vec<f32>,
}

enum Weights {
    Float32(Aligned<f32>),
    /// A row of a panel has four inputs for each column. Each column of each block has a scale and a sum.
    Int8 {
        values: Aligned<i8>,
        scales: Vec<f32>,
        sums: Vec<f32>,
    },
}

thread_local! {
    static ROUNDED_ROWS: RefCell<Aligned<u8>> = RefCell::default();
}

impl Precision {
    /// The bytes that a layer of this many inputs and outputs takes from its arena.
    pub fn bytes(self, inputs: usize, outputs: usize) -> usize {
        stride(inputs).saturating_mul(stride(outputs)).saturating_mul(if self == Self::Int8 { 1 } else { 4 })
    }
}

impl Linear {
    /// `weights` has a row of `inputs` elements for each element of `bias`, as PyTorch stores it.
    pub fn new(weights: &[f32], bias: &[f32], precision: Precision, arena: &mut Arena) -> Self {
        Self::with_panel_width(weights, bias, precision, arena, PanelWidth.dispatch())
    }

    pub(super) fn with_panel_width(
        weights: &[f32],
        bias: &[f32],
        precision: Precision,
        arena: &mut Arena,
        width: usize,
    ) -> Self {
        let (inputs, outputs) = (weights.len() / bias.len(), bias.len());
        let size = stride(inputs) * stride(outputs);
        let scales = || vec![0.0; inputs.div_ceil(BLOCK_DEPTH) * stride(outputs)];
        let mut packed = match precision {
            Precision::Float32 => Weights::Float32(arena.zeros(size)),
            Precision::Int8 => Weights::Int8 { values: arena.zeros(size), scales: scales(), sums: scales() },
        };
        let (mut padded, mut scratch, mut rounded) =
            ([0.0; BLOCK_DEPTH], [0.0; BLOCK_DEPTH], [0; BLOCK_DEPTH]);
        for (column, weights) in weights.chunks_exact(inputs).enumerate() {
            for (block, weights) in weights.chunks(BLOCK_DEPTH).enumerate() {
                let (lane, depth) = (column % width, stride(weights.len()));
                let start = block * BLOCK_DEPTH * stride(outputs) + (column - lane) * depth;
                match &mut packed {
                    Weights::Float32(values) => {
                        for (row, weight) in values[start..].chunks_exact_mut(width).zip(weights) {
                            row[lane] = *weight;
                        }
                    }
                    Weights::Int8 { values, scales, sums } => {
                        padded[..weights.len()].copy_from_slice(weights);
                        padded[weights.len()..].fill(0.0);
                        let (at, rounded) = (block * stride(outputs) + column, &mut rounded[..depth]);
                        (scales[at], sums[at]) =
                            quantize::weights(&padded[..depth], &mut scratch[..depth], rounded);
                        let rows = values[start..].as_chunks_mut::<4>().0.chunks_exact_mut(width);
                        rows.zip(rounded.as_chunks().0).for_each(|(row, four)| row[lane] = *four);
                    }
                }
            }
        }
        let mut bias = bias.to_vec();
        bias.resize(stride(outputs), 0.0);
        Self { inputs, outputs, panel_width: width, weights: packed, bias }
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Applies it to each row of `input`, whose padding must be zero. That of `output` is left so too,
    /// if the activation keeps zero.
    pub fn apply(&self, input: &[f32], output: &mut [f32], mode: Output, threads: usize) {
        self.apply_by(input, output, mode, threads, |task| match self.weights {
            Weights::Float32(_) => task.dispatch(),
            Weights::Int8 { .. } => int8::dispatch(task),
        });
    }

    pub(super) fn apply_by(
        &self,
        input: &[f32],
        output: &mut [f32],
        mode: Output,
        threads: usize,
        run: impl Fn(Task) + Sync,
    ) {
        let (input_stride, output_stride) = (stride(self.inputs), stride(self.outputs));
        let rows = input.len() / input_stride;
        let output = SharedOutput(output[..rows * output_stride].as_mut_ptr());
        let panels = output_stride / self.panel_width;
        let threads = threads.min(rows * self.inputs * self.outputs / MIN_TASK).max(1);
        let row_parts = match rows.div_ceil(BLOCK_ROWS) {
            _ if rows >= threads * MIN_THREAD_ROWS => rows.div_ceil(BLOCK_ROWS).next_multiple_of(threads),
            blocks => blocks,
        };
        let column_parts = if row_parts.is_multiple_of(threads) { 1 } else { threads.min(panels) };
        for_each(row_parts * column_parts, threads, |index| {
            let rows = part(rows, row_parts, index / column_parts);
            let panels = part(panels, column_parts, index % column_parts);
            let columns = panels.start * self.panel_width..panels.end * self.panel_width;
            let mut rounded_rows = ROUNDED_ROWS.take();
            run(Task {
                layer: self,
                input: &input[rows.start * input_stride..rows.end * input_stride],
                output: output.at(rows.start * output_stride),
                columns: columns.clone(),
                adds: matches!(mode, Output::Add),
                rounded_rows: &mut rounded_rows,
            });
            ROUNDED_ROWS.set(rounded_rows);
            if let Output::Replace(activation) = mode {
                for row in rows {
                    let start = output.at(row * output_stride + columns.start);
                    // SAFETY: these rows and columns lie in the output, and are this task's alone.
                    activation.apply(unsafe { std::slice::from_raw_parts_mut(start, columns.len()) });
                }
            }
        });
    }
}

/// Up to [`BLOCK_ROWS`] rows by some whole panels. It alone writes those columns of as many rows of `output`.
pub(super) struct Task<'a> {
    layer: &'a Linear,
    input: &'a [f32],
    output: *mut f32,
    columns: Range<usize>,
    adds: bool,
    rounded_rows: &'a mut Aligned<u8>,
}

/// One block of a layer's weights.
#[derive(Clone, Copy)]
struct Block {
    index: usize,
    first_input: usize,
    depth: usize,
}

impl Task<'_> {
    #[inline(always)]
    fn blocks(&self) -> impl Iterator<Item = Block> + use<> {
        let inputs = stride(self.layer.inputs);
        (0..inputs.div_ceil(BLOCK_DEPTH)).map(move |index| {
            let first_input = index * BLOCK_DEPTH;
            Block { index, first_input, depth: BLOCK_DEPTH.min(inputs - first_input) }
        })
    }

    #[inline(always)]
    fn panel<'w, T>(&self, weights: &'w [T], block: Block, column: usize) -> &'w [T] {
        let start = block.first_input * stride(self.layer.outputs) + column * block.depth;
        &weights[start..][..block.depth * self.layer.panel_width]
    }

    /// Of `left`, which is this block of the input, and `panel`, which is at `column`. `T` is four bytes.
    #[inline(always)]
    fn product<T, W>(&self, block: Block, column: usize, left: (*const T, usize), panel: &[W]) -> Product<T> {
        let width = self.layer.panel_width;
        Product {
            rows: self.input.len() / stride(self.layer.inputs),
            depth: block.depth * size_of::<W>() / size_of::<T>(),
            left: left.0,
            left_stride: left.1,
            panel: panel.as_ptr().cast(),
            bias: if block.index == 0 { self.layer.bias[column..][..width].as_ptr() } else { ptr::null() },
            output: self.output.wrapping_add(column),
            output_stride: stride(self.layer.outputs),
            accumulates: self.adds || block.index > 0,
            next: panel.as_ptr_range().end.cast(),
            next_step: width * size_of::<T>(),
        }
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Weights::Float32(values) = &self.layer.weights else { return };
        assert_eq!(panel_width(isa), self.layer.panel_width);
        for block in self.blocks() {
            let left = (self.input[block.first_input..].as_ptr(), stride(self.layer.inputs));
            for column in self.columns.clone().step_by(panel_width(isa)) {
                let product = self.product(block, column, left, self.panel(values, block, column));
                // SAFETY: the product takes its extents from the slices, and the output is the task's.
                unsafe { float::multiply(isa, product) };
            }
        }
    }
}

impl ByteOp for Task<'_> {
    #[inline(always)]
    fn eval<P: ByteProduct>(self, bytes: P) {
        let Weights::Int8 { values, scales, sums } = &self.layer.weights else { return };
        let isa = bytes.isa();
        assert_eq!(panel_width(isa), self.layer.panel_width);
        let (mut levels, mut scratch) = ([Levels::default(); BLOCK_ROWS], [0.0; BLOCK_DEPTH + MAX_PANEL]);
        for block in self.blocks() {
            let rounded = self.rounded_rows.scratch(BLOCK_ROWS * BLOCK_DEPTH + MAX_PANEL);
            for (index, row) in self.input.chunks_exact(stride(self.layer.inputs)).enumerate() {
                let (row, rounded) =
                    (&row[block.first_input..][..block.depth], &mut rounded[index * block.depth..]);
                levels[index] = quantize::activations(isa, row, &mut scratch, rounded);
                if P::IS_SIGNED {
                    rounded[..block.depth].iter_mut().for_each(|level| *level ^= 128);
                    levels[index].lowest += 128.0 * levels[index].step;
                }
            }
            let left = (rounded.as_ptr().cast::<i32>(), block.depth / 4);
            for column in self.columns.clone().step_by(panel_width(isa)) {
                let product = self.product(block, column, left, self.panel(values, block, column));
                let at = block.index * stride(self.layer.outputs) + column;
                let scales = Scales { rows: &levels, columns: &scales[at..], column_sums: &sums[at..] };
                // SAFETY: the rows were just filled to these extents, and the output is the task's.
                unsafe { int8::multiply(bytes, product, scales) };
            }
        }
    }
}
