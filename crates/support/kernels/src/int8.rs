//! Multiplies rows by one panel of a matrix, in 8-bit integers. The sums are exact, so every instruction
//! set gives the same ones.

use rten_simd::ops::{BitOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd};

use super::float::{Product, prefetch, store};
use super::quantize::Levels;

/// Instructions that multiply bytes. A value of it shows that the processor has them.
pub trait ByteProduct: Copy {
    type Isa: Isa;
    /// Whether activations are given as signed bytes, 128 lower.
    const IS_SIGNED: bool = false;
    const TILE_ROWS: usize = 4;

    fn isa(self) -> Self::Isa;

    /// Adds to each lane of `sums` the products of that lane's eight activations and eight weights.
    fn add_products(
        self,
        sums: Lanes<Self>,
        activations: [Lanes<Self>; 2],
        weights: [Lanes<Self>; 2],
    ) -> Lanes<Self>;
}

type Lanes<P> = <<P as ByteProduct>::Isa as Isa>::I32;

/// Work that is compiled for each kind of [`ByteProduct`].
pub trait ByteOp {
    fn eval<P: ByteProduct>(self, product: P);
}

/// Runs `op` with the fastest instructions that the processor has.
pub fn dispatch(op: impl ByteOp) {
    #[cfg(target_arch = "x86_64")]
    let Some(op) = x86::dispatch(op) else { return };
    #[cfg(target_arch = "aarch64")]
    let Some(op) = arm::dispatch(op) else { return };
    op.eval(Portable);
}

#[derive(Clone, Copy)]
pub struct Portable;

impl ByteProduct for Portable {
    type Isa = rten_simd::isa::GenericIsa;

    fn isa(self) -> Self::Isa {
        Self::Isa::new()
    }

