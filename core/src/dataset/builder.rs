//! The second pass over the rows, which writes each bin straight to its final place.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::{Block, Dataset, Groups, Layout, Listed, Lists, Stored, keys};
use crate::encode::{Entries, IdRows, Kind};
use crate::error::refuse;
use crate::kernels::{Bins, MAX_BLOCK_ROWS, STRIP, WORTH_RETURNING, return_free_pages};
use crate::memory::Reservation;
use crate::survey::{RowHashes, group_hashes, slices};
use crate::sync::{lock, unwrap_lock};
use crate::{Census, Encoding, Memory, Result};

/// The second of two passes over a training set. Many threads may [`add`](Self::add) at once.
pub struct DatasetBuilder {
    encoding: Encoding,
    /// The features that have a column, ascending.
    columns: Vec<usize>,
    /// For each of those that comes from a sparse input, the bin of a row without it.
    absent_bins: Vec<Option<u16>>,
    expected: Census,
    seen: Mutex<Census>,
    /// Each batch claims the next rows of the dataset.
    claimed: AtomicUsize,
    block_rows: usize,
    blocks: Vec<OpenBlock>,
    reservation: Reservation,
}

/// Buffers are allocated on first use, so they can take the place of input that has been freed.
struct OpenBlock {
    rows: usize,
    columns: Vec<Mutex<Option<Bins>>>,
    rest: Mutex<Rest>,
}

#[derive(Default)]
struct Rest {
    block: Block,
    hashes: Vec<u64>,
    groups: Vec<u64>,
    /// Each batch's listed (cell, row) entries.
    lists: Vec<Vec<(u32, u16)>>,
    /// Until the block is full, each batch's ids: where they start here, and which of its rows belong here.
    ids: Vec<(usize, Arc<IdRows>, Range<usize>)>,
}

/// Says that a batch's `rows` go to `block`, from its row `start` on.
struct Place<'a> {
    block: &'a OpenBlock,
    start: usize,
    rows: Range<usize>,
}

impl DatasetBuilder {
    /// Prepares for the rows that `census` describes, which may be a part of the encoding's. Fails
    /// unless `memory` has room for them and for one fit.
    pub fn new(encoding: Encoding, census: Census, memory: &Memory) -> Result<Self> {
        let rows = census.rows as usize;
        let Encoding { roles, encoder, listing, .. } = &encoding;
        let for_factors = roles.params.is_for_factors();
        let has_column = |&feature: &usize| !for_factors && listing.get(feature).is_none();
        let columns = Vec::from_iter((0..encoder.features.len()).filter(has_column));
        let absent_bins = encoder.absent_bins();
        let absent_bins = columns.iter().map(|&feature| absent_bins[feature]).collect();
        // Equal blocks, and a few for each thread, unless that makes them tiny.
        let threads = rayon::current_num_threads();
        let count = rows.div_ceil(MAX_BLOCK_ROWS).next_multiple_of(threads).min(rows.div_ceil(4096)).max(1);
        let block_rows = rows.div_ceil(count).next_multiple_of(STRIP).max(STRIP);
        if roles.group.is_some() && count * MAX_BLOCK_ROWS > u32::MAX as usize {
            refuse!(Data, "one process can hold at most 4 billion rows in groups: add workers");
        }

        let bins: usize = columns.iter().map(|&feature| Bins::width(encoder.features[feature].bins())).sum();
        let extras = [
            (&roles.weight, 4),
            (&roles.margin, 4 * encoder.margins_per_row()),
            (&roles.validation, 1),
            (&roles.group, Groups::ROW_BYTES),
        ];
        let row_bytes =
            bins + 8 + extras.iter().filter(|extra| extra.0.is_some()).map(|extra| extra.1).sum::<usize>();
        let entries = usize::from(listing.has_keys) * census.entries as usize
            + (listing.dense_share * rows as f64) as usize;
        let bytes = rows.next_multiple_of(STRIP) * row_bytes + entries * Lists::ENTRY_BYTES;
        // The room for a fit also holds the row hashes, until they have become keys.
        let further = if for_factors {
            let entry_bytes = if encoder.keys.values().any(|keys| keys.has_scales()) { 8 } else { 4 };
            (rows * encoder.features.len() + census.entries as usize) * entry_bytes + rows * 22
        } else {
            crate::gbdt::fit_bytes(&encoding, rows)
        };
        let reservation = memory.reserve(bytes + further, "training on these rows")?;

        let open = |start: usize| OpenBlock {
            rows: block_rows.min(rows - start),
            columns: columns.iter().map(|_| Mutex::default()).collect(),
            rest: Mutex::default(),
        };
        let blocks = (0..rows).step_by(block_rows).map(open).collect();
        let (seen, claimed) = Default::default();
        Ok(Self {
            encoding,
            columns,
            absent_bins,
            expected: census,
            seen,
            claimed,
            block_rows,
            blocks,
            reservation,
        })
    }

