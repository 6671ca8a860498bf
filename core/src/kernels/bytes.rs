//! Testing a vector of one-byte bins on each path.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::Pod;

use super::bins::has_bit;

/// A vector of bytes. The methods may be called only where the CPU has the type's instructions.
pub(super) trait Bytes: Pod {
    /// Which lanes turn right.
    type Turns: Copy;

    unsafe fn above(self, shift: u8, limit: u8) -> Self::Turns;
    unsafe fn among(self, words: &[u32]) -> Self::Turns;
    /// Sets `bit` in the lanes that turn. It must be called for bits 0 to 7 in order, starting from zeros.
    unsafe fn mark(self, turns: Self::Turns, bit: usize) -> Self;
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
    unsafe fn mark(self, turns: Self, bit: usize) -> Self {
        std::array::from_fn(|lane| self[lane] | turns[lane] & 1 << bit)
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
    unsafe fn mark(self, turns: Self, _: usize) -> Self {
        // SAFETY: the caller vouches for AVX2. The mean shifts the marks down, and brings in the new one.
        unsafe { _mm256_avg_epu8(self, turns) }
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
    unsafe fn mark(self, turns: u64, bit: usize) -> Self {
        // SAFETY: the caller vouches for AVX-512.
        unsafe { _mm512_mask_add_epi8(self, turns, self, _mm512_set1_epi8(1 << bit)) }
    }
}
