//! Copying some of a block's rows out of its columns.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::bins::{BinSlice, Bins};
use super::rows::{RowOrder, Rows};
#[cfg(target_arch = "x86_64")]
use super::simd::prefetch;
use super::simd::{VectorPath, on_path};

/// Memory yields a third more to this many reads side by side than to one.
const STREAMS: usize = 4;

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

    /// Copies the `wanted` columns of `sources`, which are distinct, to the same places in `outs`.
    pub fn copy_bins(&self, sources: &[Bins], wanted: &[usize], outs: &mut [Bins]) {
        let mut narrow = Vec::new();
        for &column in wanted {
            let (source, out) = (&sources[column], &mut outs[column]);
            // A whole vector is stored at each step, so the last needs room past the rows.
            out.reshape(source.row_bytes(), self.order.len() + 64);
            match source.slice() {
                BinSlice::Wide(bins) => self.rows().gather(bins, out.wide_mut()),
                BinSlice::Narrow(_) => narrow.push(column),
            }
        }
        let (fours, rest) = narrow.as_chunks::<STREAMS>();
        fours.iter().for_each(|&columns| self.copy_narrow(sources, columns, outs));
        rest.iter().for_each(|&column| self.copy_narrow(sources, [column], outs));
    }

    fn copy_narrow<const N: usize>(&self, sources: &[Bins], columns: [usize; N], outs: &mut [Bins]) {
        let sources = columns.map(|column| sources[column].narrow());
        let outs = outs.get_disjoint_mut(columns).expect("they are distinct").map(Bins::narrow_mut);
        on_path(
            VectorPath::current(),
            #[inline(always)]
            |path| match path {
                #[cfg(target_arch = "x86_64")]
                VectorPath::Avx512 => {
                    let (mut outs, mut filled) = (outs, 0);
                    for (line, &mask) in self.masks.iter().enumerate().take(sources[0].len() / 64) {
                        for (source, out) in sources.iter().zip(&mut outs) {
                            let bins = &source.as_chunks::<64>().0[line];
                            prefetch(bins.as_ptr().wrapping_add(1024));
                            // SAFETY: `on_path` passes only a path that the CPU supports.
                            let kept = unsafe { _mm512_maskz_compress_epi8(mask, bytemuck::cast(*bins)) };
                            out[filled..][..64].copy_from_slice(bytemuck::bytes_of(&kept));
                        }
                        filled += mask.count_ones() as usize;
                    }
                }
                _ => self.rows().gather_several(sources, outs),
            },
        );
    }
}
