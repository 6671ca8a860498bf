//! Moving a strip of rows through a tree of at most 256 leaves, one node at a time for all rows.
//!
//! Each row holds the number of the leftmost leaf that it can still reach. Nodes come in pre-order,
//! so a row is at a node exactly when it holds that node's first leaf.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::Pod;

use super::bins::{BinSlice, Bins, STRIP, Test, has_bit};
use super::simd::{VectorPath, on_path};
use super::walk::Step;

/// Vectors held in registers at once.
const HELD: usize = 8;

/// A vector of bytes. The methods may be called only where the CPU has the type's instructions.
trait Bytes: Pod {
    /// Which lanes turn right.
    type Turns: Copy;

    unsafe fn above(self, shift: u8, limit: u8) -> Self::Turns;
    unsafe fn among(self, words: &[u32]) -> Self::Turns;
    /// Replaces `here` by `right` in the lanes that turn.
    unsafe fn advance(self, turns: Self::Turns, here: u8, right: u8) -> Self;

    /// Tests as many wide bins as there are lanes.
    #[inline(always)]
    unsafe fn test_wide(bins: &[u16], test: &Test) -> Self::Turns {
        let mut turns = Self::zeroed();
        for (turn, &bin) in bytemuck::bytes_of_mut(&mut turns).iter_mut().zip(bins) {
            *turn = test.turns_right(bin).into();
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { turns.above(0, 0) }
    }
}

impl Bytes for [u8; 16] {
    type Turns = Self;

    #[inline(always)]
    unsafe fn above(self, shift: u8, limit: u8) -> Self {
        std::array::from_fn(|lane| if self[lane].wrapping_sub(shift) > limit { 255 } else { 0 })
    }

    #[inline(always)]
    unsafe fn among(self, words: &[u32]) -> Self {
        std::array::from_fn(|lane| if has_bit(&words[..8], self[lane].into()) { 255 } else { 0 })
    }

    #[inline(always)]
    unsafe fn advance(self, turns: Self, here: u8, right: u8) -> Self {
        std::array::from_fn(|lane| {
            let moves = turns[lane] & if self[lane] == here { 255 } else { 0 };
            self[lane].wrapping_add(moves & right.wrapping_sub(here))
        })
    }
}

/// Byte `i` has bit `i % 8` set.
#[cfg(target_arch = "x86_64")]
const BIT_OF_LANE: i64 = 0x8040_2010_0804_0201_u64 as i64;

#[cfg(target_arch = "x86_64")]
impl Bytes for __m256i {
    type Turns = Self;

    #[inline(always)]
    unsafe fn above(self, shift: u8, limit: u8) -> Self {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            // The comparison is signed, so both sides move by 128.
            let shifted = _mm256_sub_epi8(self, _mm256_set1_epi8((shift ^ 128) as i8));
            _mm256_cmpgt_epi8(shifted, _mm256_set1_epi8((limit ^ 128) as i8))
        }
    }

    #[inline(always)]
    unsafe fn among(self, words: &[u32]) -> Self {
        let [low, high]: [__m128i; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..8]));
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            let byte = _mm256_and_si256(_mm256_srli_epi16::<3>(self), _mm256_set1_epi8(15));
            let low = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(low), byte);
            let high = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(high), byte);
            let bit = _mm256_shuffle_epi8(
                _mm256_set1_epi64x(BIT_OF_LANE),
                _mm256_and_si256(self, _mm256_set1_epi8(7)),
            );
            _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_blendv_epi8(low, high, self), bit), bit)
        }
    }

    #[inline(always)]
    unsafe fn advance(self, turns: Self, here: u8, right: u8) -> Self {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            let moves = _mm256_and_si256(turns, _mm256_cmpeq_epi8(self, _mm256_set1_epi8(here as i8)));
            _mm256_blendv_epi8(self, _mm256_set1_epi8(right as i8), moves)
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Bytes for __m512i {
    type Turns = u64;

    #[inline(always)]
    unsafe fn above(self, shift: u8, limit: u8) -> u64 {
        // SAFETY: the caller vouches for AVX-512.
        unsafe {
            let shifted = _mm512_sub_epi8(self, _mm512_set1_epi8(shift as i8));
            _mm512_cmpgt_epu8_mask(shifted, _mm512_set1_epi8(limit as i8))
        }
    }

    #[inline(always)]
    unsafe fn among(self, words: &[u32]) -> u64 {
        let table: __m256i = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..8]));
        // SAFETY: the caller vouches for AVX-512.
        unsafe {
            // The table stands twice, so the bit that the shift brings in from the next lane is harmless.
            let byte = _mm512_permutexvar_epi8(_mm512_srli_epi16::<3>(self), _mm512_broadcast_i64x4(table));
            _mm512_test_epi8_mask(byte, _mm512_permutexvar_epi8(self, _mm512_set1_epi64(BIT_OF_LANE)))
        }
    }

    #[inline(always)]
    unsafe fn advance(self, turns: u64, here: u8, right: u8) -> Self {
        // SAFETY: the caller vouches for AVX-512.
        unsafe {
            let moves = _mm512_mask_cmpeq_epi8_mask(turns, self, _mm512_set1_epi8(here as i8));
            _mm512_mask_mov_epi8(self, moves, _mm512_set1_epi8(right as i8))
        }
    }

    #[inline(always)]
    unsafe fn test_wide(bins: &[u16], test: &Test) -> u64 {
        let [low, high]: [__m512i; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(bins));
        // SAFETY: the caller vouches for AVX-512.
        unsafe { u64::from(test_words(low, test)) | u64::from(test_words(high, test)) << 32 }
    }
}

