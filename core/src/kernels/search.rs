//! Finding the bins of many `f32` values among at most 255 cuts.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::simd::{VectorPath, on_path};

/// Cuts laid out for each path. NaN pads them, since no value is at or above it.
#[derive(Debug)]
pub(crate) struct SearchTable {
    sorted: [f32; 256],
    /// The cuts as a binary heap: entry `i` has the children `2i` and `2i + 1`.
    #[cfg(target_arch = "x86_64")]
    heap: [f32; 256],
}

impl SearchTable {
    pub const MAX_CUTS: usize = 255;

    pub fn new(cuts: &[f32]) -> Self {
        let mut sorted = [f32::NAN; 256];
        sorted[..Self::MAX_CUTS][..cuts.len()].copy_from_slice(cuts);
        Self {
            sorted,
            #[cfg(target_arch = "x86_64")]
            heap: std::array::from_fn(|entry| {
                let level = entry.max(1).ilog2();
                sorted[((2 * (entry.max(1) - (1 << level)) + 1) << (7 - level)) - 1]
            }),
        }
    }

    /// Writes 0 for NaN, and otherwise 1 plus the number of cuts at or below the value.
    pub fn search(&self, values: &[f32], bins: &mut [u16]) {
        self.search_on(VectorPath::current(), values, bins);
    }

    fn search_on(&self, path: VectorPath, values: &[f32], bins: &mut [u16]) {
        let (groups, rest) = values.as_chunks::<16>();
        let (group_bins, rest_bins) = bins[..values.len()].as_chunks_mut::<16>();
        for (&value, bin) in rest.iter().zip(rest_bins) {
            [*bin] = self.bisect(&[value]);
        }
        on_path(
            path,
            #[inline(always)]
            |path| {
                for (values, bins) in groups.iter().zip(group_bins) {
                    *bins = match path {
                        // SAFETY: `on_path` passes only a path that the CPU supports.
                        #[cfg(target_arch = "x86_64")]
                        VectorPath::Avx512 => unsafe { self.descend_heap(values) },
                        // SAFETY: as above.
                        #[cfg(target_arch = "x86_64")]
                        VectorPath::Avx2 => unsafe { self.count_by_sixteens(values) },
                        _ => self.bisect(values),
                    };
                }
            },
        );
    }

    /// Several binary searches in step, so that their loads overlap.
    #[inline(always)]
    fn bisect<const N: usize>(&self, values: &[f32; N]) -> [u16; N] {
        let mut below = [0u8; N];
        for step in [128, 64, 32, 16, 8, 4, 2, 1] {
            for (below, &value) in below.iter_mut().zip(values) {
                let passed = value >= self.sorted[usize::from(*below + (step - 1))];
                *below += u8::from(passed) * step;
            }
        }
        std::array::from_fn(|i| if values[i].is_nan() { 0 } else { u16::from(below[i]) + 1 })
    }

    /// Sixteen searches at once, with the whole heap in registers. Needs AVX-512.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn descend_heap(&self, values: &[f32; 16]) -> [u16; 16] {
        // SAFETY: the caller vouches for the instructions, and no memory is touched through pointers.
        unsafe {
            let values: __m512 = bytemuck::cast(*values);
            let mut entry = _mm512_set1_epi32(1);
            macro_rules! descend {
($($level:expr),*) => {$(
let passed = _mm512_cmp_ps_mask::<_CMP_GE_OQ>(values, super::leaf_values::look_up(&self.heap[$level], entry));
entry = _mm512_add_epi32(entry, entry);
entry = _mm512_mask_add_epi32(entry, passed, entry, _mm512_set1_epi32(1));
)*};
}
            // Written out, so that each table's length is a constant.
            descend!(0..32, 0..32, 0..32, 0..32, 0..32, 32..64, 64..128, 128..256);
            let present = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(values, values);
            bytemuck::cast(_mm512_cvtepi32_epi16(_mm512_maskz_sub_epi32(
                present,
                entry,
                _mm512_set1_epi32(255),
            )))
        }
    }

    /// Compares each value with every sixteenth cut, then with the sixteen that are left. Needs AVX2.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn count_by_sixteens(&self, values: &[f32; 16]) -> [u16; 16] {
        let runs = self.sorted.as_chunks::<16>().0;
        // The heap's first four levels are every sixteenth cut, in an order that a count ignores.
        let mut ends: [f32; 16] = std::array::from_fn(|entry| self.heap[entry]);
        ends[0] = f32::NAN;
        let mut bins = [0; 16];
        for (bin, &value) in bins.iter_mut().zip(values) {
            // SAFETY: the caller vouches for the instructions.
            let below = unsafe {
                let run = count_at_or_below(&ends, value) % 16;
                16 * run + count_at_or_below(&runs[run], value)
            };
            *bin = below as u16 + u16::from(!value.is_nan());
        }
        bins
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn count_at_or_below(cuts: &[f32; 16], value: f32) -> usize {
    let [low, high]: [__m256; 2] = bytemuck::cast(*cuts);
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let value = _mm256_set1_ps(value);
        let low = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_GE_OQ>(value, low));
        let high = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_GE_OQ>(value, high));
        _mm256_movemask_epi8(_mm256_packs_epi32(low, high)).count_ones() as usize / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::derive;

    #[test]
    fn every_path_counts_the_cuts_at_or_below() {
        for count in [0, 1, 15, 16, 17, 100, 254, 255] {
            let cuts: Vec<f32> = (0..count).map(|i| i as f32 - 20.0).collect();
            let mut values = vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0];
            values.extend((0..2001).map(|i| (derive(count, i) % 600) as f32 / 2.0 - 30.0));
            let naive =
                |&x: &f32| if x.is_nan() { 0 } else { 1 + cuts.iter().filter(|&&c| c <= x).count() as u16 };
            for path in VectorPath::ALL {
                let mut bins = vec![9; values.len()];
                SearchTable::new(&cuts).search_on(path, &values, &mut bins);
                assert_eq!(bins, values.iter().map(naive).collect::<Vec<_>>(), "{path:?}, {count} cuts");
            }
        }
    }
}
