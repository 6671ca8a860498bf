//! Feeds partitions, which tokio reads, to work on rayon.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::threads::on_rayon;

/// Enough to keep every rayon thread busy while the next batches are handed over.
pub(crate) fn batches_in_flight() -> usize {
    2 * rayon::current_num_threads()
}

/// Reads all partitions at once, calls `add` for each batch in no set order, and gives `sink` back.
///
/// Reading waits for `add`, so only a few batches exist at a time. By the time an error is returned,
/// `sink` has been dropped.
pub(super) async fn for_each_batch<S: Send + Sync + 'static>(
    partitions: Vec<SendableRecordBatchStream>,
    sink: S,
    add: fn(&S, RecordBatch) -> Result<()>,
) -> Result<S> {
    let Some(mut batches) = merge(partitions) else { return Ok(sink) };
    let sink = Arc::new(sink);
    let mut jobs = FuturesUnordered::new();
    let mut outcome = async {
        while let Some(batch) = batches.try_next().await? {
            let sink = Arc::clone(&sink);
            jobs.push(on_rayon(move || add(&sink, batch)));
            if jobs.len() >= batches_in_flight() {
                jobs.try_next().await?;
            }
        }
        Ok(())
    }
    .await;
    drop(batches);
    while let Some(added) = jobs.next().await {
        outcome = outcome.and(added);
    }
    outcome.map(|()| Arc::into_inner(sink).expect("every job has ended"))
}

/// Polls each partition in a task of its own. Dropping the result ends the tasks.
pub(crate) fn merge(partitions: Vec<SendableRecordBatchStream>) -> Option<SendableRecordBatchStream> {
    let mut merged = RecordBatchReceiverStreamBuilder::new(partitions.first()?.schema(), partitions.len());
    for mut partition in partitions {
        let sender = merged.tx();
        merged.spawn(async move {
            while let Some(batch) = partition.try_next().await? {
                if sender.send(Ok(batch)).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
    }
    Some(merged.build())
}
