//! Adding one 64-bit word per row into the cells that its bins name.

use super::bins::{BinSlice, Bins};
use super::rows::Rows;
use super::simd::prefetch;

/// How many columns share one pass over the rows. Their cells fit the first-level cache together.
pub(crate) const PANEL: usize = 4;

/// Rows between two rounds of prefetches.
const RUN: usize = 16;

/// The columns that will be summed next, and how far they have been fetched. A node's rows are
/// scattered over a column, so the CPU would not fetch it ahead by itself.
pub(crate) struct Ahead<'a> {
    columns: [&'a [u8]; PANEL],
    fetched: usize,
}

impl<'a> Ahead<'a> {
    pub fn new(columns: impl Iterator<Item = &'a Bins> + Clone) -> Self {
        let mut columns = columns.map(Bins::narrow).cycle();
        Self { columns: std::array::from_fn(|_| columns.next().unwrap_or_default()), fetched: 0 }
    }
}

/// Adds `words[i]` to each column's cell for row `i` of `rows`. The columns are all narrow or all
/// wide, and `cells` has an equal share for each: 256 cells for a narrow one.
pub(crate) fn accumulate(rows: Rows, words: &[i64], columns: &[&Bins], cells: &mut [i64], ahead: &mut Ahead) {
    match *columns {
        [a] => of_either_width(rows, words, [a], cells, ahead),
        [a, b] => of_either_width(rows, words, [a, b], cells, ahead),
        [a, b, c] => of_either_width(rows, words, [a, b, c], cells, ahead),
        [a, b, c, d] => of_either_width(rows, words, [a, b, c, d], cells, ahead),
        _ => unreachable!("a panel has 1 to {PANEL} columns"),
    }
}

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
    let mut add = |id: u16, word: i64| {
        // SAFETY: `id < bound`, and no column is shorter than that.
        let bins = columns.map(|column| unsafe { *column.get_unchecked(usize::from(id)) });
        for (column, bin) in bins.into_iter().enumerate() {
            let cell = &mut cells[column * stride + bin.into()];
            *cell = cell.wrapping_add(word);
        }
    };
    let runs = rows.ids.as_chunks::<RUN>().0.iter().zip(words.as_chunks::<RUN>().0);
    let runs = runs.take(ahead.columns[0].len().saturating_sub(ahead.fetched) / 64);
    let done = RUN * runs.len();
    for (ids, words) in runs {
        ahead.columns.iter().for_each(|column| prefetch(column.as_ptr().wrapping_add(ahead.fetched)));
        ahead.fetched += 64;
        ids.iter().zip(words).for_each(|(&id, &word)| add(id, word));
    }
    rows.ids[done..].iter().zip(&words[done..]).for_each(|(&id, &word)| add(id, word));
}
