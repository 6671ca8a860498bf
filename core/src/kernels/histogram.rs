//! Adding one 64-bit word per row into the cells that its bins name.

use super::bins::{BinSlice, Bins};
use super::rows::Rows;

/// How many columns share one pass over the rows. Their cells fit the first-level cache together.
pub(crate) const PANEL: usize = 4;

/// Adds `words[i]` to each column's cell for row `i` of `rows`. The columns are all narrow or all
/// wide, and `cells` has an equal share for each: 256 cells for a narrow one.
pub(crate) fn accumulate(rows: Rows, words: &[i64], columns: &[&Bins], cells: &mut [i64]) {
    match *columns {
        [a] => of_either_width(rows, words, [a], cells),
        [a, b] => of_either_width(rows, words, [a, b], cells),
        [a, b, c] => of_either_width(rows, words, [a, b, c], cells),
        [a, b, c, d] => of_either_width(rows, words, [a, b, c, d], cells),
        _ => unreachable!("a panel has 1 to {PANEL} columns"),
    }
}

fn of_either_width<const N: usize>(rows: Rows, words: &[i64], columns: [&Bins; N], cells: &mut [i64]) {
    if let BinSlice::Narrow(_) = columns[0].slice() {
        return add_words(rows, words, columns.map(Bins::narrow), &mut cells[..N * 256], 256);
    }
    let wide = columns.map(|column| match column.slice() {
        BinSlice::Wide(bins) => bins,
        BinSlice::Narrow(_) => unreachable!("a panel's columns have one width"),
    });
    add_words(rows, words, wide, cells, cells.len() / N);
}

#[inline(always)]
fn add_words<B: Copy + Into<usize>, const N: usize>(
    rows: Rows,
    words: &[i64],
    columns: [&[B]; N],
    cells: &mut [i64],
    stride: usize,
) {
    assert!(columns.iter().all(|column| column.len() >= rows.bound) && words.len() == rows.ids.len());
    for (&id, &word) in rows.ids.iter().zip(words) {
        // SAFETY: `id < bound`, and no column is shorter than that.
        let bins = columns.map(|column| unsafe { *column.get_unchecked(usize::from(id)) });
        for (column, bin) in bins.into_iter().enumerate() {
            let cell = &mut cells[column * stride + bin.into()];
            *cell = cell.wrapping_add(word);
        }
    }
}
