//! Adding one 64-bit word per row into the cells that its bins name.

use super::bins::{BinSlice, Bins};
use super::rows::Rows;
use super::simd::prefetch;

/// How many columns share one pass over the rows. Their cells fit the first-level cache together.
pub(crate) const PANEL: usize = 4;

/// Rows between two rounds of prefetches.
const RUN: usize = 8;

/// Memory that will be needed next. A node's rows are scattered over a column, so the CPU would not
/// fetch it ahead by itself.
pub(crate) struct Ahead<'a> {
    present: &'a [u8],
    later: std::vec::IntoIter<&'a [u8]>,
    /// The bytes to fetch in each run. Fetching faster than need be would only wait for memory.
    step: usize,
}

impl<'a> Ahead<'a> {
    /// `regions` are to be fetched while `rows` rows are added.
    pub fn new(regions: Vec<&'a [u8]>, rows: usize) -> Self {
        let step = (RUN * regions.iter().map(|region| region.len()).sum::<usize>()).div_ceil(rows.max(1));
        Self { present: &[], later: regions.into_iter(), step }
    }

    /// Where to fetch from, by what step of at most `most`, and for how many of `runs` runs that lasts.
    #[inline(always)]
    fn take(&mut self, runs: usize, most: usize) -> (*const u8, usize, usize) {
        if self.present.is_empty() {
            self.present = self.later.find(|region| !region.is_empty()).unwrap_or_default();
        }
        let (start, left, step) = (self.present.as_ptr(), self.present.len(), self.step.min(most));
        if left == 0 {
            return (std::ptr::from_ref(self).cast(), 0, runs);
        }
        let runs = runs.min(left.div_ceil(step));
        self.present = &self.present[left.min(runs * step)..];
        (start, step, runs)
    }
}

/// Adds `words[i]` to the cell for row `i` of `rows`, in each of `columns` that `panel` names. Those are
/// all narrow or all wide, and `cells` has an equal share for each: 256 cells for a narrow one.
pub(crate) fn accumulate(
    rows: Rows,
    words: &[i64],
    columns: &[Bins],
    panel: &[usize],
    cells: &mut [i64],
    ahead: &mut Ahead,
) {
    let column = |number: usize| &columns[number];
    match *panel {
        [a] => of_either_width(rows, words, [a].map(column), cells, ahead),
        [a, b] => of_either_width(rows, words, [a, b].map(column), cells, ahead),
        [a, b, c] => of_either_width(rows, words, [a, b, c].map(column), cells, ahead),
        [a, b, c, d] => of_either_width(rows, words, [a, b, c, d].map(column), cells, ahead),
        _ => unreachable!("a panel has 1 to {PANEL} columns"),
    }
}

#[inline(never)]
fn of_either_width<const N: usize>(
    rows: Rows,
    words: &[i64],
    columns: [&Bins; N],
    cells: &mut [i64],
    ahead: &mut Ahead,
) {
    match columns[0].slice() {
        BinSlice::Narrow(_) => {
            add_words(rows, words, columns.map(Bins::narrow), &mut cells[..N * 256], 256, ahead)
        }
        BinSlice::Wide(_) => add_words(rows, words, columns.map(Bins::wide), cells, cells.len() / N, ahead),
    }
}

#[inline(always)]
fn add_words<B: Copy + Into<usize>, const N: usize>(
    rows: Rows,
    words: &[i64],
    columns: [&[B]; N],
    cells: &mut [i64],
    stride: usize,
    ahead: &mut Ahead,
) {
    assert!(columns.iter().all(|column| column.len() >= rows.bound) && words.len() == rows.ids.len());
    let add = |id: usize, word: i64| {
        // SAFETY: `id < bound`, and no column is shorter than that. The read is volatile to keep it a plain load.
        let bins = columns.map(|column| unsafe { column.as_ptr().add(id).read_volatile() });
        for (column, bin) in bins.into_iter().enumerate() {
            let cell = &mut cells[column * stride + bin.into()];
            *cell = cell.wrapping_add(word);
        }
    };
    match rows.unbroken() {
        Some(range) => in_runs::<1>(words, |place| range.start + place, add, ahead),
        // SAFETY: `in_runs` passes only places in `words`, which is as long as the ids.
        None => in_runs::<2>(words, |place| unsafe { *rows.ids.get_unchecked(place) }.into(), add, ahead),
    }
}

/// Calls `add` with the `id` at each place of `words`, and fetches up to `LINES` cache lines ahead for each run.
#[inline(always)]
fn in_runs<const LINES: usize>(
    words: &[i64],
    id: impl Fn(usize) -> usize,
    mut add: impl FnMut(usize, i64),
    ahead: &mut Ahead,
) {
    let (mut runs, mut place) = (words.as_chunks::<RUN>().0, 0);
    while !runs.is_empty() {
        let (mut address, step, count) = ahead.take(runs.len(), 64 * LINES);
        let taken;
        (taken, runs) = runs.split_at(count);
        for words in taken {
            (0..LINES).for_each(|line| prefetch(address.wrapping_add(step * line / LINES)));
            (0..RUN).for_each(|row| add(id(place + row), words[row]));
            (address, place) = (address.wrapping_add(step), place + RUN);
        }
    }
    (place..words.len()).for_each(|place| add(id(place), words[place]));
}
