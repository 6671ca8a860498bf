//! A block's rows, listed so that each tree node's rows stand together in ascending order.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::ops::Range;

use super::bins::{BinSlice, Bins, Test, has_bit};
#[cfg(target_arch = "x86_64")]
use super::bytes::Bytes;
use super::simd::{VectorPath, on_path};

/// Row numbers are 16 bits, and four columns of this many rows stay in the second-level cache.
pub(crate) const MAX_BLOCK_ROWS: usize = 32_768;

/// Invariant: every id is below `bound`.
#[derive(Default)]
pub(crate) struct RowOrder {
    ids: Vec<u16>,
    bound: usize,
}

/// Some rows of a block. Invariant: every id is below `bound`.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(super) ids: &'a [u16],
    pub(super) bound: usize,
}

impl RowOrder {
    /// Lists all of `rows`.
    pub fn reset(&mut self, rows: Range<usize>) {
        assert!(rows.end <= MAX_BLOCK_ROWS);
        self.bound = rows.end;
        self.ids.clear();
        self.ids.extend(rows.start as u16..rows.end as u16);
    }

    /// Lists the rows that are marked in `keep`, and leaves the marks in `masks` as bits.
    pub fn select(&mut self, keep: &[bool], masks: &mut Vec<u64>) {
        assert!(keep.len() <= MAX_BLOCK_ROWS);
        // The product gathers the low bits of eight bytes in the top byte.
        let byte =
            |marks: [u8; 8]| (u64::from_le_bytes(marks).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        let (whole, rest) = bytemuck::must_cast_slice::<bool, u8>(keep).as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        masks.clear();
        self.bound = keep.len();
        self.ids.resize(keep.len() + 64, 0);
        let mut kept = 0;
        on_path(
            VectorPath::current(),
            #[inline(always)]
            |path| {
                for (number, marks) in whole.iter().chain([&last]).enumerate() {
                    let (first, out) = (64 * number as u16, &mut self.ids[kept..][..64]);
                    let mask = match path {
                        // SAFETY: `on_path` passes only a path that the CPU supports.
                        #[cfg(target_arch = "x86_64")]
                        VectorPath::Avx512 => unsafe { list_marked(marks, first, out) },
                        _ => {
                            let mask =
                                u64::from_le_bytes(bytemuck::must_cast::<_, [[u8; 8]; 8]>(*marks).map(byte));
                            let mut rest = mask;
                            for id in &mut out[..mask.count_ones() as usize] {
                                (*id, rest) = (first + rest.trailing_zeros() as u16, rest & (rest - 1));
                            }
                            mask
                        }
                    };
                    masks.push(mask);
                    kept += mask.count_ones() as usize;
                }
            },
        );
        self.ids.truncate(kept);
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn rows(&self, range: Range<usize>) -> Rows<'_> {
        Rows { ids: &self.ids[range], bound: self.bound }
    }

    /// Moves the rows of `range` that turn right behind the others, and returns where they start.
    pub fn partition(
        &mut self,
        range: Range<usize>,
        column: &Bins,
        test: &Test,
        spare: &mut Vec<u16>,
    ) -> usize {
        #[cfg(target_arch = "x86_64")]
        if range.len() >= 64 && VectorPath::current() == VectorPath::Avx512 {
            assert!(column.narrow().len() >= self.bound * column.row_bytes());
            spare.resize(spare.len().max(range.len() + 64), 0);
            let ids = &mut self.ids[range.clone()];
            // SAFETY: the current path is one that the CPU supports, and the column covers every id.
            return range.start
                + on_path(
                    VectorPath::Avx512,
                    #[inline(always)]
                    |_| unsafe { partition_by_vectors(ids, column, test, spare) },
                );
        }
        match (column.slice(), test) {
            (BinSlice::Narrow(bins), _) if range.len() >= 1024 => {
                let table: [bool; 256] = std::array::from_fn(|bin| test.turns_right(bin as u16));
                self.partition_by(range, bins, spare, |bin| table[usize::from(bin)])
            }
            (BinSlice::Narrow(bins), Test::Among(words)) => {
                self.partition_by(range, bins, spare, |bin| has_bit(words, bin.into()))
            }
            (BinSlice::Narrow(bins), &Test::Above { shift, limit }) => {
                self.partition_by(range, bins, spare, |bin| u16::from(bin).wrapping_sub(shift) > limit)
            }
            (BinSlice::Wide(bins), _) => self.partition_by(range, bins, spare, |bin| test.turns_right(bin)),
        }
    }

    #[inline(always)]
    fn partition_by<B: Copy>(
        &mut self,
        range: Range<usize>,
        bins: &[B],
        spare: &mut Vec<u16>,
        turns_right: impl Fn(B) -> bool,
    ) -> usize {
        assert!(bins.len() >= self.bound);
        let ids = &mut self.ids[range.clone()];
        spare.resize(spare.len().max(ids.len()), 0);
        let mut rights = 0;
        for position in 0..ids.len() {
            let id = ids[position];
            // SAFETY: `id < bound <= bins.len()`, and `rights <= position`, which is within `ids` and `spare`.
            unsafe {
                let right = turns_right(*bins.get_unchecked(usize::from(id)));
                *ids.get_unchecked_mut(position - rights) = id;
                *spare.get_unchecked_mut(rights) = id;
                rights += usize::from(right);
            }
        }
        let lefts = ids.len() - rights;
        ids[lefts..].copy_from_slice(&spare[..rights]);
        range.start + lefts
    }
}

/// Returns how many rows go left. Needs AVX-512, every id to be a row of `column`, and 64 more
/// places in `spare` than there are ids.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn partition_by_vectors(ids: &mut [u16], column: &Bins, test: &Test, spare: &mut [u16]) -> usize {
    const RUN: usize = 512;
    let (mut lefts, mut rights, mut bins) = (0, 0, [0u8; RUN]);
    for start in (0..ids.len()).step_by(RUN) {
        // Bins are fetched a run ahead of their use, since a vector load must wait for byte stores to land.
        let run = start..ids.len().min(start + RUN);
        macro_rules! fetch {
            ($source:expr, |$bin:ident| $byte:expr) => {
                for (byte, &id) in bins.iter_mut().zip(&ids[run.clone()]) {
                    // SAFETY: the caller vouches for the ids. The read is volatile to keep it a plain load.
                    let $bin = unsafe { $source.as_ptr().add(id.into()).read_volatile() };
                    *byte = $byte;
                }
            };
        }
        let test = match (column.slice(), test) {
            (BinSlice::Narrow(source), _) => {
                match (Rows { ids: &ids[run.clone()], bound: source.len() }).unbroken() {
                    Some(rows) => bins[..run.len()].copy_from_slice(&source[rows]),
                    None => fetch!(source, |bin| bin),
                }
                test
            }
            (BinSlice::Wide(source), Test::Among(words)) => {
                fetch!(source, |bin| has_bit(words, bin).into());
                &Test::Above { shift: 0, limit: 0 }
            }
            (BinSlice::Wide(source), &Test::Above { shift, limit }) => {
                fetch!(source, |bin| (bin.wrapping_sub(shift) > limit).into());
                &Test::Above { shift: 0, limit: 0 }
            }
        };
        for (first, &bins) in run.clone().step_by(64).zip(bins.as_chunks::<64>().0) {
            let (bins, present): (__m512i, _) =
                (bytemuck::cast(bins), u64::MAX >> (64 - (run.end - first).min(64)));
            // SAFETY: the caller vouches for AVX-512. Masked loads touch only ids that are present,
            // and masked stores only places of ids that have been read.
            unsafe {
                let turns = match test {
                    &Test::Above { shift, limit } => bins.above(shift as u8, limit as u8),
                    Test::Among(words) => bins.among(words),
                };
                for half in (0..2).map(|half| 32 * half) {
                    let (present, turns) = ((present >> half) as u32, (turns >> half) as u32);
                    let rows =
                        _mm512_maskz_loadu_epi16(present, ids.as_ptr().wrapping_add(first + half).cast());
                    let (left, right) = (present & !turns, present & turns);
                    let places = _bzhi_u32(u32::MAX, left.count_ones());
                    _mm512_mask_storeu_epi16(
                        ids.as_mut_ptr().add(lefts).cast(),
                        places,
                        _mm512_maskz_compress_epi16(left, rows),
                    );
                    let turned: [u16; 32] = bytemuck::cast(_mm512_maskz_compress_epi16(right, rows));
                    spare[rights..][..32].copy_from_slice(&turned);
                    (lefts, rights) =
                        (lefts + left.count_ones() as usize, rights + right.count_ones() as usize);
                }
            }
        }
    }
    ids[lefts..].copy_from_slice(&spare[..rights]);
    lefts
}

