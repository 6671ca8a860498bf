//! Bounds the memory that Parquet readers hold.
//!
//! Each partition of a scan holds a whole row group, which can be over 100 MB, and the memory pool does not
//! see it. Here partitions take turns within a budget, so that the peak does not grow with the core count.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{ParquetFileReaderFactory, ParquetSource};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::tables::{file_scan, reader, with_reader};
use crate::threads::lock;

const BYTES_PER_PERMIT: u64 = 1 << 16;

/// Makes the Parquet scans in `plan` hold at most `bytes` of row groups together, or else a single one.
///
/// The plan's partitions must not wait for one another, as they would in a join.
pub(super) fn limit_reads(plan: Arc<dyn ExecutionPlan>, bytes: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let total = permits_for(bytes as u64);
    let budget = Budget { permits: Arc::new(Semaphore::new(total as usize)), total };
    plan.transform_up(|node| {
        if let Some(scan) = file_scan(&node)
            && let Some(source) = reader::<ParquetSource>(scan)
            && let Some(inner) = source.parquet_file_reader_factory()
        {
            let readers =
                Readers { inner: Arc::clone(inner), budget: budget.clone(), turns: Mutex::default() };
            let source = source.clone().with_parquet_file_reader_factory(Arc::new(readers));
            return Ok(Transformed::yes(with_reader(scan, source)));
        }
        Ok(Transformed::no(node))
    })
    .data()
}

fn permits_for(bytes: u64) -> u32 {
    bytes.div_ceil(BYTES_PER_PERMIT).try_into().unwrap_or(u32::MAX)
}

#[derive(Debug, Clone)]
struct Budget {
    permits: Arc<Semaphore>,
    total: u32,
}

/// One partition's part of the budget. It gives that up before it waits for more, so none can deadlock.
#[derive(Debug, Default)]
struct Turn(Mutex<Option<OwnedSemaphorePermit>>);

impl Turn {
    async fn wait(&self, budget: &Budget, bytes: u64) {
        self.set(None);
        let permits = permits_for(bytes).min(budget.total);
        self.set(Arc::clone(&budget.permits).acquire_many_owned(permits).await.ok());
    }

    fn set(&self, permit: Option<OwnedSemaphorePermit>) {
        *lock(&self.0) = permit;
    }
}

#[derive(Debug)]
struct Readers {
    inner: Arc<dyn ParquetFileReaderFactory>,
    budget: Budget,
    turns: Mutex<HashMap<usize, Arc<Turn>>>,
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        metadata_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let inner = self.inner.create_reader(partition, file, metadata_size_hint, metrics)?;
        let mut turns = lock(&self.turns);
        let turn = Arc::clone(turns.entry(partition).or_default());
        Ok(Box::new(Reader { inner, budget: self.budget.clone(), turn }))
    }
}

struct Reader {
    inner: Box<dyn AsyncFileReader + Send>,
    budget: Budget,
    turn: Arc<Turn>,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.inner.get_bytes(range)
    }

    /// Reads adjacent columns into one buffer. The allocator returns a very large buffer to the system
    /// at once, but would keep many smaller ones all through training.
    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        Box::pin(async move {
            let runs = Vec::from_iter(ranges.chunk_by(|left, right| left.end == right.start));
            let spans = Vec::from_iter(runs.iter().map(|run| run[0].start..run[run.len() - 1].end));
            self.turn.wait(&self.budget, spans.iter().map(|span| span.end - span.start).sum()).await;
            let buffers = self.inner.get_byte_ranges(spans).await?;

            let mut pieces = Vec::with_capacity(ranges.len());
            for (run, mut buffer) in runs.into_iter().zip(buffers) {
                for range in run {
                    let length = (range.end - range.start) as usize;
                    if length > buffer.len() {
                        return Err(ParquetError::EOF("the file ends within a row group".into()));
                    }
                    pieces.push(buffer.split_to(length));
                }
            }
            Ok(pieces)
        })
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.inner.get_metadata(options)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.turn.set(None);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
    use arrow::datatypes::Int64Type;
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::file::properties::WriterProperties;
    use datafusion::physical_plan::collect;
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    #[tokio::test]
    async fn partitions_that_take_turns_read_every_row() {
        let folder = tempfile::tempdir().unwrap();
        for file in 0..7 {
            let column = Arc::new(Int64Array::from_iter_values(file * 1000..(file + 1) * 1000)) as ArrayRef;
            let batch =
                RecordBatch::try_from_iter(["a", "b", "c", "d"].map(|name| (name, column.clone()))).unwrap();
            let output = std::fs::File::create(folder.path().join(format!("{file}.parquet"))).unwrap();
            let properties = WriterProperties::builder().set_max_row_group_row_count(Some(300)).build();
            let mut writer = ArrowWriter::try_new(output, batch.schema(), Some(properties)).unwrap();
            writer.write(&batch).unwrap();
            writer.close().unwrap();
        }
        // A filter in the reader fetches twice for each row group.
        let config = SessionConfig::new().set_bool("datafusion.execution.parquet.pushdown_filters", true);
        let ctx = SessionContext::new_with_config(config.with_target_partitions(3));
        ctx.register_parquet("t", folder.path().to_str().unwrap(), Default::default()).await.unwrap();
        let query = ctx.sql("SELECT a + b + d FROM t WHERE c % 2 = 0").await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();

        let limited = limit_reads(Arc::clone(&plan), 1).unwrap();
        assert!(!Arc::ptr_eq(&limited, &plan));
        let batches = collect(limited, ctx.task_ctx()).await.unwrap();
        let sums =
            batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
        assert_eq!(sums.sum::<i64>(), 3 * (0..7000).step_by(2).sum::<i64>());
    }
}
