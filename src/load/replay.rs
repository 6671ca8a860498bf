//! Carries the rows of the first pass to the second.

use std::sync::{Arc, Mutex, MutexGuard};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use rayon::prelude::*;

use super::memory;
use super::spool::Spool;
use crate::threads::lock;
use crate::{Error, Result};

/// The most raw input to keep in memory.
const BUDGET: usize = 64 << 20;

/// The part of a limited pool that raw input may take. The query that yields it needs memory too.
const POOL_DIVISOR: usize = 4;

/// What becomes of input that does not fit the budget.
#[derive(Debug, Clone, Copy)]
pub(super) enum Overflow {
    Spool,
    /// All of it is let go, and the caller reads it again.
    Reread,
}

#[derive(Debug)]
pub(super) struct Replay {
    budget: usize,
    kept: Mutex<Kept>,
    /// Absent if the input can be read again.
    spool: Option<Spool>,
}

#[derive(Debug)]
struct Kept {
    batches: Vec<(RecordBatch, MemoryReservation)>,
    bytes: usize,
    /// Always empty: each batch's reservation is split from it.
    consumer: MemoryReservation,
    stage: Stage,
    /// Why batches that had to make room could not be spooled.
    failure: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Keeping,
    /// Memory was given up, and no more is taken.
    Released,
    /// The second pass relies on what is kept.
    Sealed,
}

impl Replay {
    pub fn new(
        schema: SchemaRef,
        overflow: Overflow,
        expected_bytes: Option<usize>,
        runtime: &RuntimeEnv,
    ) -> Self {
        let pool = &runtime.memory_pool;
        let budget = memory::limit(pool.as_ref()).map_or(BUDGET, |limit| BUDGET.min(limit / POOL_DIVISOR));
        // The allocator may hold on to freed batches, so keep none of an input that will not fit.
        let stage =
            if expected_bytes.is_some_and(|bytes| bytes > budget) { Stage::Released } else { Stage::Keeping };
        let spool = match overflow {
            Overflow::Spool => Some(Spool::new(schema, Arc::clone(&runtime.disk_manager))),
            Overflow::Reread => None,
        };
        let consumer = MemoryConsumer::new("Bowyer training input").register(pool);
        let kept = Kept { batches: Vec::new(), bytes: 0, consumer, stage, failure: None };
        Self { budget, kept: Mutex::new(kept), spool }
    }

    pub fn record(&self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 || self.try_keep(&batch) {
            return Ok(());
        }
        match &self.spool {
            Some(spool) => spool.write(&batch),
            None => {
                self.make_room();
                Ok(())
            }
        }
    }

    fn try_keep(&self, batch: &RecordBatch) -> bool {
        let bytes = get_record_batch_memory_size(batch);
        let mut kept = self.kept();
        let reservation = kept.consumer.new_empty();
        let fits = kept.stage == Stage::Keeping
            && kept.bytes + bytes <= self.budget
            && reservation.try_grow(bytes).is_ok();
        if fits {
            kept.bytes += bytes;
            kept.batches.push((batch.clone(), reservation));
        }
        fits
    }

    /// Gives up the kept batches: to the spool, or to be read again.
    pub fn make_room(&self) {
        // The lock is held throughout, so that every caller returns to a pool that has the memory back.
        let mut kept = self.kept();
        if kept.stage != Stage::Keeping {
            return;
        }
        kept.stage = Stage::Released;
        let batches = std::mem::take(&mut kept.batches);
        if let Some(spool) = &self.spool {
            kept.failure = batches.into_iter().try_for_each(|(batch, _reserved)| spool.write(&batch)).err();
        }
    }

    /// Ends the first pass.
    pub fn seal(&self) -> Result<()> {
        let mut kept = self.kept();
        if kept.stage == Stage::Keeping {
            kept.stage = Stage::Sealed;
        }
        kept.failure.take().map_or(Ok(()), Err)
    }

    /// Whether the rows must be read again from their source.
    pub fn is_abandoned(&self) -> bool {
        self.spool.is_none() && self.kept().stage == Stage::Released
    }

    /// Hands every batch to `add` on rayon, and frees memory and files along the way.
    pub fn consume(&self, add: impl Fn(RecordBatch) -> Result<()> + Sync) -> Result<()> {
        let batches = std::mem::take(&mut self.kept().batches);
        batches.into_par_iter().try_for_each(|(batch, _reserved)| add(batch))?;
        self.spool.as_ref().map_or(Ok(()), |spool| spool.consume(add))
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        lock(&self.kept)
    }
}
