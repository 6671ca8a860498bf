//! `DELETE` and `UPDATE`. DataFusion tells the table only the filters of the optimized plan, and no filter means all rows.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

fn changed_rows(node: &LogicalPlan) -> Option<&LogicalPlan> {
    match node {
        LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete | WriteOp::Update, input, .. }) => Some(input),
        _ => None,
    }
}

/// Refuses a change whose rows are chosen by more than a filter.
pub(super) fn check(node: &LogicalPlan) -> Result<()> {
    let Some(rows) = changed_rows(node) else { return Ok(()) };
    let search = rows.apply_with_subqueries(|node| match node {
        LogicalPlan::Subquery(_) | LogicalPlan::Join(_) | LogicalPlan::Limit(_) => not_impl_err!(
            "DELETE and UPDATE take no subquery, join or LIMIT: use CREATE OR REPLACE TABLE ... AS SELECT"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    search.map(drop)
}

/// A filter that no row passes is optimized away, with the scan beneath it.
#[derive(Debug)]
pub(super) struct SkipIdleChanges;

impl OptimizerRule for SkipIdleChanges {
    fn name(&self) -> &str {
        "skip_idle_changes"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match changed_rows(&plan) {
            Some(rows) if rows.exists(|node| Ok(matches!(node, LogicalPlan::EmptyRelation(_))))? => {
                LogicalPlanBuilder::empty(true)
                    .project([lit(0_u64).alias("count")])?
                    .build()
                    .map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}
