//! A column of bin numbers, and the tests that splits make on one.

use bytemuck::{Pod, Zeroable};

/// Columns are padded to a multiple of this many rows, so vector loops need no remainder.
pub(crate) const STRIP: usize = 512;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// One bin number per row: a byte where that is enough, otherwise two.
#[derive(Default)]
pub(crate) struct Bins {
    lines: Vec<CacheLine>,
    wide: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum BinSlice<'a> {
    Narrow(&'a [u8]),
    Wide(&'a [u16]),
}

impl Bins {
    /// The bytes per row of a column with `bins` bins.
    pub fn width(bins: usize) -> usize {
        if bins > 256 { 2 } else { 1 }
    }

    pub fn zeros(rows: usize, bins: usize) -> Self {
        let lines = rows.next_multiple_of(STRIP) * Self::width(bins) / size_of::<CacheLine>();
        Self { lines: bytemuck::zeroed_vec(lines), wide: Self::width(bins) == 2 }
    }

    pub fn filled(rows: usize, bins: usize, bin: u16) -> Self {
        let mut column = Self::default();
        column.refill(rows, bins, bin);
        column
    }

    /// Becomes a column with `bin` in every row.
    pub fn refill(&mut self, rows: usize, bins: usize, bin: u16) {
        self.wide = Self::width(bins) == 2;
        let line = if self.wide { bytemuck::must_cast([bin; 32]) } else { CacheLine([bin as u8; 64]) };
        self.lines.clear();
        self.lines.resize(rows.next_multiple_of(STRIP) * Self::width(bins) / size_of::<CacheLine>(), line);
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, bin: u16) {
        if self.wide {
            self.wide_mut()[row] = bin;
        } else {
            self.narrow_mut()[row] = bin as u8;
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.lines[..])
    }

    #[inline(always)]
    pub fn row_bytes(&self) -> usize {
        1 + usize::from(self.wide)
    }

    /// All rows, padding included.
    #[inline(always)]
    pub fn slice(&self) -> BinSlice<'_> {
        if self.wide { BinSlice::Wide(self.wide()) } else { BinSlice::Narrow(self.narrow()) }
    }

    /// The rows of a column of at most 256 bins.
    #[inline(always)]
    pub fn narrow(&self) -> &[u8] {
        bytemuck::must_cast_slice(&self.lines)
    }

    /// The rows of a column of more than 256 bins.
    pub fn wide(&self) -> &[u16] {
        bytemuck::must_cast_slice(&self.lines)
    }

    pub fn wide_mut(&mut self) -> &mut [u16] {
        bytemuck::must_cast_slice_mut(&mut self.lines)
    }

    /// Makes room for `rows` bins of `row_bytes` each. What they hold is left to chance.
    pub fn reshape(&mut self, row_bytes: usize, rows: usize) {
        self.wide = row_bytes == 2;
        let lines = rows.next_multiple_of(STRIP) * self.row_bytes() / size_of::<CacheLine>();
        self.lines.reserve_exact(lines.saturating_sub(self.lines.len()));
        self.lines.resize(lines.max(self.lines.len()), CacheLine([0; 64]));
    }

    pub fn narrow_mut(&mut self) -> &mut [u8] {
        bytemuck::must_cast_slice_mut(&mut self.lines)
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> u16 {
        match self.slice() {
            BinSlice::Narrow(bins) => bins[row].into(),
            BinSlice::Wide(bins) => bins[row],
        }
    }

    /// A bit for each of the 64 rows from `first_row` on, set if the row turns right.
    #[inline(always)]
    pub fn turns_right(&self, test: &Test, first_row: usize) -> u64 {
        #[inline(always)]
        fn bits<T: Copy + Into<u16>>(bins: &[T], test: &Test) -> u64 {
            let mut flags = [0u8; 64];
            flags
                .iter_mut()
                .zip(&bins[..64])
                .for_each(|(flag, &bin)| *flag = test.turns_right(bin.into()).into());
            // The product gathers the low bit of each of eight bytes in its top byte.
            let gather =
                |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            flags.as_chunks().0.iter().rfold(0, |bits, eight| bits << 8 | gather(eight))
        }
        match self.slice() {
            BinSlice::Narrow(bins) => bits(&bins[first_row..], test),
            BinSlice::Wide(bins) => bits(&bins[first_row..], test),
        }
    }

    pub fn write(&mut self, first_row: usize, bins: &[u16]) {
        if self.wide {
            self.wide_mut()[first_row..][..bins.len()].copy_from_slice(bins);
        } else {
            for (cell, &bin) in self.narrow_mut()[first_row..][..bins.len()].iter_mut().zip(bins) {
                *cell = bin as u8;
            }
        }
    }
}

/// Decides from a row's bin whether it turns right.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    /// Right if `bin - shift > limit`, wrapping in the column's width. A shift of 1 makes bin 0,
    /// the missing values, the largest.
    Above { shift: u16, limit: u16 },
    /// Right if the bin's bit is set. The bits cover at least 256 bins; any beyond them go left.
    Among(Box<[u32]>),
}

impl Test {
    pub fn among(bins: impl Iterator<Item = usize>) -> Self {
        let mut words = vec![0; 8];
        for bin in bins {
            words.resize(words.len().max(bin / 32 + 1), 0);
            words[bin / 32] |= 1 << (bin % 32);
        }
        Self::Among(words.into())
    }

    #[inline(always)]
    pub fn turns_right(&self, bin: u16) -> bool {
        match self {
            Self::Above { shift, limit } => bin.wrapping_sub(*shift) > *limit,
            Self::Among(words) => has_bit(words, bin),
        }
    }
}

#[inline(always)]
pub(super) fn has_bit(words: &[u32], bin: u16) -> bool {
    let word = words.get(usize::from(bin / 32));
    (std::hint::select_unpredictable(word.is_some(), word, Some(&0)).unwrap_or(&0) >> (bin % 32)) & 1 == 1
}
