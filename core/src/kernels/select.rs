//! Copying some of a block's rows out of its columns.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::bins::{BinSlice, Bins};
use super::rows::{RowOrder, Rows};
use super::simd::{VectorPath, on_path, prefetch};

/// The marked rows of a block, both as a list and as a bit for each row.
#[derive(Default)]
pub(crate) struct Selection {
    order: RowOrder,
    masks: Vec<u64>,
}

impl Selection {
    pub fn mark(&mut self, marks: &[bool]) {
        self.order.select(marks, &mut self.masks);
    }

    fn rows(&self) -> Rows<'_> {
        self.order.rows(0..self.order.len())
    }

    pub fn ids(&self) -> &[u16] {
        self.rows().ids()
    }

    pub fn copy_pairs(&self, source: &[[f32; 2]], out: &mut Vec<[f32; 2]>) {
        out.resize(self.order.len(), [0.0; 2]);
        self.rows().gather(source, out);
    }

    pub fn copy_bins(&self, source: &Bins, out: &mut Bins) {
        // A whole vector is stored at each step, so the last needs room past the rows.
        out.reshape_like(source, self.order.len() + 64);
        let BinSlice::Narrow(bins) = source.slice() else {
            return self.rows().gather(source.wide(), out.wide_mut());
        };
        let out = out.narrow_mut();
        on_path(
            VectorPath::current(),
            #[inline(always)]
            |path| match path {
                #[cfg(target_arch = "x86_64")]
                VectorPath::Avx512 => {
                    let mut filled = 0;
                    for (bins, &mask) in bins.as_chunks::<64>().0.iter().zip(&self.masks) {
                        prefetch(bins.as_ptr().wrapping_add(2048));
                        // SAFETY: `on_path` passes only a path that the CPU supports.
                        let kept = unsafe { _mm512_maskz_compress_epi8(mask, bytemuck::cast(*bins)) };
                        out[filled..][..64].copy_from_slice(bytemuck::bytes_of(&kept));
                        filled += mask.count_ones() as usize;
                    }
                }
                _ => self.rows().gather(bins, out),
            },
        );
    }
}
