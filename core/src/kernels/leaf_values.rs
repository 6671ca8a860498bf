//! Adding the values of the leaves that rows have reached to their scores.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::simd::{VectorPath, on_path};

/// Adds `values[leaves[i]]` to `scores[i]`. `values` is padded to a power of two, from 32 to 256.
pub(super) fn add_values(path: VectorPath, values: &[f32], leaves: &[u8], scores: &mut [f32]) {
    let leaves = &leaves[..scores.len()];
    on_path(
        path,
        #[inline(always)]
        |path| match values.len() {
            32 => add_from(path, &values[..32], leaves, scores),
            64 => add_from(path, &values[..64], leaves, scores),
            128 => add_from(path, &values[..128], leaves, scores),
            _ => add_from(path, &values[..256], leaves, scores),
        },
    );
}

/// `path` must come from [`on_path`].
#[inline(always)]
fn add_from(path: VectorPath, values: &[f32], leaves: &[u8], scores: &mut [f32]) {
    // SAFETY: the index is within `values`. The read is volatile to keep it a plain load.
    let value = |leaf: u8| unsafe { values.as_ptr().add(usize::from(leaf) % values.len()).read_volatile() };
    let ((groups, rest), (group_leaves, rest_leaves)) =
        (scores.as_chunks_mut::<16>(), leaves.as_chunks::<16>());
    for (scores, leaves) in groups.iter_mut().zip(group_leaves) {
        let found: [f32; 16] = match path {
            // SAFETY: `on_path` passes only a path that the CPU supports.
            #[cfg(target_arch = "x86_64")]
            VectorPath::Avx512 => unsafe {
                bytemuck::cast(look_up(values, _mm512_cvtepu8_epi32(bytemuck::cast(*leaves))))
            },
            _ => leaves.map(value),
        };
        scores.iter_mut().zip(found).for_each(|(score, found)| *score += found);
    }
    rest.iter_mut().zip(rest_leaves).for_each(|(score, &leaf)| *score += value(leaf));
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
