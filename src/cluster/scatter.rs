//! Sends each row to the shard that its hash names, so that identical rows, or a group's, meet.
//!
//! DataFusion's repartition would queue rows for a slow shard without limit. This one waits for it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use bowyer_core::{DataParams, Memory, Survey};
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_distributed::{
    DistributedTaskContext, ExecuteTaskRequest, NetworkBoundaryExt, ProducerHead, Stage, TaskKey,
    get_distributed_channel_resolver,
};
use futures::future::select_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tonic::codegen::http::HeaderMap;

use super::Plan;
use super::step::panicked;
use crate::Error;
use crate::load::{Query, Shape, batches_in_flight, merge};
use crate::threads::{lock, on_rayon};

/// Batches are joined before they are split among more shards than this, lest the parts be tiny.
const SHARDS_PER_BATCH: usize = 8;

/// A shard's next rows, or `None` after its last.
type Delivery = Option<Result<RecordBatch>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Scatter {
    params: DataParams,
    shards: usize,
    shape: Shape,
    /// Filled when the first shard asks for its rows. Each then takes its own.
    #[serde(skip)]
    outlets: Arc<Mutex<Vec<Option<Receiver<Delivery>>>>>,
}

impl Scatter {
    pub fn new(params: DataParams, shards: usize, shape: Shape) -> Self {
        Self { params, shards, shape, outlets: Arc::default() }
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    pub fn execute(
        &self,
        input: &Plan,
        shard: usize,
        task: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let mut outlets = lock(&self.outlets);
        if outlets.is_empty() {
            let query = Query { plan: Arc::clone(input), task, shape: self.shape };
            let parts = split(&query, &self.params, self.shards, Ok)?;
            let (inlets, receivers): (_, Vec<_>) = (0..self.shards).map(|_| channel(1)).unzip();
            outlets.extend(receivers.into_iter().map(Some));
            tokio::spawn(deliver(parts, inlets));
        }
        let Some(outlet) = outlets.get_mut(shard).and_then(Option::take) else {
            return internal_err!("shard {shard} asked for its rows twice");
        };
        let batches = stream::unfold(outlet, |mut outlet| async move {
            // If another shard has failed, an end would be a lie, and an error could hide the real one.
            let Some(delivery) = outlet.recv().await else { return std::future::pending().await };
            Some((delivery?, outlet))
        });
        Ok(batches.boxed())
    }
}

/// Runs until all rows are delivered or any shard is gone.
async fn deliver(parts: BoxStream<'static, Result<Vec<RecordBatch>>>, inlets: Vec<Sender<Delivery>>) {
    let send_rows = parts.try_for_each(async |parts| {
        for (inlet, part) in inlets.iter().zip(parts).filter(|(_, part)| part.num_rows() > 0) {
            _ = inlet.send(Some(Ok(part))).await;
        }
        Ok(())
    });
    let outcome = tokio::select! {
        biased;
        _ = select_all(inlets.iter().map(|inlet| inlet.closed().boxed())) => return,
        outcome = AssertUnwindSafe(send_rows).catch_unwind() => outcome.map_err(panicked).flatten(),
    };
    let failure = outcome.err().map(Arc::new);
    for inlet in inlets {
        _ = inlet.send(failure.as_ref().map(|error| Err(DataFusionError::from(error)))).await;
    }
}

/// Runs a query, and gives its rows a few at a time: a part for each shard, as `pack` leaves it.
pub(super) fn split<T: Send + 'static>(
    query: &Query,
    params: &DataParams,
    shards: usize,
    pack: fn(RecordBatch) -> Result<T>,
) -> Result<BoxStream<'static, Result<Vec<T>>>> {
    let hasher = Arc::new(Survey::new(&query.schema(), params, &Memory::unlimited()).map_err(Error::from)?);
    let Some(batches) = merge(query.execute()?) else { return Ok(stream::empty().boxed()) };
    let chunks = batches.try_chunks(shards.div_ceil(SHARDS_PER_BATCH)).map_err(|failed| failed.1);
    let jobs = chunks.map_ok(move |batches| {
        let hasher = Arc::clone(&hasher);
        on_rayon(move || {
            let batch = concat_batches(batches[0].schema_ref(), &batches)?;
            let mut places = vec![Vec::new(); shards];
            for (row, hash) in (0..).zip(hasher.row_hashes(&batch).map_err(Error::from)?) {
                places[(hash % shards as u64) as usize].push(row);
            }
            places
                .into_iter()
                .map(|rows| pack(take_record_batch(&batch, &UInt32Array::from(rows))?))
                .collect()
        })
    });
    Ok(jobs.try_buffer_unordered(batches_in_flight()).boxed())
}

/// This shard's rows from each task of the [`Scatter`] stage behind `boundary`. None if there is no such stage.
pub(super) async fn collect(
    boundary: &Plan,
    task: &Arc<TaskContext>,
) -> Result<Vec<SendableRecordBatchStream>> {
    let Some(Stage::Remote(stage)) = boundary.as_network_boundary().map(|node| node.input_stage()) else {
        return Ok(Vec::new());
    };
    let (shard, links) =
        (DistributedTaskContext::from_ctx(task).task_index, get_distributed_channel_resolver(task));
    let mut sources: Vec<SendableRecordBatchStream> = Vec::new();
    for (task_number, url) in stage.workers.iter().enumerate() {
        let request = ExecuteTaskRequest {
            task_key: TaskKey { query_id: stage.query_id, stage_id: stage.num, task_number },
            target_partition_start: shard,
            target_partition_end: shard + 1,
            producer_head: ProducerHead::None,
        };
        let mut link = links.get_worker_client_for_url(url).await?;
        for rows in link.execute_task(HeaderMap::new(), request, ExecutionPlanMetricsSet::new(), task).await?
        {
            sources.push(Box::pin(RecordBatchStreamAdapter::new(boundary.schema(), rows)));
        }
    }
    Ok(sources)
}
