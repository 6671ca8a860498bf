//! Rare features of sparse columns, stored as lists of the rows that have them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::encode::Encoder;
use crate::error::refuse;
use crate::kernels::Bins;

/// A feature that more than one row in this many has is quicker to sum as a column of bins.
const RARITY: u64 = 8;
/// Few enough cells for a level's nodes to stay in cache.
const STRIPE_CELLS: u32 = 2048;
/// No stripe should hold more than this part of the entries, so that threads can share them.
const LEAST_STRIPES: u64 = 64;

/// Which features are listed. Each bin of each has a number, its cell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// Ascending.
    pub features: Vec<Listed>,
    /// By feature, its place in `features`. Past the end, or `u32::MAX`, for one that has a column.
    places: Vec<u32>,
    /// Runs of `features` that are summed together.
    pub stripes: Vec<Range<usize>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(u32, u32, u32, u16)", into = "(u32, u32, u32, u16)")]
pub(crate) struct Listed {
    pub feature: u32,
    pub first_cell: u32,
    pub bins: u32,
    /// The bin of the rows that are not listed.
    pub absent: u16,
}

impl Listing {
    /// `rows_with` says how many of `rows` rows have each feature of a sparse column.
    pub fn new(encoder: &Encoder, rows_with: &[(u32, u64)], rows: u64) -> Result<Self> {
        let rare = || rows_with.iter().filter(|&&(_, count)| count * RARITY < rows);
        let stripe_entries = (rare().map(|&(_, count)| count).sum::<u64>() / LEAST_STRIPES).max(4096);
        let absent_bins = encoder.absent_bins();
        let (mut listing, mut cells, mut entries) = (Self::default(), 0u32, 0);
        for (place, &(feature, count)) in rare().enumerate() {
            let bins = encoder.features[feature as usize].bins() as u32;
            let absent = absent_bins[feature as usize].unwrap_or_default();
            listing.features.push(Listed { feature, first_cell: cells, bins, absent });
            listing.places.resize(feature as usize, u32::MAX);
            listing.places.push(place as u32);
            let Some(end) = cells.checked_add(bins) else {
                refuse!(Data, "the sparse features have more than {} bins in all: lower max_bin", u32::MAX);
            };
            (cells, entries) = (end, entries + count);
            match listing.stripes.last_mut() {
                Some(stripe)
                    if end - listing.features[stripe.start].first_cell <= STRIPE_CELLS
                        && entries <= stripe_entries =>
                {
                    stripe.end += 1
                }
                _ => {
                    listing.stripes.push(place..place + 1);
                    entries = count;
                }
            }
        }
        Ok(listing)
    }

    #[inline]
    pub fn get(&self, feature: usize) -> Option<&Listed> {
        self.features.get(*self.places.get(feature)? as usize)
    }

    pub fn cells(&self, stripe: usize) -> Range<u32> {
        let features = &self.features[self.stripes[stripe].clone()];
        features[0].first_cell..features[features.len() - 1].cells().end
    }
}

impl Listed {
    pub fn cells(&self) -> Range<u32> {
        self.first_cell..self.first_cell + self.bins
    }
}

impl From<(u32, u32, u32, u16)> for Listed {
    fn from((feature, first_cell, bins, absent): (u32, u32, u32, u16)) -> Self {
        Self { feature, first_cell, bins, absent }
    }
}

impl From<Listed> for (u32, u32, u32, u16) {
    fn from(listed: Listed) -> Self {
        (listed.feature, listed.first_cell, listed.bins, listed.absent)
    }
}

/// A block's listed entries: which row is in which cell, in order of cell.
#[derive(Default)]
pub(crate) struct Lists {
    cells: Vec<u32>,
    rows: Vec<u16>,
}

impl Lists {
    pub const ENTRY_BYTES: usize = 6;

    pub fn push(&mut self, cell: u32, row: u16) {
        self.cells.push(cell);
        self.rows.push(row);
    }

    /// Joins lists that are in any order.
    pub fn sorted(parts: Vec<Self>) -> Self {
        const DIGIT: u32 = 11;
        let mut entries = Vec::with_capacity(parts.iter().map(|part| part.cells.len()).sum());
        entries.extend(parts.into_iter().flat_map(|part| part.cells.into_iter().zip(part.rows)));
        let greatest = entries.iter().map(|entry| entry.0).max().unwrap_or(0);
        let mut spare = entries.clone();
        for shift in (0..u32::BITS - greatest.leading_zeros()).step_by(DIGIT as usize) {
            let digit = |entry: &(u32, u16)| (entry.0 >> shift) as usize % (1 << DIGIT);
            let mut next = [0; 1 << DIGIT];
            entries.iter().for_each(|entry| next[digit(entry)] += 1);
            next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            for entry in &entries {
                spare[next[digit(entry)]] = *entry;
                next[digit(entry)] += 1;
            }
            std::mem::swap(&mut entries, &mut spare);
        }
        let (cells, rows) = entries.into_iter().unzip();
        Self { cells, rows }
    }

    pub fn bytes(&self) -> usize {
        self.cells.len() * Self::ENTRY_BYTES
    }

    /// The (cell, row) entries within `cells`.
    pub fn within(&self, cells: Range<u32>) -> impl Iterator<Item = (u32, u16)> {
        let [start, end] =
            [cells.start, cells.end].map(|bound| self.cells.partition_point(|&cell| cell < bound));
        self.cells[start..end].iter().copied().zip(self.rows[start..end].iter().copied())
    }

    /// The entries of the rows that `new_row` keeps, under their new numbers.
    pub fn renumbered(&self, new_row: &[Option<u16>]) -> Self {
        let kept = self
            .cells
            .iter()
            .zip(&self.rows)
            .filter_map(|(&cell, &row)| Some((cell, new_row[usize::from(row)]?)));
        let (cells, rows) = kept.unzip();
        Self { cells, rows }
    }

    /// Writes a listed feature out as a column of `rows` rows.
    pub fn expand(&self, listed: &Listed, rows: usize, column: &mut Bins) {
        column.refill(rows, listed.bins as usize, listed.absent);
        for (cell, row) in self.within(listed.cells()) {
            column.set(row.into(), (cell - listed.first_cell) as u16);
        }
    }
}
