//! A block's rows, listed so that each tree node's rows stand together in ascending order.

use std::ops::Range;

use super::bins::{BinSlice, Bins, Test, has_bit};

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

    /// Lists the rows that are marked in `keep`.
    pub fn select(&mut self, keep: &[bool]) {
        self.reset(0..keep.len());
        let mut kept = 0;
        for (row, &keep) in keep.iter().enumerate() {
            self.ids[kept] = row as u16;
            kept += usize::from(keep);
        }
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

impl<'a> Rows<'a> {
    pub fn ids(self) -> &'a [u16] {
        self.ids
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        Self { ids: &self.ids[range], bound: self.bound }
    }

    /// Copies these rows' entries of `source` to the front of `out`.
    #[inline(always)]
    pub fn gather<T: Copy>(self, source: &[T], out: &mut [T]) {
        assert!(source.len() >= self.bound);
        let out = &mut out[..self.ids.len()];
        if let (Some(&first), Some(&last)) = (self.ids.first(), self.ids.last())
            && usize::from(last.wrapping_sub(first)) + 1 == self.ids.len()
        {
            return out.copy_from_slice(&source[first.into()..=last.into()]);
        }
        for (out, &id) in out.iter_mut().zip(self.ids) {
            // SAFETY: `id < bound <= source.len()`. The read is volatile to keep the compiler from
            // using gather instructions, which are slower than plain loads on most CPUs.
            *out = unsafe { source.as_ptr().add(id.into()).read_volatile() };
        }
    }
}
