//! One shard on each worker, as the coordinator sees them. They live and fail together.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use bowyer_core::{Command, DataParams, Encoding, Hooks, Progress, Reply, Summary};
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::empty::EmptyExec;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::UnboundedSender;
use url::Url;

use super::messages::{self, Answer, Answers, Orders, out_of_step};
use super::scatter::{self, Scatter};
use super::stages::{Job, Spread};
use super::step::Step;
use super::{Cluster, large_lists};
use crate::Error;
use crate::load::{Query, compact};
use crate::threads::{background, lock, on_rayon};

/// The most answers to one order that any process receives.
const FAN_IN: usize = 8;

type Order<'a> = messages::Order<&'a Encoding, &'a Command>;

/// Where the query that feeds the shards runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Workers,
    Coordinator,
}

/// Dropping this frees the shards.
pub(super) struct Gang {
    cluster: Arc<Cluster>,
    orders: Vec<UnboundedSender<Bytes>>,
    answers: SendableRecordBatchStream,
    /// The tasks at the top of the sum tree.
    speakers: usize,
}

impl Gang {
    /// Starts the shards and has them make the first pass.
    pub async fn survey(
        cluster: &Arc<Cluster>,
        workers: &[Url],
        (query, source): (&Query, Source),
        params: &DataParams,
        hooks: &Hooks,
    ) -> Result<(Self, Summary)> {
        let (mut job, shards) = (Job::new(cluster, workers, &query.task)?, workers.len());
        let rows = match source {
            Source::Coordinator => Arc::new(EmptyExec::new(query.schema())),
            Source::Workers => {
                let mut scan = job.spread(Arc::clone(&query.plan)).await?;
                // Training reads both kinds of list alike.
                scan.plan = large_lists::narrow(scan.plan)?;
                let scatter = Scatter::new(params.clone(), shards, query.shape.divided(scan.tasks));
                scan.then(Step::Scatter(scatter)).read_by(1)?
            }
        };
        let (orders, feed) = Orders::new(shards);
        let shard = Step::Shard(params.clone(), query.shape.divided(shards));
        let top = sum_tree(Spread { plan: shard.over([Step::Orders(feed).over([]), rows]), tasks: shards })?;
        let speakers = top.tasks;
        let answers = {
            // The shards may outlive the caller's runtime.
            let _runtime = background().enter();
            job.run(top.read_by(1)?)?
        };

        let mut gang = Self { cluster: Arc::clone(cluster), orders, answers, speakers };
        if source == Source::Coordinator {
            let mut parts = scatter::split(query, params, shards, rows_order)?;
            while let Some(orders) = parts.try_next().await? {
                report(1, gang.exchange(orders).await?, hooks)?;
            }
        }
        gang.await_pass(1, hooks).await?;
        let Answer::Summary(summary) = gang.tell(Order::Summarize).await? else { return out_of_step() };
        Ok((gang, *summary))
    }

    /// Has the shards make the second pass.
    pub async fn quantize(&mut self, encoding: &Encoding, hooks: &Hooks) -> Result<()> {
        self.tell(Order::Quantize(encoding)).await?;
        self.await_pass(2, hooks).await
    }

    pub async fn ask(&mut self, command: &Command) -> Result<Reply> {
        let Answer::Reply(reply) = self.tell(Order::Ask(command)).await? else { return out_of_step() };
        Ok(reply)
    }

    async fn await_pass(&mut self, pass: u8, hooks: &Hooks) -> Result<()> {
        while !report(pass, self.tell(Order::Wait).await?, hooks)? {}
        Ok(())
    }

    async fn tell(&mut self, order: Order<'_>) -> Result<Answer> {
        let order = Bytes::from(messages::encode(&order)?);
        self.exchange(vec![order; self.orders.len()]).await
    }

    /// Gives each shard its order, and merges their answers.
    async fn exchange(&mut self, orders: Vec<Bytes>) -> Result<Answer> {
        let sent: usize = orders.iter().map(Bytes::len).sum();
        // Why a queue is closed shows in the answers.
        self.orders.iter().zip(orders).for_each(|(queue, order)| _ = queue.send(order));
        let parts: Vec<_> = self.answers.by_ref().take(self.speakers).try_collect().await?;
        {
            let mut traffic = lock(&self.cluster.traffic);
            traffic.round_trips += 1;
            traffic.bytes_sent += sent as u64;
            traffic.bytes_received +=
                parts.iter().map(|part| messages::contents(part).len() as u64).sum::<u64>();
        }
        let Answers { shards, answer } = on_rayon(move || Answers::merge(&parts)).await?;
        if shards == self.orders.len() { Ok(answer) } else { out_of_step() }
    }
}

/// Adds levels of sums until few tasks are left. No worker gets two sums, so none hears more than [`FAN_IN`].
fn sum_tree(mut level: Spread) -> Result<Spread> {
    let mut first_worker = 0;
    while level.tasks > FAN_IN {
        let tasks = level.tasks.div_ceil(FAN_IN);
        level = Spread { plan: Step::Sum { first_worker }.over([level.read_by(tasks)?]), tasks };
        first_worker += tasks;
    }
    Ok(level)
}

fn rows_order(batch: RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&compact(&batch)?)?;
    Ok(messages::encode(&Order::Rows(writer.into_inner()?.into()))?.into())
}

/// Passes on how far a pass has come, and tells whether it has ended.
fn report(pass: u8, answer: Answer, hooks: &Hooks) -> Result<bool> {
    let Answer::Reading { rows, is_done } = answer else { return out_of_step() };
    hooks.report(&Progress::Reading { pass, rows });
    hooks.check().map_err(Error::from)?;
    Ok(is_done)
}
