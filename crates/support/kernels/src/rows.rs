//! What is done to each row by itself.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp, SimdUnaryOp};
use rten_vecmath::{ApproxGelu, Sigmoid, Silu, Tanh};

use super::{polynomial, stride};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Identity,
    /// By the error function.
    Gelu,
    GeluTanh,
    Relu,
    Sigmoid,
    Silu,
    Tanh,
}

impl Activation {
    pub fn apply(self, values: &mut [f32]) {
        match self {
            Self::Identity => {}
            Self::Gelu => Gelu(values).dispatch(),
            Self::GeluTanh => ApproxGelu {}.map_mut(values),
            Self::Relu => values.iter_mut().for_each(|value| *value = value.max(0.0)),
            Self::Sigmoid => Sigmoid {}.map_mut(values),
            Self::Silu => Silu {}.map_mut(values),
            Self::Tanh => Tanh {}.map_mut(values),
        }
    }
}

/// `x Φ(x)`, with Φ as a ratio of polynomials. That is within 3e-7, and needs no exponential.
struct Gelu<'a>(&'a mut [f32]);

impl Gelu<'_> {
    /// Beyond this, Φ is 0 or 1 to a float's precision.
    const RANGE: f32 = 5.4;
    /// `Φ(x) = 1/2 + x P(x²) / Q(x²)`: a minimax fit, lowest power first.
    const P: [f32; 5] = [0.39894173, 0.05489854, 0.0059062224, 0.00037308715, 6.7624646e-6];
    const Q: [f32; 6] = [1.0, 0.30426785, 0.040532432, 0.0030465568, 0.00013387563, 5.6337285e-7];

    #[inline(always)]
    fn of<I: Isa>(isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let x = ops.max(ops.splat(-Self::RANGE), x);
        let clamped = ops.min(x, ops.splat(Self::RANGE));
        let square = ops.mul(clamped, clamped);
        let ratio = ops.div(polynomial(isa, square, Self::P), polynomial(isa, square, Self::Q));
        ops.mul(x, ops.mul_add(clamped, ratio, ops.splat(0.5)))
    }
}

impl SimdOp for Gelu<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let mut pairs = self.0.chunks_exact_mut(2 * ops.len());
        for values in &mut pairs {
            let [low, high] = ops.load_many(values);
            let (low, high) = (Self::of(isa, low), Self::of(isa, high));
            ops.store(low, values);
            ops.store(high, &mut values[ops.len()..]);
        }
        for value in pairs.into_remainder() {
            *value = Self::of(isa, ops.splat(*value)).to_array()[0];
        }
    }
}

pub struct LayerNorm {
    width: usize,
    /// Both are padded with zeros, which keeps the padding of a row zero.
    gain: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl LayerNorm {
    pub fn new(mut gain: Vec<f32>, mut bias: Vec<f32>, epsilon: f32) -> Self {
        let width = gain.len();
        gain.resize(stride(width), 0.0);
        bias.resize(stride(width), 0.0);
        Self { width, gain, bias, epsilon }
    }

    /// The padding of `rows` must be zero.
    pub fn apply(&self, rows: &mut [f32]) {
        Normalize { layer: self, rows }.dispatch();
    }
}

struct Normalize<'a> {
    layer: &'a LayerNorm,
    rows: &'a mut [f32],
}

impl SimdOp for Normalize<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, LayerNorm { width, gain, bias, epsilon }) = (isa.f32(), self.layer);
        let lanes = ops.len();
        for row in self.rows.chunks_exact_mut(gain.len()) {
            let mut sums = [ops.zero(); 2];
            for values in row.chunks_exact(2 * lanes) {
                let [low, high] = ops.load_many(values);
                sums = [ops.add(sums[0], low), ops.add(sums[1], high)];
            }
            let mean = ops.sum(ops.add(sums[0], sums[1])) / *width as f32;
            row[*width..].fill(mean);
            let (mean, mut sums) = (ops.splat(mean), [ops.zero(); 2]);
            for values in row.chunks_exact(2 * lanes) {
                let [low, high] = ops.load_many(values);
                let (low, high) = (ops.sub(low, mean), ops.sub(high, mean));
                sums = [ops.mul_add(low, low, sums[0]), ops.mul_add(high, high, sums[1])];
            }
            let variance = ops.sum(ops.add(sums[0], sums[1])) / *width as f32;
            let scale = ops.splat((variance + epsilon).sqrt().recip());
            let parameters = gain.chunks_exact(lanes).zip(bias.chunks_exact(lanes));
            for (values, (gain, bias)) in row.chunks_exact_mut(lanes).zip(parameters) {
                let scaled = ops.mul(ops.sub(ops.load(values), mean), scale);
                ops.store(ops.mul_add(scaled, ops.load(gain), ops.load(bias)), values);
            }
        }
    }
}
