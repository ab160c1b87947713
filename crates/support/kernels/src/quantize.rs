//! Rounds weights and activations to 8 bits. Each row of activations has scales of its own, so its batch
//! mates cannot change it.
//!
//! An encoder's activations have a few huge elements, which would leave few levels for the rest. So both
//! sides are first rotated by one Hadamard matrix, which spreads those out and keeps every dot product.

use rten_simd::ops::{BitOps, FloatOps, NarrowSaturate, NumOps};
use rten_simd::{Isa, Simd};

/// The inputs that the integer kernels take in one step.
pub const STEP: usize = 8;
/// A rotation mixes this many elements, `STEP` apart.
const MIXED: usize = 16;

/// `value = lowest + step * level`
#[derive(Clone, Copy, Default)]
pub struct Levels {
    pub lowest: f32,
    pub step: f32,
}

/// Scales by 4 as it rotates. Elements after the last whole group are only scaled.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn rotate(values: &[f32], rotated: &mut [f32]) {
    #[inline(always)]
    fn mix_four([a, b, c, d]: [[f32; STEP]; 4]) -> [[f32; STEP]; 4] {
        let mut mixed = [[0.0; STEP]; 4];
        for lane in 0..STEP {
            let (sums, differences) =
                ([a[lane] + b[lane], c[lane] + d[lane]], [a[lane] - b[lane], c[lane] - d[lane]]);
            (mixed[0][lane], mixed[1][lane]) = (sums[0] + sums[1], differences[0] + differences[1]);
            (mixed[2][lane], mixed[3][lane]) = (sums[0] - sums[1], differences[0] - differences[1]);
        }
        mixed
    }
    let whole = values.len() - values.len() % (MIXED * STEP);
    let groups = values.as_chunks::<STEP>().0.as_chunks::<MIXED>().0;
    for (from, to) in groups.iter().zip(rotated.as_chunks_mut::<STEP>().0.as_chunks_mut::<MIXED>().0) {
        for at in [0, 4, 8, 12] {
            [to[at], to[at + 1], to[at + 2], to[at + 3]] =
                mix_four([from[at], from[at + 1], from[at + 2], from[at + 3]]);
        }
        for at in 0..4 {
            [to[at], to[at + 4], to[at + 8], to[at + 12]] =
                mix_four([to[at], to[at + 4], to[at + 8], to[at + 12]]);
        }
    }
    rotated[whole..].iter_mut().zip(&values[whole..]).for_each(|(to, from)| *to = 4.0 * from);
}

/// Rounds one output's weights, whose count is a multiple of [`STEP`]. Returns their scale and their sum,
/// both fit for activations from [`activations`].
///
/// AVX2 sums four products in 16 bits. The scale is such that no activations can overflow that.
pub fn weights(values: &[f32], scratch: &mut [f32], rounded: &mut [i8]) -> (f32, f32) {
    rotate(values, scratch);
    let mut largest = 1e-20f32;
    for step in scratch.as_chunks::<STEP>().0 {
        for four in [[step[0], step[1], step[4], step[5]], [step[2], step[3], step[6], step[7]]] {
            let (sum, size) = (four.iter().sum::<f32>(), four.iter().map(|it| it.abs()).sum::<f32>());
            largest = largest.max((size + sum.abs()) / 2.0);
        }
    }
    // Rounding adds at most 2, and 255 × 128 fits.
    let scale = largest / 126.0;
    for (rounded, value) in rounded.iter_mut().zip(scratch) {
        *rounded = (*value / scale + 0.5f32.copysign(*value)) as i8;
    }
    let scale = scale / MIXED as f32;
    (scale, scale * rounded.iter().map(|it| i32::from(*it)).sum::<i32>() as f32)
}

/// Rounds a row, whose length is a multiple of 32, to levels from 0 to 255. `scratch` is longer than it
/// by 32 or more, and `rounded` by 32 or more too: what follows the row there is overwritten.
#[inline(always)]
pub fn activations<I: Isa>(isa: I, values: &[f32], scratch: &mut [f32], rounded: &mut [u8]) -> Levels {
    let ops = isa.f32();
    let lanes = ops.len();
    rotate(values, &mut scratch[..values.len()]);
    let (mut least, mut most) = (ops.load(scratch), ops.load(scratch));
    for values in scratch[..values.len()].chunks_exact(2 * lanes) {
        let [low, high] = ops.load_many(values);
        (least, most) = (ops.min(least, ops.min(low, high)), ops.max(most, ops.max(low, high)));
    }
    let lowest = least.to_array().into_iter().fold(f32::MAX, |a, b| if a < b { a } else { b });
    let highest = most.to_array().into_iter().fold(f32::MIN, |a, b| if a > b { a } else { b });
    let step = (highest - lowest).max(1e-20) / 255.0;
    let (factor, origin) = (ops.splat(step.recip()), ops.splat(lowest));
    let padded = &scratch[..values.len().next_multiple_of(4 * lanes)];
    for (values, rounded) in padded.chunks_exact(4 * lanes).zip(rounded.chunks_exact_mut(4 * lanes)) {
        let (values, mut levels) = (ops.load_many::<4>(values), [isa.i32().zero(); 4]);
        for (level, value) in levels.iter_mut().zip(values) {
            *level = ops.to_int_round(ops.mul(ops.sub(value, origin), factor));
        }
        let (low, high) = (
            isa.i32().narrow_saturate(levels[0], levels[1]),
            isa.i32().narrow_saturate(levels[2], levels[3]),
        );
        isa.u8().store(isa.i16().narrow_saturate(low, high), rounded);
    }
    Levels { lowest, step }
}
