//! Keeps the sort beneath an `OFFSET`.
//!
//! DataFusion removes a sort that no parent asks for, and moves an outer one down through any node that keeps
//! order. Both change which rows are skipped. So while sorts are placed, a node that asks for its order and
//! admits no other stands in for the offset.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, LexOrdering, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};

use super::Plan;

pub(super) fn fence(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match node.downcast_ref::<GlobalLimitExec>() {
        Some(limit) if limit.skip() > 0 => {
            let order = limit.input().output_ordering().cloned();
            Ok(Transformed::yes(Arc::new(Fence { limit: limit.clone(), order }) as Plan))
        }
        _ => Ok(Transformed::no(node)),
    })
    .data()
}

pub(super) fn unfence(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match node.downcast_ref::<Fence>() {
        Some(fence) => Ok(Transformed::yes(Arc::new(fence.limit.clone()) as Plan)),
        None => Ok(Transformed::no(node)),
    })
    .data()
}

#[derive(Debug)]
struct Fence {
    limit: GlobalLimitExec,
    order: Option<LexOrdering>,
}

impl DisplayAs for Fence {
    fn fmt_as(&self, style: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.limit.fmt_as(style, f)
    }
}

impl ExecutionPlan for Fence {
    fn name(&self) -> &str {
        "OffsetFence"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.limit.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.limit.children()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.order.clone().map(OrderingRequirements::from)]
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        let Some(input) = inputs.pop() else { return internal_err!("an offset has one input") };
        let mut limit = GlobalLimitExec::new(input, self.limit.skip(), self.limit.fetch());
        limit.set_required_ordering(self.order.clone());
        Ok(Arc::new(Self { limit, order: self.order.clone() }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.limit.execute(partition, task)
    }
}