/// Tests 32 wide bins. Needs AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn test_words(bins: __m512i, test: &Test) -> u32 {
    // SAFETY: the caller vouches for AVX-512. Masked loads read only the words that the slice has.
    unsafe {
        match test {
            &Test::Above { shift, limit } => {
                let shifted = _mm512_sub_epi16(bins, _mm512_set1_epi16(shift as i16));
                _mm512_cmpgt_epu16_mask(shifted, _mm512_set1_epi16(limit as i16))
            }
            Test::Among(words) => {
                let (entry, page) = (_mm512_srli_epi16::<4>(bins), _mm512_srli_epi16::<9>(bins));
                let mut found = _mm512_setzero_si512();
                for (number, words) in words.chunks(16).enumerate() {
                    let table =
                        _mm512_maskz_loadu_epi32(((1u32 << words.len()) - 1) as u16, words.as_ptr().cast());
                    let on_page = _mm512_cmpeq_epi16_mask(page, _mm512_set1_epi16(number as i16));
                    found = _mm512_mask_permutexvar_epi16(found, on_page, entry, table);
                }
                _mm512_test_epi16_mask(_mm512_shrdv_epi16(found, found, bins), _mm512_set1_epi16(1))
            }
        }
    }
}

/// Rough cycles per row that `step` costs on `path`.
pub(super) fn cost(path: VectorPath, test: &Test, wide: bool) -> f32 {
    let lanes = (16 << path as u32) as f32;
    match (test, wide, path) {
        (Test::Above { .. }, false, _) => 1.3 / lanes,
        (Test::Above { .. }, true, _) => 4.0 / lanes,
        (Test::Among(_), false, VectorPath::Avx2 | VectorPath::Avx512) => 2.5 / lanes,
        (Test::Among(words), true, VectorPath::Avx512) => (6.0 + words.len() as f32 / 5.0) / lanes,
        (Test::Among(_), ..) => 1.5,
    }
}

/// Writes the leaf of each row from `first_row` on. Both that and `leaves` cover whole strips.
pub(super) fn find_leaves(
    path: VectorPath,
    steps: &[Step],
    columns: &[&Bins],
    first_row: usize,
    leaves: &mut [u8],
) {
    debug_assert!(first_row.is_multiple_of(STRIP) && leaves.len().is_multiple_of(STRIP));
    on_path(
        path,
        #[inline(always)]
        // SAFETY: `on_path` passes only a path that the CPU supports.
        |path| unsafe {
            match path {
                #[cfg(target_arch = "x86_64")]
                VectorPath::Avx512 => sweep::<__m512i>(steps, columns, first_row, leaves),
                #[cfg(target_arch = "x86_64")]
                VectorPath::Avx2 => sweep::<__m256i>(steps, columns, first_row, leaves),
                _ => sweep::<[u8; 16]>(steps, columns, first_row, leaves),
            }
        },
    );
}

