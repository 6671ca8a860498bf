//! Corrections to a statement's plan as the SQL planner leaves it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Constraints, Result, plan_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};

use super::keys;

pub(crate) fn correct_statement(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    check_drawn_once(&plan)?;
    match &mut plan {
        // Nothing enforces a key, but the optimizer would rely on it.
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
            table.constraints = Constraints::default()
        }
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => {
            table.constraints = Constraints::default()
        }
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => {
            view.input = keys::forget_broken(view.input.as_ref().clone())?.into();
        }
        _ => {}
    }
    Ok(plan)
}

/// The uses of a `WITH` query share its plan, and each would run it anew. A random split would overlap.
fn check_drawn_once(plan: &LogicalPlan) -> Result<()> {
    let mut seen = HashSet::new();
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::SubqueryAlias(named) if !seen.insert(Arc::as_ptr(&named.input)) => {
            if named.input.exists(|node| Ok(node.expressions().iter().any(|expr| expr.is_volatile())))? {
                return plan_err!(
                    "{} is random, and would be drawn anew for each of its uses. Store it first, with CREATE TABLE \
                     ... AS, or use a hash of a key in place of chance",
                    named.alias
                );
            }
            Ok(TreeNodeRecursion::Jump)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    search.map(drop)
}
