//! Multiplies matrices in pairs, neither of which is known beforehand, as a graph's attention does for each head.

use std::cell::RefCell;
use std::ptr;

use rten_simd::{Isa, SimdOp};

use super::float::{self, Product};
use super::{Aligned, MAX_PANEL, MIN_TASK, SharedOutput, for_each, panel_width};

const BLOCK_DEPTH: usize = 256;
const BLOCK_ROWS: usize = 48;

thread_local! {
    static SCRATCH: RefCell<Aligned<f32>> = RefCell::default();
}

/// Adds each pair's product to its matrix of `output`. `sizes` are a product's rows, depth and columns.
pub fn add_products(left: &[f32], right: &[f32], output: &mut [f32], sizes: [usize; 3], threads: usize) {
    let [rows, depth, columns] = sizes;
    let Some(pairs) = output.len().checked_div(rows * columns) else { return };
    let threads = threads.min(output.len().saturating_mul(depth) / MIN_TASK);
    let output = SharedOutput(output.as_mut_ptr());
    for_each(pairs, threads, |pair| {
        let mut scratch = SCRATCH.take();
        let task = Pair {
            left: &left[pair * rows * depth..][..rows * depth],
            right: &right[pair * depth * columns..][..depth * columns],
            // SAFETY: this matrix lies in the output, and is this task's alone.
            output: unsafe {
                std::slice::from_raw_parts_mut(output.at(pair * rows * columns), rows * columns)
            },
            sizes,
            scratch: scratch.scratch((BLOCK_DEPTH + BLOCK_ROWS) * MAX_PANEL),
        };
        task.dispatch();
        SCRATCH.set(scratch);
    });
}

struct Pair<'a> {
    left: &'a [f32],
    right: &'a [f32],
    output: &'a mut [f32],
    sizes: [usize; 3],
    scratch: &'a mut [f32],
}

impl SimdOp for Pair<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ([rows, depth, columns], width) = (self.sizes, panel_width(isa));
        let (panel, sums) = self.scratch.split_at_mut(BLOCK_DEPTH * MAX_PANEL);
        for first in (0..depth).step_by(BLOCK_DEPTH) {
            let block = BLOCK_DEPTH.min(depth - first);
            for column in (0..columns).step_by(width) {
                // The rest of a narrow panel holds anything, and what is made from that is dropped.
                let used = width.min(columns - column);
                for (index, line) in panel.chunks_exact_mut(width).take(block).enumerate() {
                    let source = &self.right[(first + index) * columns + column..][..used];
                    if used == width {
                        line.copy_from_slice(source);
                    } else {
                        line[..used].copy_from_slice(source);
                    }
                }
                for row in (0..rows).step_by(BLOCK_ROWS) {
                    let (count, is_whole) = (BLOCK_ROWS.min(rows - row), used == width);
                    let output = &mut self.output[row * columns + column..];
                    let product = Product {
                        rows: count,
                        depth: block,
                        left: self.left[row * depth + first..].as_ptr(),
                        left_stride: depth,
                        panel: panel.as_ptr(),
                        bias: ptr::null(),
                        output: if is_whole { output.as_mut_ptr() } else { sums.as_mut_ptr() },
                        output_stride: if is_whole { columns } else { width },
                        accumulates: is_whole,
                        next: panel.as_ptr(),
                        next_step: 0,
                    };
                    // SAFETY: the matrices have `sizes`, and only a whole panel is written to the output.
                    unsafe { float::multiply(isa, product) };
                    if !is_whole {
                        for (line, sums) in output.chunks_mut(columns).zip(sums.chunks(width)).take(count) {
                            line.iter_mut().zip(&sums[..used]).for_each(|(value, sum)| *value += sum);
                        }
                    }
                }
            }
        }
    }
}
