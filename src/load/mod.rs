//! Reads rows twice into a quantized dataset, without ever holding many of them raw.
//!
//! The first pass surveys the columns and the second writes their bins. Between the two, a small input is
//! kept in memory, a large plain scan is run again, and anything else is spooled to disk.

mod local_parquet;
mod memory;
#[cfg(feature = "cluster")]
mod part;
mod pass;
mod query;
mod replay;
mod row_groups;
mod spool;
mod streams;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use bowyer_core::{DataParams, Dataset, DatasetBuilder, Hooks, Survey};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::DataFrame;
use rayon::prelude::*;

use crate::Result;
use crate::threads::blocking;
use pass::Pass;
pub(crate) use query::Query;
use replay::{Overflow, Replay};
use streams::for_each_batch;
#[cfg(feature = "cluster")]
pub(crate) use {
    part::survey_part,
    query::Shape,
    spool::compact,
    streams::{batches_in_flight, merge},
};

/// Starts the same partitions again.
pub(crate) type Reread = Box<dyn FnOnce() -> Result<Vec<SendableRecordBatchStream>> + Send>;

/// Rows to load, from anywhere.
pub(crate) struct Input {
    pub schema: SchemaRef,
    pub partitions: Vec<SendableRecordBatchStream>,
    /// Given if reading again is cheap and yields the same rows.
    pub reread: Option<Reread>,
    /// An estimate of the size in memory.
    pub bytes: Option<usize>,
}

pub(crate) async fn from_dataframe(frame: DataFrame, params: &DataParams, hooks: &Hooks) -> Result<Dataset> {
    let query = Query::plan(frame).await?;
    let runtime = query.runtime();
    from_streams(query.into_input().await?, &runtime, params, hooks).await
}

pub(crate) async fn from_streams(
    input: Input,
    runtime: &RuntimeEnv,
    params: &DataParams,
    hooks: &Hooks,
) -> Result<Dataset> {
    // The size of anything but a plain scan is too rough a guess to act on.
    let overflow = match input.reread {
        Some(_) => (Overflow::Reread, input.bytes),
        None => (Overflow::Spool, None),
    };
    let first = FirstPass::new(input.schema, overflow, runtime, params, hooks)?;
    let first = for_each_batch(input.partitions, first, FirstPass::add).await?;
    let second = blocking(move || first.finish()).await?;
    match input.reread.filter(|_| second.replay.is_abandoned()) {
        Some(reread) => {
            let second = for_each_batch(reread()?, second, SecondPass::add).await?;
            blocking(move || second.finish()).await
        }
        None => blocking(move || second.finish()).await,
    }
}

/// Reads on the calling thread, while the current rayon pool works on the batches read before.
pub(crate) fn from_reader(
    mut reader: impl RecordBatchReader,
    runtime: &RuntimeEnv,
    params: &DataParams,
    hooks: &Hooks,
) -> Result<Dataset> {
    let first = FirstPass::new(reader.schema(), (Overflow::Spool, None), runtime, params, hooks)?;
    let mut read_some = || reader.by_ref().take(streams::batches_in_flight()).collect::<Result<Vec<_>, _>>();
    let mut batches = read_some()?;
    while !batches.is_empty() {
        let mut added = Ok(());
        let is_last = batches.len() < streams::batches_in_flight();
        let next = rayon::in_place_scope(|scope| {
            scope.spawn(|_| added = batches.into_par_iter().try_for_each(|batch| first.add(batch)));
            if is_last { Ok(Vec::new()) } else { read_some() }
        });
        added?;
        batches = next?;
    }
    first.finish()?.finish()
}

struct FirstPass {
    survey: Survey,
    replay: Arc<Replay>,
    pass: Pass,
}

impl FirstPass {
    fn new(
        schema: SchemaRef,
        (overflow, expected_bytes): (Overflow, Option<usize>),
        runtime: &RuntimeEnv,
        params: &DataParams,
        hooks: &Hooks,
    ) -> Result<Self> {
        let replay = Arc::new(Replay::new(Arc::clone(&schema), overflow, expected_bytes, runtime));
        let survey = Survey::new(&schema, params, &memory::reserve_in(&runtime.memory_pool, &replay))?;
        Ok(Self { survey, replay, pass: Pass::new(1, hooks) })
    }

    fn add(&self, batch: RecordBatch) -> Result<()> {
        self.pass.count(&batch)?;
        self.survey.add(&batch)?;
        self.replay.record(batch)
    }

    fn finish(self) -> Result<SecondPass> {
        let builder = self.survey.finish()?;
        self.replay.seal()?;
        Ok(SecondPass { builder, replay: self.replay, pass: self.pass.next() })
    }
}

struct SecondPass {
    builder: DatasetBuilder,
    replay: Arc<Replay>,
    pass: Pass,
}

impl SecondPass {
    fn add(&self, batch: RecordBatch) -> Result<()> {
        self.pass.count(&batch)?;
        Ok(self.builder.add(&batch)?)
    }

    /// Adds whatever was kept or spooled, and completes the dataset.
    fn finish(self) -> Result<Dataset> {
        self.replay.consume(|batch| self.add(batch))?;
        Ok(self.builder.finish()?)
    }
}