    /// Quantizes some rows, on the calling thread.
    pub fn add(&self, batch: &RecordBatch) -> Result<()> {
        self.encoding.roles.check(batch)?;
        slices(batch).try_for_each(|batch| self.add_slice(&batch))
    }

    fn add_slice(&self, batch: &RecordBatch) -> Result<()> {
        let Encoding { roles, encoder, listing, target, .. } = &self.encoding;
        let first = self.claimed.fetch_add(batch.num_rows(), Ordering::Relaxed);
        if first + batch.num_rows() > self.expected.rows as usize {
            return changed_input();
        }
        let places = self.places(first..first + batch.num_rows());
        let (mut hashes, mut bins) = (RowHashes::new(batch.num_rows()), vec![0; batch.num_rows()]);
        let (for_factors, mut dense, mut sparse) = (roles.params.is_for_factors(), Vec::new(), Vec::new());
        for ((number, input, features), column) in encoder.spans().zip(roles.features(batch)) {
            if let Kind::Sparse { .. } = input.kind {
                let entries = Entries::read(input.name(), &column)?;
                hashes.add_entries(number, &entries);
                // Only rows for validation can have unknown keys.
                let entries =
                    if roles.validation.is_some() { encoder.respell(number, entries) } else { entries };
                match for_factors {
                    true => sparse.push(entries),
                    false => self.write_entries(number, features, &entries, &places),
                }
                continue;
            }

            for ((element, cells), feature) in input.read_all(&column)?.into_iter().enumerate().zip(features)
            {
                hashes.add(number, element, &cells);
                if for_factors {
                    dense.push(cells);
                    continue;
                }
                encoder.features[feature].write_bins(&cells, &mut bins);
                match listing.get(feature) {
                    None => self.write_column(self.column_from(feature), &bins, &places),
                    Some(listed) => places.iter().for_each(|place| place.write_unusual(listed, &bins)),
                }
            }
        }
        if for_factors {
            let ids = Arc::new(encoder.ids(&dense, &sparse, batch.num_rows(), None));
            places.iter().for_each(|place| place.write_ids(&ids));
        }

        let entries = hashes.entries;
        let hashes = hashes.finish(roles, batch)?;
        let column =
            |role: &Option<crate::survey::Role>| role.as_ref().map(|role| batch.column(role.position));
        let labels = target.labels(batch.column(roles.label.position))?;
        let weights = column(&roles.weight).map(|weights| target.weights(weights)).transpose()?;
        let margins = encoder.margins(&roles.features(batch))?;
        let groups = column(&roles.group).map(group_hashes).transpose()?;
        let flags = roles.validation_flags(batch)?.map(|flags| Vec::from_iter(flags.values()));
        for place in &places {
            let rest = &mut *lock(&place.block.rest);
            place.copy(Some(&hashes), &mut rest.hashes);
            place.copy(groups.as_ref(), &mut rest.groups);
            place.copy(Some(&labels), &mut rest.block.labels);
            place.copy(weights.as_ref(), &mut rest.block.weights);
            place.copy_several(encoder.margins_per_row(), margins.as_ref(), &mut rest.block.margins);
            place.copy(flags.as_ref(), &mut rest.block.for_validation);
        }
        lock(&self.seen).count(&hashes, entries);
        Ok(())
    }

    /// The first column whose feature is `feature` or a later one.
    fn column_from(&self, feature: usize) -> usize {
        self.columns.partition_point(|&other| other < feature)
    }

    fn write_column(&self, column: usize, bins: &[u16], places: &[Place]) {
        for Place { block, start, rows } in places {
            let zeros =
                || Bins::zeros(block.rows, self.encoding.encoder.features[self.columns[column]].bins());
            lock(&block.columns[column]).get_or_insert_with(zeros).write(*start, &bins[rows.clone()]);
        }
    }

