//! Multiplies rows by one panel of a matrix, in 32-bit floats.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

/// With two vectors a row, a tile's sums and operands fill AVX2's 16 registers.
const TILE_ROWS: usize = 6;
const UNROLL: usize = 4;

/// `output = left × panel + bias`, plus the old `output` if it `accumulates`.
#[derive(Clone, Copy)]
pub struct Product<T> {
    pub rows: usize,
    /// The elements of a row of `left`, and the rows of `panel`.
    pub depth: usize,
    pub left: *const T,
    pub left_stride: usize,
    pub panel: *const T,
    /// As wide as the panel, or null.
    pub bias: *const f32,
    pub output: *mut f32,
    pub output_stride: usize,
    pub accumulates: bool,
    /// What the next product will read, fetched meanwhile. A short text has so little to do with
    /// each weight that it would otherwise wait for memory.
    pub next: *const f32,
    /// How far `next` moves on for each row of the panel, in bytes and over all tiles.
    pub next_step: usize,
}

impl<T> Product<T> {
    /// Cuts it into tiles of nearly one height, since a tile of one or two rows is slow.
    #[inline(always)]
    pub fn tiles(self, max_rows: usize) -> impl Iterator<Item = (usize, Self)> {
        let count = self.rows.div_ceil(max_rows).max(1);
        let (height, taller) = (self.rows / count, self.rows % count);
        let next_step = self.next_step.div_ceil(count);
        (0..count).map(move |index| {
            let first = index * height + index.min(taller);
            let tile = Self {
                rows: height + usize::from(index < taller),
                left: self.left.wrapping_add(first * self.left_stride),
                output: self.output.wrapping_add(first * self.output_stride),
                next: self.next.wrapping_byte_add(index * next_step * self.depth),
                next_step,
                ..self
            };
            (first, tile)
        })
    }
}

/// # Safety
/// `left`, `panel`, `bias` and `output` must have the extents that `product` gives them, with a panel
/// of [`super::panel_width`], and nothing else may use that part of `output`.
#[inline(always)]
pub unsafe fn multiply<I: Isa>(isa: I, product: Product<f32>) {
    // SAFETY: the caller's promise covers each tile, and `VECTORS` make one panel's width.
    unsafe {
        match isa.f32().len() {
            4 => multiply_tiles::<I, 4>(isa, product),
            _ => multiply_tiles::<I, 2>(isa, product),
        }
    }
}

#[inline(always)]
unsafe fn multiply_tiles<I: Isa, const VECTORS: usize>(isa: I, product: Product<f32>) {
    for (_, product) in product.tiles(TILE_ROWS) {
        // SAFETY: as for `multiply`.
        unsafe {
            match product.rows {
                6 => tile::<I, 6, VECTORS>(isa, product),
                5 => tile::<I, 5, VECTORS>(isa, product),
                4 => tile::<I, 4, VECTORS>(isa, product),
                3 => tile::<I, 3, VECTORS>(isa, product),
                2 => tile::<I, 2, VECTORS>(isa, product),
                1 => tile::<I, 1, VECTORS>(isa, product),
                _ => {}
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<I: Isa, const ROWS: usize, const VECTORS: usize>(isa: I, product: Product<f32>) {
    let ops = isa.f32();
    let lanes = ops.len();
    let mut sums = [[ops.zero(); VECTORS]; ROWS];
    let mut next = product.next;
    // SAFETY: as for `multiply`. A prefetch may name any address.
    unsafe {
        if product.next_step > 0 {
            for row in 0..ROWS {
                ops.prefetch(product.output.add(row * product.output_stride));
            }
        }
        let (mut left, mut panel) = (product.left, product.panel);
        for _ in 0..product.depth / UNROLL {
            for k in 0..UNROLL {
                add_products(
                    isa,
                    &mut sums,
                    left.add(k),
                    product.left_stride,
                    panel.add(k * VECTORS * lanes),
                );
                if k % 2 == 0 {
                    prefetch(next);
                    next = next.wrapping_byte_add(2 * product.next_step);
                }
            }
            (left, panel) = (left.add(UNROLL), panel.add(UNROLL * VECTORS * lanes));
        }
        for k in 0..product.depth % UNROLL {
            add_products(isa, &mut sums, left.add(k), product.left_stride, panel.add(k * VECTORS * lanes));
        }
        store(isa, &product, sums);
    }
}

/// Adds the product of a column of the left operand and a row of the panel.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn add_products<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    sums: &mut [[I::F32; VECTORS]; ROWS],
    left: *const f32,
    left_stride: usize,
    panel: *const f32,
) {
    let ops = isa.f32();
    let mut weights = [ops.zero(); VECTORS];
    // SAFETY: as for `multiply`.
    unsafe {
        for vector in 0..VECTORS {
            weights[vector] = ops.load_ptr(panel.add(vector * ops.len()));
        }
        for row in 0..ROWS {
            let value = ops.splat(*left.add(row * left_stride));
            for vector in 0..VECTORS {
                sums[row][vector] = ops.mul_add(value, weights[vector], sums[row][vector]);
            }
        }
    }
}

/// Into the second-level cache, so that the panel in use stays in the first.
#[inline(always)]
#[allow(unused_variables)]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch may name any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
}

/// # Safety
/// The product's output, and its bias if it has one, must be as large as `sums`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub unsafe fn store<I: Isa, T, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    product: &Product<T>,
    mut sums: [[I::F32; VECTORS]; ROWS],
) {
    let ops = isa.f32();
    let at = |row: usize, vector: usize| {
        product.output.wrapping_add(row * product.output_stride + vector * ops.len())
    };
    // SAFETY: the caller's promise.
    unsafe {
        if !product.bias.is_null() {
            for vector in 0..VECTORS {
                let bias = ops.load_ptr(product.bias.add(vector * ops.len()));
                for row in 0..ROWS {
                    sums[row][vector] = ops.add(sums[row][vector], bias);
                }
            }
        }
        if product.accumulates {
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector] = ops.add(sums[row][vector], ops.load_ptr(at(row, vector)));
                }
            }
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                ops.store_ptr(sums[row][vector], at(row, vector));
            }
        }
    }
}