#[inline(always)]
unsafe fn sweep<V: Bytes>(steps: &[Step], columns: &[&Bins], first_row: usize, leaves: &mut [u8]) {
    let lanes = size_of::<V>();
    for (number, leaves) in leaves.chunks_exact_mut(HELD * lanes).enumerate() {
        let rows = first_row + number * HELD * lanes..first_row + (number + 1) * HELD * lanes;
        let mut held = [V::zeroed(); HELD];
        for step in steps {
            let (here, right) = (step.first_leaf as u8, step.right_leaf as u8);
            macro_rules! advance {
                ($bins:ident => $turns:expr) => {{
                    let bins = &$bins[rows.clone()];
                    for (vector, held) in held.iter_mut().enumerate() {
                        let $bins = &bins[vector * lanes..][..lanes];
                        // SAFETY: the caller vouches for `V`'s instructions.
                        *held = unsafe { held.advance($turns, here, right) };
                    }
                }};
            }
            match (columns[step.column as usize].slice(), &step.test) {
                (BinSlice::Narrow(bins), &Test::Above { shift, limit }) => {
                    advance!(bins => bytemuck::pod_read_unaligned::<V>(bins).above(shift as u8, limit as u8));
                }
                (BinSlice::Narrow(bins), Test::Among(words)) => {
                    advance!(bins => bytemuck::pod_read_unaligned::<V>(bins).among(words));
                }
                (BinSlice::Wide(bins), test) => advance!(bins => V::test_wide(bins, test)),
            }
        }
        for (leaves, held) in leaves.chunks_exact_mut(lanes).zip(held) {
            leaves.copy_from_slice(bytemuck::bytes_of(&held));
        }
    }
}

/// Adds `values[leaves[i]]` to `scores[i]`. `values` is padded to a power of two, from 32 to 256.
pub(super) fn add_values(path: VectorPath, values: &[f32], leaves: &[u8], scores: &mut [f32]) {
    let leaves = &leaves[..scores.len()];
    let done = on_path(
        path,
        #[inline(always)]
        |path| match path {
            // SAFETY: `on_path` passes only a path that the CPU supports.
            #[cfg(target_arch = "x86_64")]
            VectorPath::Avx512 => unsafe {
                match values.len() {
                    32 => add_by_sixteens(&values[..32], leaves, scores),
                    64 => add_by_sixteens(&values[..64], leaves, scores),
                    128 => add_by_sixteens(&values[..128], leaves, scores),
                    _ => add_by_sixteens(&values[..256], leaves, scores),
                }
            },
            _ => 0,
        },
    );
    let mut table = [0.0; 256];
    if done < scores.len() {
        table[..values.len()].copy_from_slice(values);
    }
    for (score, &leaf) in scores[done..].iter_mut().zip(&leaves[done..]) {
        *score += table[usize::from(leaf)];
    }
}

/// Returns how many rows it has done. Needs AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn add_by_sixteens(values: &[f32], leaves: &[u8], scores: &mut [f32]) -> usize {
    for (scores, &leaves) in scores.as_chunks_mut::<16>().0.iter_mut().zip(leaves.as_chunks::<16>().0) {
        // SAFETY: the caller vouches for AVX-512.
        *scores = bytemuck::cast(unsafe {
            _mm512_add_ps(
                bytemuck::cast(*scores),
                look_up(values, _mm512_cvtepu8_epi32(bytemuck::cast(leaves))),
            )
        });
    }
    scores.len() / 16 * 16
}

/// `table[index % table.len()]` in each lane, for a table of 32, 64, 128 or 256. Needs AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn look_up(table: &[f32], index: __m512i) -> __m512 {
    // SAFETY: the caller vouches for AVX-512.
    unsafe {
        let mut found = [_mm512_setzero_ps(); 8];
        let pages = table.as_chunks::<32>().0;
        for (found, &page) in found.iter_mut().zip(pages) {
            let [low, high]: [__m512; 2] = bytemuck::cast(page);
            *found = _mm512_permutex2var_ps(low, index, high);
        }
        for bit in 0..pages.len().ilog2() {
            let upper = _mm512_test_epi32_mask(index, _mm512_set1_epi32(32 << bit));
            for pair in 0..pages.len() >> (bit + 1) {
                found[pair] = _mm512_mask_mov_ps(found[2 * pair], upper, found[2 * pair + 1]);
            }
        }
        found[0]
    }
}
