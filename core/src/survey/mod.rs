//! The first pass over the rows, which chooses bins, vocabularies and classes. What it finds does
//! not depend on the order of the rows, or on how they are split into batches or among machines.

mod features;
mod hashes;
mod hints;
mod keys;
mod labels;
mod roles;
mod sample;
mod sparse_bins;
mod summary;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::Schema;

use features::InputSummary;
pub(crate) use hashes::{RowHashes, group_hashes};
use keys::{KeyPart, PARTS, part_of};
pub(crate) use labels::LabelSummary;
use roles::Read;
pub(crate) use roles::{Role, Roles, slices};
use sample::Sampler;
pub use summary::{Census, Encoding, Summary};

use crate::dataset::DatasetBuilder;
use crate::encode::{Entries, Kind, MAX_KEYS};
use crate::error::refuse;
use crate::memory::Reservation;
use crate::names::quoted;
use crate::sync::{lock, unwrap_lock};
use crate::{DataParams, Memory, Result};

/// The first of two passes over a training set. Many threads may [`add`](Self::add) at once.
pub struct Survey {
    roles: Roles,
    /// Each part has its own lock, so threads pass through them one behind the other.
    inputs: Vec<Mutex<InputSummary>>,
    /// By input; empty unless it is sparse.
    keys: Vec<Vec<Mutex<KeyPart>>>,
    labels: Mutex<LabelSummary>,
    sample: Sampler,
    census: Mutex<Census>,
    training_rows: AtomicU64,
    /// Category counts grow with the data, so a refusal is an error.
    counts_memory: Mutex<(usize, Reservation)>,
    /// The sample is small and bounded. If the pool refuses it, the pass goes on, to end with an
    /// error that can say how much the whole job needs.
    sample_memory: Mutex<Reservation>,
}

impl Survey {
    /// Finds the columns that `params` names in `schema`. Every other column is a feature.
    pub fn new(schema: &Schema, params: &DataParams, memory: &Memory) -> Result<Self> {
        let roles = Roles::new(schema, params)?;
        let parts = |kind| if let Kind::Sparse { .. } = kind { PARTS } else { 0 };
        Ok(Self {
            keys: roles
                .inputs
                .iter()
                .map(|input| (0..parts(input.kind)).map(|_| Mutex::default()).collect())
                .collect(),
            training_rows: AtomicU64::new(0),
            inputs: roles.inputs.iter().map(|input| Mutex::new(InputSummary::new(input))).collect(),
            labels: Mutex::default(),
            sample: Sampler::new(&roles.inputs, params.max_bin()),
            census: Mutex::default(),
            counts_memory: Mutex::new((0, memory.nothing())),
            sample_memory: Mutex::new(memory.nothing()),
            roles,
        })
    }

    /// Takes in some rows, on the calling thread.
    pub fn add(&self, batch: &RecordBatch) -> Result<()> {
        self.roles.check(batch)?;
        for batch in slices(batch) {
            match self.roles.validation_flags(&batch)? {
                None => self.add_rows(&batch, false)?,
                Some(flags) => {
                    self.add_rows(&filter_record_batch(&batch, &not(&flags)?)?, false)?;
                    self.add_rows(&filter_record_batch(&batch, &flags)?, true)?;
                }
            }
        }
        Ok(())
    }

    /// Rows that are only for validation have no say in bins and vocabularies.
    fn add_rows(&self, batch: &RecordBatch, for_validation: bool) -> Result<()> {
        let Read { cells, sparse, hashes, entries } = self.roles.read(batch)?;
        let mut grown = 0;
        for ((summary, input), cells) in self.inputs.iter().zip(&self.roles.inputs).zip(&cells) {
            let Some(cells) = cells else { continue };
            let mut summary = lock(summary);
            summary.set_width(input, cells.len())?;
            if !for_validation {
                grown += summary.add(cells, self.roles.params.max_bin());
            }
        }
        if !for_validation {
            self.training_rows.fetch_add(hashes.len() as u64, Ordering::Relaxed);
            let inputs = (0..self.keys.len()).filter(|&input| !self.keys[input].is_empty());
            for (input, entries) in inputs.zip(&sparse) {
                grown += self.add_keys(input, entries)?;
            }
            let bytes = self.sample.add(&hashes, &cells, &sparse);
            lock(&self.sample_memory).try_resize(bytes);
        }
        lock(&self.labels).add(&self.roles, batch)?;
        lock(&self.census).count(&hashes, entries);
        let (bytes, reservation) = &mut *lock(&self.counts_memory);
        *bytes += grown;
        reservation.resize(*bytes, "counting the categories and keys read so far")
    }

    /// Returns by how many bytes the counts have grown.
    fn add_keys(&self, input: usize, entries: &Entries) -> Result<usize> {
        let mut dealt = [(); PARTS].map(|()| Vec::with_capacity(entries.all.len() / PARTS * 5 / 4));
        entries
            .all
            .iter()
            .filter(|entry| entry.value != 0.0)
            .for_each(|&entry| dealt[part_of(entry.key)].push(entry));
        let (mut grown, mut keys) = (0, 0);
        for (part, mine) in self.keys[input].iter().zip(dealt) {
            let mut part = lock(part);
            let before = part.heap_bytes();
            match self.roles.params.is_for_factors() {
                true => part.add_sizes(entries, &mine),
                false => part.add(entries, &mine, self.roles.params.max_bin()),
            }
            (grown, keys) = (grown + part.heap_bytes() - before, keys + part.len());
        }
        if keys > MAX_KEYS {
            refuse!(
                Data,
                "{} has more than {MAX_KEYS} distinct keys, which is the limit",
                quoted(self.roles.inputs[input].name())
            );
        }
        Ok(grown)
    }

    /// A hash of each row's group or, without groups, of its content. Rows with equal
    /// hashes must be given to the same [`DatasetBuilder`].
    pub fn row_hashes(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        self.roles.check(batch)?;
        if let Some(group) = &self.roles.group {
            return group_hashes(batch.column(group.position));
        }
        slices(batch)
            .map(|batch| Ok(self.roles.read(&batch)?.hashes))
            .collect::<Result<Vec<_>>>()
            .map(|parts| parts.concat())
    }

    /// What was found, to be merged with the findings on other machines.
    pub fn into_summary(self) -> Summary {
        Summary {
            roles: self.roles,
            inputs: self.inputs.into_iter().map(unwrap_lock).collect(),
            keys: self.keys.into_iter().map(|parts| parts.into_iter().map(unwrap_lock).collect()).collect(),
            training_rows: self.training_rows.into_inner(),
            labels: unwrap_lock(self.labels),
            sample: self.sample.finish(),
            census: unwrap_lock(self.census),
        }
    }

    /// Ends the pass on a single machine, and reserves the memory for the second.
    pub fn finish(self) -> Result<DatasetBuilder> {
        let memory = lock(&self.sample_memory).memory().clone();
        let summary = self.into_summary();
        let census = summary.census();
        DatasetBuilder::new(summary.into_encoding()?, census, &memory)
    }
}
