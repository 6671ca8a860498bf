//! `unnest` repeats rows, so a key of its input is no longer one.
//!
//! DataFusion still takes it for one, and drops `DISTINCT`, and the other columns of `GROUP BY` and `ORDER BY`.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::shield::shield;

pub(super) fn forget_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_changed = false;
    plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::Unnest(unnest) = &node
            && !unnest.input.schema().functional_dependencies().is_empty()
        {
            node = node.map_children(|input| without_keys(input).map(Transformed::yes))?.data;
            has_changed = true;
        }
        // The nodes above have copied the keys into their schemas.
        if has_changed { rebuild(node).map(Transformed::yes) } else { Ok(Transformed::no(node)) }
    })
    .data()
}

fn rebuild(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        // `recompute_schema` keeps the schema of a projection whose columns have not changed.
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            Projection::try_new(expr, input).map(LogicalPlan::Projection)
        }
        other => other.recompute_schema(),
    }
}

fn without_keys(input: LogicalPlan) -> Result<LogicalPlan> {
    let dependencies = input.schema().functional_dependencies().iter();
    let keys: HashSet<usize> = dependencies.flat_map(|key| key.source_indices.iter().copied()).collect();
    let columns =
        input.schema().columns().into_iter().enumerate().map(|(i, column)| match keys.contains(&i) {
            true => shield(Expr::Column(column.clone())).alias_qualified(column.relation, column.name),
            false => Expr::Column(column),
        });
    Projection::try_new(columns.collect(), input.into()).map(LogicalPlan::Projection)
}
