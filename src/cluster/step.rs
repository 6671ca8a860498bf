//! The plan nodes that a worker runs beside DataFusion's own.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bowyer_core::DataParams;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::messages::{self, Orders};
use super::queries::Evaluate;
use super::scans::{TextOptions, Versions};
use super::scatter::Scatter;
use super::{Plan, shard};
use crate::load::Shape;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// On the wire only: a task's whole plan, encoded.
    Parcel(ByteBuf),
    /// On the wire only: its input, which is a scan, with these options.
    TextScan(TextOptions),
    /// On the wire only: its input, which is a scan, of these versions of its files.
    CheckedScan(Versions),
    /// Passes its input on, and turns a panic into an error. Otherwise the rows would just end.
    Guard,
    /// Has its input's rows for shard `i` in partition `i`.
    Scatter(Scatter),
    /// A leaf, through which the shard above it hears from the coordinator.
    Orders(Orders),
    /// Answers the orders of its first input about the rows of its second.
    Shard(DataParams, Shape),
    /// Merges the answers in its input's partitions. Its task `i` runs on worker `first_worker + i`.
    Sum { first_worker: usize },
    /// Measures a model on its input.
    Evaluate(Evaluate),
}

impl Step {
    pub fn over(self, inputs: impl Into<Vec<Plan>>) -> Plan {
        let inputs = inputs.into();
        let unordered = |schema, partitions| {
            let (rows, partitions) =
                (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
            Arc::new(PlanProperties::new(rows, partitions, EmissionType::Incremental, Boundedness::Bounded))
        };
        let properties = match (&self, inputs.first()) {
            (Self::Guard | Self::TextScan(_) | Self::CheckedScan(_), Some(input)) => {
                Arc::clone(input.properties())
            }
            (Self::Scatter(scatter), Some(input)) => unordered(input.schema(), scatter.shards()),
            _ => unordered(messages::schema(), 1),
        };
        Arc::new(StepExec { step: self, inputs, properties })
    }

    pub fn of(plan: &Plan) -> Option<&Self> {
        plan.downcast_ref::<StepExec>().map(|node| &node.step)
    }
}

#[derive(Debug)]
pub(super) struct StepExec {
    pub step: Step,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        "StepExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(self.step.clone().over(inputs))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = match (&self.step, &self.inputs[..]) {
            (Step::Guard, [input]) => {
                let batches = AssertUnwindSafe(input.execute(partition, task)?).catch_unwind();
                batches.map(|batch| batch.map_err(panicked)?).boxed()
            }
            (Step::Scatter(scatter), [input]) => scatter.execute(input, partition, task)?,
            (Step::Shard(params, shape), [orders, rows])
                if let Some(Step::Orders(orders)) = Step::of(orders) =>
            {
                shard::serve(params.clone(), *shape, orders, Arc::clone(rows), task)?
            }
            (Step::Sum { .. }, [input]) => messages::sum(input, task)?,
            (Step::Evaluate(evaluate), [input]) => evaluate.execute(input, task),
            _ => return internal_err!("this step does not run by itself"),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

pub(super) fn panicked(panic: Box<dyn std::any::Any + Send>) -> DataFusionError {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    exec_datafusion_err!("a task panicked: {}", text.unwrap_or("no message"))
}
