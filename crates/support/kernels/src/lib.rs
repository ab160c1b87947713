//! The arithmetic of text encoders and of the embedded ONNX engine, on AVX2, AVX-512 or NEON, chosen at run time.
//!
//! Every output element is summed in one fixed order, whatever tile or thread it falls to, so a
//! row's result is the same to the last bit in any batch.
//!
//! Activations are matrices with a row for each token, whose rows lie [`stride`] elements apart.
#![allow(unsafe_code)]

mod attention;
mod convolution;
mod float;
mod int8;
mod linear;
mod memory;
mod pairs;
mod quantize;
mod rows;
mod tasks;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use attention::{Attention, RelativeBias};
pub use convolution::{Axis, Convolution, Epilogue};
pub use linear::{Linear, Output, Precision};
pub use memory::{Aligned, Arena};
pub use pairs::add_products;
pub use rows::{Activation, LayerNorm};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
pub use tasks::MAX_THREADS;
use tasks::for_each;

/// The widest panel of any instruction set.
const MAX_PANEL: usize = 32;
/// Multiply-adds below which a task is not worth handing to another thread.
const MIN_TASK: usize = 1 << 20;

/// The distance between rows of `width` elements. It leaves room to write whole panels.
pub fn stride(width: usize) -> usize {
    width.next_multiple_of(MAX_PANEL)
}

/// The columns of a matrix that one tile covers: two vectors, or four where they are narrow.
#[inline(always)]
fn panel_width<I: Isa>(isa: I) -> usize {
    (2 * isa.f32().len()).max(16)
}

/// `coefficients` start with the constant.
#[inline(always)]
fn polynomial<I: Isa, const N: usize>(isa: I, x: I::F32, coefficients: [f32; N]) -> I::F32 {
    let ops = isa.f32();
    let mut value = ops.splat(coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        value = ops.mul_add(value, x, ops.splat(coefficients[index]));
    }
    value
}

struct PanelWidth;

impl SimdOp for PanelWidth {
    type Output = usize;

    fn eval<I: Isa>(self, isa: I) -> usize {
        panel_width(isa)
    }
}

/// Part `index` of `0..length` cut into `parts` of nearly one size.
fn part(length: usize, parts: usize, index: usize) -> Range<usize> {
    length * index / parts..length * (index + 1) / parts
}

/// An output that several tasks write, each to elements of its own.
#[derive(Clone, Copy)]
struct SharedOutput(*mut f32);

// SAFETY: it is only an address. Whoever writes through it shows that no other task does so there.
unsafe impl Sync for SharedOutput {}

impl SharedOutput {
    fn at(self, offset: usize) -> *mut f32 {
        self.0.wrapping_add(offset)
    }
}
