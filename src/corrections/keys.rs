//! `unnest` repeats rows, so a key of its input is no longer one.
//!
//! DataFusion still takes it for one, and drops `DISTINCT`, and the other columns of `GROUP BY` and `ORDER BY`.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::shield::shield;

pub(super) fn forget_broken(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_changed = false;
    plan.transform_up_with_subqueries(|mut node| {
        // The nodes above have copied the keys into their schemas.
        if has_changed {
            node = rebuild(node)?;
        }
        if matches!(node, LogicalPlan::Unnest(_)) && !node.schema().functional_dependencies().is_empty() {
            node = without_keys(node)?;
            has_changed = true;
        }
        Ok(Transformed::new_transformed(node, has_changed))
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
