//! Loads the part of a training set that one worker of a cluster holds.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bowyer_core::{Census, DataParams, Dataset, DatasetBuilder, Encoding, Hooks, Memory, Summary};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;

use super::pass::Pass;
use super::replay::{Overflow, Replay};
use super::{FirstPass, SecondPass, Shape, for_each_batch, memory};
use crate::Result;
use crate::threads::blocking;

/// Rows that have been surveyed, and wait for the encoding of the whole set.
pub(crate) struct Part {
    census: Census,
    memory: Memory,
    replay: Arc<Replay>,
    pass: Pass,
}

/// The first pass. What does not fit in memory is spooled, so the rows cross the network only once.
pub(crate) async fn survey_part(
    schema: SchemaRef,
    partitions: Vec<SendableRecordBatchStream>,
    shape: Shape,
    runtime: &RuntimeEnv,
    params: &DataParams,
    hooks: &Hooks,
) -> Result<(Summary, Part)> {
    let overflow = (Overflow::Spool, shape.bytes(&schema).filter(|_| shape.is_rereadable));
    let first = FirstPass::new(schema, overflow, runtime, params, hooks)?;
    let FirstPass { survey, replay, pass } = for_each_batch(partitions, first, FirstPass::add).await?;
    let memory = memory::reserve_in(&runtime.memory_pool, &replay);
    blocking(move || {
        let summary = survey.into_summary();
        let part = Part { census: summary.census(), memory, replay, pass: pass.next() };
        Ok((summary, part))
    })
    .await
}

impl Part {
    /// The second pass. It blocks.
    pub fn quantize(self, encoding: Encoding) -> Result<Dataset> {
        let builder = DatasetBuilder::new(encoding, self.census, &self.memory)?;
        self.replay.seal()?;
        SecondPass { builder, replay: self.replay, pass: self.pass }.finish()
    }
}

impl Shape {
    /// The shape of one of so many equal parts.
    pub fn divided(self, parts: usize) -> Self {
        Self { rows: self.rows.map(|rows| rows / parts), ..self }
    }
}