/// Writes the marked ones of the 64 rows from `first` on, and returns the marks as bits. Needs AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn list_marked(marks: &[u8; 64], first: u16, out: &mut [u16]) -> u64 {
    let lanes: __m512i = bytemuck::cast::<[u16; 32], _>(std::array::from_fn(|lane| lane as u16));
    // SAFETY: the caller vouches for AVX-512.
    unsafe {
        let mask = _mm512_test_epi8_mask(bytemuck::cast(*marks), _mm512_set1_epi8(1));
        for (half, start) in [(0, 0), (32, (mask as u32).count_ones() as usize)] {
            let ids = _mm512_add_epi16(lanes, _mm512_set1_epi16((first + half) as i16));
            let kept = _mm512_maskz_compress_epi16((mask >> half) as u32, ids);
            out[start..][..32].copy_from_slice(&bytemuck::cast::<_, [u16; 32]>(kept));
        }
        mask
    }
}

impl<'a> Rows<'a> {
    pub fn ids(self) -> &'a [u16] {
        self.ids
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        Self { ids: &self.ids[range], bound: self.bound }
    }

    /// The rows as a range, if none is missing between the first and the last.
    #[inline(always)]
    pub(super) fn unbroken(self) -> Option<Range<usize>> {
        let range = usize::from(*self.ids.first()?)..usize::from(*self.ids.last()?) + 1;
        (range.len() == self.ids.len()).then_some(range)
    }

    /// These rows' entries of `source`, copied to the front of `buffer` if need be.
    pub fn of<'s, T: Copy>(self, source: &'s [T], buffer: &'s mut [T]) -> &'s [T] {
        let Some(range) = self.unbroken() else {
            self.gather(source, buffer);
            return &buffer[..self.ids.len()];
        };
        &source[range]
    }

    /// Copies these rows' entries of `source` to the front of `out`.
    #[inline(always)]
    pub fn gather<T: Copy>(self, source: &[T], out: &mut [T]) {
        self.gather_several([source], [out]);
    }

    /// The same for several sources side by side.
    #[inline(always)]
    pub(super) fn gather_several<T: Copy, const N: usize>(self, sources: [&[T]; N], outs: [&mut [T]; N]) {
        assert!(sources.iter().all(|source| source.len() >= self.bound));
        let mut outs = outs.map(|out| &mut out[..self.ids.len()]);
        for (place, &id) in self.ids.iter().enumerate() {
            for (source, out) in sources.iter().zip(&mut outs) {
                // SAFETY: `id < bound <= source.len()`, and `out` is as long as the ids. The read is volatile to
                // keep the compiler from using gather instructions, which are slower than plain loads on most CPUs.
                unsafe { *out.get_unchecked_mut(place) = source.as_ptr().add(id.into()).read_volatile() };
            }
        }
    }
}
