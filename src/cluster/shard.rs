//! A worker's part in training: it loads its rows, then answers the learner's commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use bowyer_core::{DataParams, Hooks, Progress, Shard, Shards};
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::Sender;

use super::links::lost;
use super::messages::{self, Answer, Answers, Order, Orders, out_of_step};
use super::{Plan, scatter};
use crate::Error;
use crate::load::{Shape, survey_part};
use crate::threads::{CancelOnDrop, blocking, on_rayon};

/// How often a coordinator that waits for a pass hears how far it has come.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// A shard's answers. They end only with an error, and dropping them frees the shard's memory and files.
pub(super) fn serve(
    params: DataParams,
    shape: Shape,
    orders: &Orders,
    rows: Plan,
    task: Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let mut answers = RecordBatchReceiverStreamBuilder::new(messages::schema(), 1);
    let orders = orders.feed().feed(0, Arc::clone(&task))?;
    let coordinator = Coordinator { orders, answers: answers.tx(), rows_read: Arc::default() };
    answers.spawn(coordinator.serve(params, shape, rows, task));
    Ok(answers.build().boxed())
}

struct Coordinator {
    orders: BoxStream<'static, Result<Bytes>>,
    answers: Sender<Result<RecordBatch>>,
    rows_read: Arc<AtomicU64>,
}

impl Coordinator {
    async fn serve(
        mut self,
        params: DataParams,
        shape: Shape,
        rows: Plan,
        task: Arc<TaskContext>,
    ) -> Result<()> {
        let guard = CancelOnDrop(self.hooks());
        let fed = RecordBatchReceiverStreamBuilder::new(rows.schema(), 2);
        let inlet = fed.tx();
        let mut sources = scatter::collect(&rows, &task).await?;
        sources.push(fed.build());
        let hooks = guard.0.clone();
        let first_pass = async move {
            survey_part(rows.schema(), sources, shape, &task.runtime_env(), &params, &hooks).await
        };
        let ((summary, part), Order::Summarize) = self.attend(first_pass, Some(inlet)).await? else {
            return out_of_step();
        };
        self.answer(on_rayon(|| encode(Answer::Summary(Box::new(summary)))).await).await?;

        let Order::Quantize(encoding) = self.next_order().await? else { return out_of_step() };
        self.rows_read.store(0, Ordering::Relaxed);
        self.report(false).await?;
        let (data, mut order) = self.attend(blocking(move || part.quantize(encoding)), None).await?;

        let mut shard = Shard::new(data);
        while let Order::Ask(command) = order {
            let answer;
            (answer, shard) = on_rayon(move || {
                let reply = shard.ask(&command).map_err(|error| Error::from(error).into());
                (reply.and_then(|reply| encode(Answer::Reply(reply))), shard)
            })
            .await;
            self.answer(answer).await?;
            order = self.next_order().await?;
        }
        out_of_step()
    }

    /// Runs a pass, and reports on it until an order of another kind arrives.
    async fn attend<T: Send + 'static>(
        &mut self,
        pass: impl Future<Output = crate::Result<T>> + Send + 'static,
        mut inlet: Option<Sender<Result<RecordBatch>>>,
    ) -> Result<(T, Order)> {
        let mut pass = Box::pin(SpawnedTask::spawn(pass).join_unwind());
        let mut outcome = None;
        loop {
            let needs_outcome = match (self.next_order().await?, &inlet) {
                (Order::Rows(bytes), Some(inlet)) => {
                    for batch in StreamReader::try_new(bytes.as_slice(), None)? {
                        _ = inlet.send(Ok(batch?)).await;
                    }
                    // Only a failed pass stops reading early.
                    inlet.is_closed()
                }
                (Order::Wait, _) => {
                    inlet = None;
                    outcome.is_none()
                }
                (order, _) => return outcome.map_or_else(out_of_step, |outcome| Ok((outcome, order))),
            };
            if needs_outcome && let Ok(ended) = tokio::time::timeout(REPORT_INTERVAL, &mut pass).await {
                outcome = Some(ended.map_err(|_| lost("a worker is shutting down".into()))??);
            }
            self.report(outcome.is_some()).await?;
        }
    }

    fn hooks(&self) -> Hooks {
        let rows_read = Arc::clone(&self.rows_read);
        let count = move |progress: &Progress| {
            if let Progress::Reading { rows, .. } = progress {
                rows_read.store(*rows, Ordering::Relaxed);
            }
        };
        Hooks { progress: Some(Arc::new(count)), ..Hooks::default() }
    }

    async fn next_order(&mut self) -> Result<Order> {
        let bytes = self.orders.try_next().await?;
        messages::decode(
            &bytes.ok_or_else(|| lost("a worker lost its connection to the coordinator".into()))?,
        )
    }

    async fn report(&mut self, is_done: bool) -> Result<()> {
        self.answer(encode(Answer::Reading { rows: self.rows_read.load(Ordering::Relaxed), is_done })).await
    }

    async fn answer(&mut self, answer: Result<RecordBatch>) -> Result<()> {
        // With no one left to read it, this task is about to be aborted.
        _ = self.answers.send(Ok(answer?)).await;
        Ok(())
    }
}

fn encode(answer: Answer) -> Result<RecordBatch> {
    messages::to_batch(&Answers { shards: 1, answer })
}
