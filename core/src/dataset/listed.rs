//! Features that nearly always have the same bin, stored as lists of the rows that do not.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::deal::deal;
use crate::Result;
use crate::encode::{Binning, Encoder};
use crate::error::refuse;
use crate::kernels::Bins;

/// A feature that more than one row in this many has is quicker to sum as a column of bins.
const RARITY: u64 = 8;

/// A dense column's feature must be rarer, since sampling costs a list more than a column.
const DENSE_RARITY: u64 = 32;
/// A feature with fewer bins can share a column.
const DENSE_LEAST_BINS: u32 = 32;

/// About how many rows have other than the usual value of a feature.
pub(crate) struct Rarity {
    pub feature: u32,
    pub rows: u64,
    /// `None` in a sparse column, where a key is usually absent.
    pub usual: Option<f64>,
}

impl Rarity {
    /// With fewer rows the search outweighs the sums, and no dense column's feature is worth listing.
    pub const DENSE_LEAST_ROWS: u64 = 50_000;
}

/// Which features are listed. Each bin of each has a number, its cell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// Ascending.
    pub features: Vec<Listed>,
    /// By feature, its place in `features`. Past the end, or `u32::MAX`, for one that has a column.
    places: Vec<u32>,
    pub cells: u32,
    /// Whether any of them is a sparse column's.
    pub has_keys: bool,
    /// About how many entries those of dense columns make for each row.
    pub dense_share: f64,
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
    /// `rarities` are in order of feature, and out of `rows` rows.
    pub fn new(encoder: &Encoder, rarities: &[Rarity], rows: u64) -> Result<Self> {
        let (mut listing, absent_bins) = (Self::default(), encoder.absent_bins());
        for &Rarity { feature, rows: count, usual } in rarities {
            let binning = &encoder.features[feature as usize];
            let bins = binning.bins() as u32;
            let absent = match (usual, binning) {
                (None, _) if count * RARITY < rows => {
                    listing.has_keys = true;
                    absent_bins[feature as usize].unwrap_or_default()
                }
                (Some(usual), Binning::Numbers(cuts))
                    if count * DENSE_RARITY < rows && bins >= DENSE_LEAST_BINS =>
                {
                    listing.dense_share += count as f64 / rows as f64;
                    cuts.bin_of(usual)
                }
                _ => continue,
            };
            listing.places.resize(feature as usize, u32::MAX);
            listing.places.push(listing.features.len() as u32);
            listing.features.push(Listed { feature, first_cell: listing.cells, bins, absent });
            let Some(cells) = listing.cells.checked_add(bins) else {
                refuse!(Data, "the sparse features have more than {} bins in all: lower max_bin", u32::MAX);
            };
            listing.cells = cells;
        }
        Ok(listing)
    }

    #[inline]
    pub fn get(&self, feature: usize) -> Option<&Listed> {
        self.features.get(*self.places.get(feature)? as usize)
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

/// A block's listed entries, both by cell for moving rows and by row for summing them.
#[derive(Default)]
pub(crate) struct Lists {
    cells: Vec<u32>,
    rows: Vec<u16>,
    by_row: Vec<u32>,
    /// Where each row's cells start in `by_row`, and where the last row's end.
    starts: Vec<u32>,
}

impl Lists {
    pub const ENTRY_BYTES: usize = 10;

    /// `entries` are (cell, row) in any order.
    pub fn new(mut entries: Vec<(u32, u16)>) -> Self {
        const DIGIT: u32 = 11;
        let mut spare = entries.clone();
        let greatest = entries.iter().fold((0, 0), |most, entry| (entry.0.max(most.0), entry.1.max(most.1)));
        for shift in (0..u32::BITS - greatest.0.leading_zeros()).step_by(DIGIT as usize) {
            deal(&entries, &mut spare, 1 << DIGIT, |entry| (entry.0 >> shift) as usize % (1 << DIGIT));
            std::mem::swap(&mut entries, &mut spare);
        }
        let ends = deal(&entries, &mut spare, usize::from(greatest.1) + 1, |entry| entry.1.into());
        let (cells, rows) = entries.into_iter().unzip();
        Self {
            cells,
            rows,
            by_row: spare.iter().map(|entry| entry.0).collect(),
            starts: [&[0], &ends[..]].concat(),
        }
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.cells.len() * Self::ENTRY_BYTES + size_of_val(&self.starts[..])
    }

    /// Ascending.
    #[inline(always)]
    pub fn of_row(&self, row: u16) -> &[u32] {
        match self.starts.get(usize::from(row)..usize::from(row) + 2) {
            Some(bounds) => &self.by_row[bounds[0] as usize..bounds[1] as usize],
            None => &[],
        }
    }

    /// The entries of `rows`, which are numbered anew.
    pub fn of_rows(&self, rows: &[u16]) -> Self {
        let entries = rows
            .iter()
            .zip(0..)
            .flat_map(|(&row, new)| self.of_row(row).iter().map(move |&cell| (cell, new)));
        Self::new(entries.collect())
    }

    /// Like [`expand`](Self::expand), but only the bins of `wanted` need be right.
    pub fn expand_for(&self, wanted: &[u16], listed: &Listed, rows: usize, column: &mut Bins) {
        // Searching a row's entries costs as much as filling this many rows.
        const ROWS_PER_SEARCH: usize = 256;
        if wanted.len() * ROWS_PER_SEARCH >= rows {
            return self.expand(listed, rows, column);
        }
        column.reshape(Bins::width(listed.bins as usize), rows);
        for &row in wanted {
            let cells = self.of_row(row);
            let cell = cells.get(cells.partition_point(|&cell| cell < listed.first_cell));
            let cell = cell.filter(|cell| listed.cells().contains(cell));
            column.set(row.into(), cell.map_or(listed.absent, |cell| (cell - listed.first_cell) as u16));
        }
    }

    /// Writes a listed feature out as a column of `rows` rows.
    pub fn expand(&self, listed: &Listed, rows: usize, column: &mut Bins) {
        column.refill(rows, listed.bins as usize, listed.absent);
        let first = self.cells.partition_point(|&cell| cell < listed.first_cell);
        let entries = self.cells[first..].iter().zip(&self.rows[first..]);
        for (cell, &row) in entries.take_while(|entry| *entry.0 < listed.cells().end) {
            column.set(row.into(), (cell - listed.first_cell) as u16);
        }
    }
}
