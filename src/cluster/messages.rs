//! What a coordinator and its shards say to each other. Every shard answers every order once.

use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bowyer_core::{Command, Encoding, Reply, Summary};
use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion_distributed::{WorkUnitFeed, WorkUnitFeedProto, WorkUnitFeedProvider};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Plan;
use crate::Error;
use crate::threads::{lock, on_rayon};

/// The coordinator sends these with borrowed contents.
#[derive(Serialize, Deserialize)]
pub(super) enum Order<E = Encoding, C = Command> {
    /// Rows that only the coordinator can read, as an Arrow stream. The answer waits until there is room.
    Rows(ByteBuf),
    /// No more rows follow. The answer comes when the pass ends, or after a moment.
    Wait,
    /// After the first pass.
    Summarize,
    /// Starts the second pass.
    Quantize(E),
    /// After the second pass.
    Ask(C),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Reading { rows: u64, is_done: bool },
    Summary(Box<Summary>),
    Reply(Reply),
}

/// The merged answers of so many shards.
#[derive(Serialize, Deserialize)]
pub(super) struct Answers {
    pub shards: usize,
    pub answer: Answer,
}

impl Answers {
    /// Merges encoded answers on the current rayon pool.
    pub fn merge(parts: &[RecordBatch]) -> Result<Self> {
        parts.par_iter().map(from_batch).try_reduce_with(Self::add).unwrap_or_else(out_of_step)
    }

    fn add(mut self, other: Self) -> Result<Self> {
        self.shards += other.shards;
        match (&mut self.answer, other.answer) {
            (Answer::Reading { rows, is_done }, Answer::Reading { rows: more, is_done: also_done }) => {
                *rows += more;
                *is_done &= also_done;
            }
            (Answer::Summary(own), Answer::Summary(other)) => own.merge(*other).map_err(Error::from)?,
            (Answer::Reply(own), Answer::Reply(other)) => own.merge(&other).map_err(Error::from)?,
            _ => return out_of_step(),
        }
        Ok(self)
    }
}

/// Merges the first answers in the input's partitions, then the second, and so on.
pub(super) fn sum(input: &Plan, task: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    // A task with fewer inputs than its siblings has empty partitions besides.
    let inputs =
        Vec::from_iter(execute_stream_partitioned(Arc::clone(input), task)?.into_iter().map(StreamExt::fuse));
    let sums = stream::try_unfold(inputs, |mut inputs| async move {
        let parts = try_join_all(inputs.iter_mut().map(TryStreamExt::try_next)).await?;
        let parts = Vec::from_iter(parts.into_iter().flatten());
        Ok(Some((on_rayon(move || to_batch(&Answers::merge(&parts)?)).await?, inputs)))
    });
    Ok(sums.boxed())
}

pub(super) fn out_of_step<T>() -> Result<T> {
    exec_err!("the coordinator and a shard are out of step")
}

pub(super) fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec(message).map_err(|error| exec_datafusion_err!("cannot encode a message: {error}"))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        exec_datafusion_err!("cannot decode a message ({error}): do all processes run one build of Bowyer?")
    })
}

/// Of batches that hold one message.
pub(super) fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("message", DataType::LargeBinary, false)]))
}

pub(super) fn to_batch(message: &impl Serialize) -> Result<RecordBatch> {
    let bytes = encode(message)?;
    let cell = LargeBinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None);
    Ok(RecordBatch::try_new(schema(), vec![Arc::new(cell)])?)
}

pub(super) fn from_batch<T: DeserializeOwned>(batch: &RecordBatch) -> Result<T> {
    decode(contents(batch))
}

pub(super) fn contents(batch: &RecordBatch) -> &[u8] {
    batch.column(0).as_binary::<i64>().value(0)
}

/// The way from the coordinator to each shard. Only its id is encoded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "ByteBuf", try_from = "ByteBuf")]
pub(super) struct Orders(WorkUnitFeed<Queues>);

impl Orders {
    pub fn new(shards: usize) -> (Vec<UnboundedSender<Bytes>>, Self) {
        let queue = |_| {
            let (sender, receiver) = unbounded_channel();
            (sender, Some(receiver))
        };
        let (senders, receivers) = (0..shards).map(queue).unzip();
        (senders, Self(WorkUnitFeed::new(Queues(Arc::new(Mutex::new(receivers))))))
    }

    pub fn feed(&self) -> &WorkUnitFeed<Queues> {
        &self.0
    }
}

impl From<Orders> for ByteBuf {
    fn from(orders: Orders) -> Self {
        orders.0.to_proto().id.into()
    }
}

impl TryFrom<ByteBuf> for Orders {
    type Error = DataFusionError;

    fn try_from(id: ByteBuf) -> Result<Self> {
        WorkUnitFeed::from_proto(WorkUnitFeedProto { id: id.into_vec() }).map(Self)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Queues(Arc<Mutex<Vec<Option<UnboundedReceiver<Bytes>>>>>);

impl WorkUnitFeedProvider for Queues {
    type WorkUnit = Bytes;

    fn feed(&self, shard: usize, _: Arc<TaskContext>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Some(mut queue) = lock(&self.0).get_mut(shard).and_then(Option::take) else {
            return out_of_step();
        };
        Ok(stream::poll_fn(move |context| queue.poll_recv(context)).map(Ok).boxed())
    }
}