    #[inline(always)]
    fn add_products(
        self,
        sums: Lanes<Self>,
        activations: [Lanes<Self>; 2],
        weights: [Lanes<Self>; 2],
    ) -> Lanes<Self> {
        let mut sums = sums.to_array();
        for (activations, weights) in activations.iter().zip(weights) {
            for ((sum, four), weights) in sums.iter_mut().zip(activations.to_array()).zip(weights.to_array())
            {
                let pairs = four.to_ne_bytes().into_iter().zip(weights.to_ne_bytes());
                *sum += pairs.map(|(level, weight)| i32::from(level) * i32::from(weight as i8)).sum::<i32>();
            }
        }
        self.isa().i32().load(&sums)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use rten_simd::isa::{Avx2Isa, Avx512Isa};

    use super::{ByteOp, ByteProduct, Lanes};

    /// Gives `op` back if it did not run.
    pub fn dispatch<Op: ByteOp>(op: Op) -> Option<Op> {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn on_avx2(op: impl ByteOp, isa: Avx2Isa) {
            op.eval(isa);
        }
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
        fn on_avx512(op: impl ByteOp, isa: Avx512Isa) {
            op.eval(Avx512::<false>(isa));
        }
        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni,f16c")]
        fn on_vnni(op: impl ByteOp, isa: Avx512Isa) {
            op.eval(Avx512::<true>(isa));
        }
        // SAFETY: `isa` and the guard show that the processor has each function's features.
        unsafe {
            match (Avx512Isa::new(), Avx2Isa::new()) {
                (Some(isa), _) if is_x86_feature_detected!("avx512vnni") => on_vnni(op, isa),
                (Some(isa), _) => on_avx512(op, isa),
                (_, Some(isa)) => on_avx2(op, isa),
                _ => return Some(op),
            }
        }
        None
    }

    impl ByteProduct for Avx2Isa {
        type Isa = Self;

        #[inline(always)]
        fn isa(self) -> Self {
            self
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Lanes<Self>,
            [a, b]: [Lanes<Self>; 2],
            [v, w]: [Lanes<Self>; 2],
        ) -> Lanes<Self> {
            // SAFETY: `self` shows that there is AVX2, and both types are 32 bytes of plain integers.
            unsafe {
                let [sums, a, b, v, w] = transmute::<[Lanes<Self>; 5], [__m256i; 5]>([sums, a, b, v, w]);
                let fours = _mm256_add_epi16(_mm256_maddubs_epi16(a, v), _mm256_maddubs_epi16(b, w));
                let sums = _mm256_add_epi32(sums, _mm256_madd_epi16(fours, _mm256_set1_epi16(1)));
                transmute::<__m256i, Lanes<Self>>(sums)
            }
        }
    }

    #[derive(Clone, Copy)]
    struct Avx512<const HAS_VNNI: bool>(Avx512Isa);

    impl<const HAS_VNNI: bool> ByteProduct for Avx512<HAS_VNNI> {
        type Isa = Avx512Isa;
        const TILE_ROWS: usize = 6;

        #[inline(always)]
        fn isa(self) -> Avx512Isa {
            self.0
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Lanes<Self>,
            [a, b]: [Lanes<Self>; 2],
            [v, w]: [Lanes<Self>; 2],
        ) -> Lanes<Self> {
            // SAFETY: `dispatch` has seen these features, and both types are 64 bytes of plain integers.
            unsafe {
                let [sums, a, b, v, w] = transmute::<[Lanes<Self>; 5], [__m512i; 5]>([sums, a, b, v, w]);
                let sums = if HAS_VNNI {
                    _mm512_dpbusd_epi32(_mm512_dpbusd_epi32(sums, a, v), b, w)
                } else {
                    let fours = _mm512_add_epi16(_mm512_maddubs_epi16(a, v), _mm512_maddubs_epi16(b, w));
                    _mm512_add_epi32(sums, _mm512_madd_epi16(fours, _mm512_set1_epi16(1)))
                };
                transmute::<__m512i, Lanes<Self>>(sums)
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::int32x4_t;
    use std::mem::transmute_copy;

    use rten_simd::isa::ArmNeonIsa;

    use super::{ByteOp, ByteProduct, Lanes};

    /// Gives `op` back if it did not run.
    pub fn dispatch<Op: ByteOp>(op: Op) -> Option<Op> {
        #[target_feature(enable = "dotprod")]
        fn on_dotprod(op: impl ByteOp, isa: ArmNeonIsa) {
            op.eval(DotProduct(isa));
        }
        let Some(isa) = ArmNeonIsa::new().filter(|_| std::arch::is_aarch64_feature_detected!("dotprod"))
        else {
            return Some(op);
        };
        // SAFETY: the processor has the feature.
        unsafe { on_dotprod(op, isa) };
        None
    }

    /// In assembly, since Rust's intrinsic for it is unstable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn signed_dot(mut sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction touches only these registers.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums,
                in(vreg) left,
                in(vreg) right,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    #[derive(Clone, Copy)]
    struct DotProduct(ArmNeonIsa);

    impl ByteProduct for DotProduct {
        type Isa = ArmNeonIsa;
        const IS_SIGNED: bool = true;

        #[inline(always)]
        fn isa(self) -> ArmNeonIsa {
            self.0
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Lanes<Self>,
            [a, b]: [Lanes<Self>; 2],
            [v, w]: [Lanes<Self>; 2],
        ) -> Lanes<Self> {
            // SAFETY: `dispatch` has seen the feature, and both types are 16 bytes of plain integers.
            unsafe {
                let [sums, a, b, v, w]: [int32x4_t; 5] = transmute_copy(&[sums, a, b, v, w]);
                transmute_copy(&signed_dot(signed_dot(sums, a, v), b, w))
            }
        }
    }
}

/// What turns a product's sums back into floats.
#[derive(Clone, Copy)]
pub struct Scales<'a> {
    pub rows: &'a [Levels],
    /// For each column of the panel, the scale of its weights and their scaled sum.
    pub columns: &'a [f32],
    pub column_sums: &'a [f32],
}

/// Each element of the product's operands is four bytes, and its depth, which is even, counts those.
///
/// # Safety
/// As for [`super::float::multiply`].
#[inline(always)]
pub unsafe fn multiply<P: ByteProduct>(bytes: P, product: Product<i32>, scales: Scales) {
    // SAFETY: the caller's promise covers each tile, and `VECTORS` make one panel's width.
    unsafe {
        match bytes.isa().f32().len() {
            4 => multiply_tiles::<P, 4>(bytes, product, scales),
            _ => multiply_tiles::<P, 2>(bytes, product, scales),
        }
    }
}

#[inline(always)]
unsafe fn multiply_tiles<P: ByteProduct, const VECTORS: usize>(
    bytes: P,
    product: Product<i32>,
    scales: Scales,
) {
    for (first, product) in product.tiles(P::TILE_ROWS) {
        let scales = Scales { rows: &scales.rows[first..], ..scales };
        // SAFETY: as for `multiply`.
        unsafe {
            match product.rows {
                6 if P::TILE_ROWS == 6 => tile::<P, 6, VECTORS>(bytes, product, scales),
                5 if P::TILE_ROWS == 6 => tile::<P, 5, VECTORS>(bytes, product, scales),
                4 => tile::<P, 4, VECTORS>(bytes, product, scales),
                3 => tile::<P, 3, VECTORS>(bytes, product, scales),
                2 => tile::<P, 2, VECTORS>(bytes, product, scales),
                1 => tile::<P, 1, VECTORS>(bytes, product, scales),
                _ => {}
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<P: ByteProduct, const ROWS: usize, const VECTORS: usize>(
    bytes: P,
    product: Product<i32>,
    scales: Scales,
) {
    let isa = bytes.isa();
    let (ops, integers) = (isa.f32(), isa.i32());
    let lanes = ops.len();
    let mut sums = [[integers.zero(); VECTORS]; ROWS];
    let (mut left, mut panel, mut next) = (product.left, product.panel, product.next);
    // SAFETY: as for `multiply`.
    unsafe {
        for row in 0..ROWS {
            ops.prefetch(product.output.add(row * product.output_stride));
        }
        for _ in 0..product.depth / 2 {
            let mut weights = [[integers.zero(); 2]; VECTORS];
            for vector in 0..VECTORS {
                let first = panel.add(vector * lanes);
                weights[vector] = [integers.load_ptr(first), integers.load_ptr(first.add(VECTORS * lanes))];
            }
            for row in 0..ROWS {
                let left = left.add(row * product.left_stride);
                let activations = [integers.splat(*left), integers.splat(*left.add(1))];
                for vector in 0..VECTORS {
                    sums[row][vector] = bytes.add_products(sums[row][vector], activations, weights[vector]);
                }
            }
            prefetch(next);
            (left, panel) = (left.add(2), panel.add(2 * VECTORS * lanes));
            next = next.wrapping_byte_add(2 * product.next_step);
        }
        let (columns, column_sums) =
            (ops.load_many::<VECTORS>(scales.columns), ops.load_many::<VECTORS>(scales.column_sums));
        let (rows, mut results) = (&scales.rows[..ROWS], [[ops.zero(); VECTORS]; ROWS]);
        for row in 0..ROWS {
            let (lowest, step) = (ops.splat(rows[row].lowest), ops.splat(rows[row].step));
            for vector in 0..VECTORS {
                let sum = ops.mul(integers.to_float(sums[row][vector]), columns[vector]);
                results[row][vector] = ops.mul_add(sum, step, ops.mul(lowest, column_sums[vector]));
            }
        }
        store(isa, &product, results);
    }
}