    fn write_entries(&self, input: usize, features: Range<usize>, entries: &Entries, places: &[Place]) {
        let Encoding { encoder, listing, .. } = &self.encoding;
        let columns = self.column_from(features.start)..self.column_from(features.end);
        let rows = places.last().map_or(0, |place| place.rows.end);
        let absent = self.absent_bins[columns.clone()].iter();
        let mut bins = Vec::from_iter(absent.map(|absent| vec![absent.unwrap_or_default(); rows]));
        let (mut lists, mut at) = (vec![Vec::new(); places.len()], 0);
        for (feature, row, bin) in encoder.bin_entries(input, features.start, entries) {
            while row >= places[at].rows.end {
                at += 1;
            }
            match listing.get(feature) {
                None => bins[self.column_from(feature) - columns.start][row] = bin,
                Some(listed) if listed.absent == bin => {}
                Some(listed) => {
                    let row = places[at].start + row - places[at].rows.start;
                    lists[at].push((listed.first_cell + u32::from(bin), row as u16));
                }
            }
        }
        columns.zip(bins).for_each(|(column, bins)| self.write_column(column, &bins, places));
        places
            .iter()
            .zip(lists)
            .for_each(|(place, lists)| lock(&place.block.rest).lists.push(lists.to_vec()));
    }

    /// The blocks that `rows` of the dataset fall in.
    fn places(&self, rows: Range<usize>) -> Vec<Place<'_>> {
        let place = |number: usize| {
            let start = rows.start.max(number * self.block_rows);
            let end = rows.end.min((number + 1) * self.block_rows);
            Place {
                block: &self.blocks[number],
                start: start % self.block_rows,
                rows: start - rows.start..end - rows.start,
            }
        };
        (rows.start / self.block_rows..rows.end.div_ceil(self.block_rows)).map(place).collect()
    }

    /// Ends the pass. Fails if its rows were not those of the first.
    pub fn finish(self) -> Result<Dataset> {
        if unwrap_lock(self.seen) != self.expected {
            return changed_input();
        }
        let seal = |open: OpenBlock| {
            let Rest { block, hashes, groups, lists, .. } = unwrap_lock(open.rest);
            let entries = lists.concat();
            drop(lists);
            let columns = open.columns.into_iter().filter_map(unwrap_lock).collect();
            (Block { columns, lists: Lists::new(entries), ..block }, (hashes, groups))
        };
        let (mut blocks, (hashes, groups)): (Vec<_>, (Vec<_>, Vec<_>)) =
            self.blocks.into_par_iter().map(seal).unzip();
        let for_groups = self.encoding.roles.group.as_ref().map(|_| hashes.clone());
        blocks.iter_mut().zip(keys::number_rows(hashes)).for_each(|(block, keys)| block.keys = keys);
        let groups = for_groups.map(|hashes| Groups::index(&mut blocks, groups, &hashes)).unwrap_or_default();
        let features = &self.encoding.encoder.features;
        let layout = Layout::pack(&self.columns, |feature| features[feature].bins(), &mut blocks);
        let mut stored =
            Stored { encoding: self.encoding, layout, blocks, groups, reservation: self.reservation };
        stored.reservation.try_resize(stored.bytes());
        // The entries came in buffers as large again as the lists, and a fit's would not fit their holes.
        if stored.blocks.iter().map(|block| block.lists.bytes()).sum::<usize>() >= WORTH_RETURNING {
            return_free_pages();
        }
        Ok(Dataset(Arc::new(stored)))
    }
}

impl Place<'_> {
    fn write_unusual(&self, listed: &Listed, bins: &[u16]) {
        let rows = bins[self.rows.clone()].iter().zip(self.start..).filter(|(bin, _)| **bin != listed.absent);
        let entries =
            Vec::from_iter(rows.map(|(&bin, row)| (listed.first_cell + u32::from(bin), row as u16)));
        if !entries.is_empty() {
            lock(&self.block.rest).lists.push(entries);
        }
    }

    fn write_ids(&self, ids: &Arc<IdRows>) {
        let rest = &mut *lock(&self.block.rest);
        rest.ids.push((self.start, ids.clone(), self.rows.clone()));
        if rest.ids.iter().map(|part| part.2.len()).sum::<usize>() == self.block.rows {
            let mut parts = std::mem::take(&mut rest.ids);
            parts.sort_unstable_by_key(|part| part.0);
            rest.block.ids = IdRows::joined(parts.iter().map(|(_, ids, rows)| (&**ids, rows.clone())));
        }
    }

    fn copy<T: Copy + Default>(&self, values: Option<&Vec<T>>, column: &mut Vec<T>) {
        self.copy_several(1, values, column);
    }

    fn copy_several<T: Copy + Default>(&self, per_row: usize, values: Option<&Vec<T>>, column: &mut Vec<T>) {
        let Some(values) = values else { return };
        column.resize(self.block.rows * per_row, T::default());
        let values = &values[self.rows.start * per_row..self.rows.end * per_row];
        column[self.start * per_row..][..values.len()].copy_from_slice(values);
    }
}

fn changed_input<T>() -> Result<T> {
    refuse!(
        Data,
        "the input changed between the two passes that read it: train again once its files are at rest"
    )
}
