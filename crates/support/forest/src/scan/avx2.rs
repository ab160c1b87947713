//! The scan in AVX2: four instructions test a split for 32 rows, and the block stays in registers.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Bytes, Set, Step};
use crate::BLOCK;

type Vectors = [__m256i; BLOCK / 32];

#[inline(always)]
fn vectors(bytes: &Bytes) -> &Vectors {
    // SAFETY: the two have one size, `Bytes` is aligned as strictly, and any bits are a valid vector.
    unsafe { &*std::ptr::from_ref(bytes).cast() }
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn scan(steps: &[Step], sets: &[Set], pages: &[Bytes], leaves: &mut Bytes) {
    if sets.is_empty() {
        run::<false>(steps, sets, pages, leaves)
    } else {
        run::<true>(steps, sets, pages, leaves)
    }
}

/// Apart from its caller, the loop keeps all that it needs in registers.
#[inline(never)]
#[target_feature(enable = "avx2")]
fn run<const HAS_SETS: bool>(steps: &[Step], sets: &[Set], pages: &[Bytes], leaves: &mut Bytes) {
    let (mut sets, mut reached): (_, Vectors) = (sets.iter(), [_mm256_setzero_si256(); _]);
    for step in steps {
        let page = vectors(&pages[usize::from(step.page)]);
        let (from, to) = (_mm256_set1_epi8(step.from.cast_signed()), _mm256_set1_epi8(step.to.cast_signed()));
        let advance = |leaf: &mut __m256i, goes_right| {
            *leaf =
                _mm256_blendv_epi8(*leaf, to, _mm256_and_si256(_mm256_cmpeq_epi8(*leaf, from), goes_right));
        };
        if HAS_SETS
            && step.has_set
            && let Some(set) = sets.next()
        {
            let set = u128::from_le_bytes(*set);
            let set = _mm256_broadcastsi128_si256(_mm_set_epi64x((set >> 64) as i64, set as i64));
            let powers = _mm256_set1_epi64x(i64::from_le_bytes([1, 2, 4, 8, 16, 32, 64, 128]));
            for (leaf, &members) in reached.iter_mut().zip(page) {
                // A rank outside the page has its top bit set, for which the shuffle gives 0.
                let byte = _mm256_shuffle_epi8(set, members);
                let bit = _mm256_and_si256(_mm256_srli_epi16::<4>(members), _mm256_set1_epi8(7));
                let bit = _mm256_shuffle_epi8(powers, bit);
                advance(leaf, _mm256_cmpeq_epi8(_mm256_and_si256(byte, bit), bit));
            }
        } else {
            let threshold = _mm256_set1_epi8(step.threshold);
            for (leaf, &ranks) in reached.iter_mut().zip(page) {
                advance(leaf, _mm256_cmpgt_epi8(ranks, threshold));
            }
        }
    }
    // SAFETY: the two have one size, and any bits are valid bytes.
    leaves.0 = unsafe { std::mem::transmute::<Vectors, [u8; BLOCK]>(reached) };
}
