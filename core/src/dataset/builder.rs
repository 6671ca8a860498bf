//! The second pass over the rows, which writes each bin straight to its final place.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;

use super::{Block, Dataset, Layout, Stored, keys};
use crate::encode::Binning;
use crate::error::refuse;
use crate::kernels::{Bins, MAX_BLOCK_ROWS, STRIP};
use crate::memory::Reservation;
use crate::survey::{RowHashes, slices};
use crate::sync::{lock, unwrap_lock};
use crate::{Census, Encoding, Memory, Result};

/// The second of two passes over a training set. Many threads may [`add`](Self::add) at once.
pub struct DatasetBuilder {
    encoding: Encoding,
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
    rest: Mutex<(Block, Vec<u64>)>,
}

impl DatasetBuilder {
    /// Prepares for the rows that `census` describes, which may be a part of the encoding's. Fails
    /// unless `memory` has room for them and for one fit.
    pub fn new(encoding: Encoding, census: Census, memory: &Memory) -> Result<Self> {
        let rows = census.rows as usize;
        let features = &encoding.encoder.features;
        // Equal blocks, and a few for each thread, unless that makes them tiny.
        let threads = rayon::current_num_threads();
        let count = rows.div_ceil(MAX_BLOCK_ROWS).next_multiple_of(threads).min(rows.div_ceil(4096)).max(1);
        let block_rows = rows.div_ceil(count).next_multiple_of(STRIP).max(STRIP);

        let bins: usize = features.iter().map(|feature| Bins::width(feature.bins())).sum();
        let roles = &encoding.roles;
        let row_bytes =
            bins + 8 + 4 * usize::from(roles.weight.is_some()) + usize::from(roles.validation.is_some());
        let bytes = rows.next_multiple_of(STRIP) * row_bytes;
        // The room for a fit also holds the row hashes, until they have become keys.
        let reservation =
            memory.reserve(bytes + crate::gbdt::fit_bytes(&encoding, rows), "training on these rows")?;

        let open = |start: usize| OpenBlock {
            rows: block_rows.min(rows - start),
            columns: features.iter().map(|_| Mutex::default()).collect(),
            rest: Mutex::default(),
        };
        let blocks = (0..rows).step_by(block_rows).map(open).collect();
        let (seen, claimed) = Default::default();
        Ok(Self { encoding, expected: census, seen, claimed, block_rows, blocks, reservation })
    }

    /// Quantizes some rows, on the calling thread.
    pub fn add(&self, batch: &RecordBatch) -> Result<()> {
        self.encoding.roles.check(batch)?;
        slices(batch).try_for_each(|batch| self.add_slice(&batch))
    }

    fn add_slice(&self, batch: &RecordBatch) -> Result<()> {
        let Encoding { roles, encoder, target, .. } = &self.encoding;
        let first = self.claimed.fetch_add(batch.num_rows(), Ordering::Relaxed);
        if first + batch.num_rows() > self.expected.rows as usize {
            return changed_input();
        }
        let places = self.places(first..first + batch.num_rows());
        let (mut hashes, mut bins) = (RowHashes::new(batch.num_rows()), vec![0; batch.num_rows()]);
        let mut features = encoder.features.iter().enumerate();
        for (number, (input, column)) in encoder.inputs.iter().zip(roles.features(batch)).enumerate() {
            for ((element, cells), (feature, binning)) in
                input.read_all(&column)?.iter().enumerate().zip(&mut features)
            {
                hashes.add(number, element, cells);
                binning.write_bins(cells, &mut bins);
                for (block, start, rows) in &places {
                    let zeros = || Bins::zeros(block.rows, binning.bins());
                    lock(&block.columns[feature])
                        .get_or_insert_with(zeros)
                        .write(*start, &bins[rows.clone()]);
                }
            }
        }

        let hashes = hashes.finish(roles, batch)?;
        let labels = target.labels(batch.column(roles.label.position))?;
        let weights =
            roles.weight.as_ref().map(|role| target.weights(batch.column(role.position))).transpose()?;
        let flags = roles.validation_flags(batch)?.map(|flags| Vec::from_iter(flags.values()));
        for (block, start, rows) in places {
            fn write<T: Copy + Default>(column: &mut Vec<T>, rows: usize, start: usize, values: &[T]) {
                column.resize(rows, T::default());
                column[start..][..values.len()].copy_from_slice(values);
            }
            let (rest, rest_hashes) = &mut *lock(&block.rest);
            write(rest_hashes, block.rows, start, &hashes[rows.clone()]);
            write(&mut rest.labels, block.rows, start, &labels[rows.clone()]);
            weights
                .iter()
                .for_each(|weights| write(&mut rest.weights, block.rows, start, &weights[rows.clone()]));
            flags
                .iter()
                .for_each(|flags| write(&mut rest.for_validation, block.rows, start, &flags[rows.clone()]));
        }
        lock(&self.seen).count(&hashes);
        Ok(())
    }

    /// The blocks that `rows` of the dataset fall in: where they start there, and which of them do.
    fn places(&self, rows: Range<usize>) -> Vec<(&OpenBlock, usize, Range<usize>)> {
        let place = |number: usize| {
            let start = rows.start.max(number * self.block_rows);
            let end = rows.end.min((number + 1) * self.block_rows);
            (&self.blocks[number], start % self.block_rows, start - rows.start..end - rows.start)
        };
        (rows.start / self.block_rows..rows.end.div_ceil(self.block_rows)).map(place).collect()
    }

    /// Ends the pass. Fails if its rows were not those of the first.
    pub fn finish(self) -> Result<Dataset> {
        if unwrap_lock(self.seen) != self.expected {
            return changed_input();
        }
        let seal = |open: OpenBlock| {
            let (block, hashes) = unwrap_lock(open.rest);
            (Block { columns: open.columns.into_iter().filter_map(unwrap_lock).collect(), ..block }, hashes)
        };
        let (mut blocks, hashes): (Vec<_>, Vec<_>) = self.blocks.into_iter().map(seal).unzip();
        blocks.iter_mut().zip(keys::number_rows(hashes)).for_each(|(block, keys)| block.keys = keys);
        let layout =
            Layout::pack(self.encoding.encoder.features.iter().map(Binning::bins).collect(), &mut blocks);
        let mut reservation = self.reservation;
        reservation.try_resize(blocks.iter().map(Block::bytes).sum());
        Ok(Dataset(Arc::new(Stored { encoding: self.encoding, layout, blocks, reservation })))
    }
}

fn changed_input<T>() -> Result<T> {
    refuse!(
        Data,
        "the input changed between the two passes that read it: train again once its files are at rest"
    )
}
