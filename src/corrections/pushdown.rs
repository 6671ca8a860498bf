//! Keeps conditions where they were written, if they would mean something else further down.
//!
//! DataFusion moves a condition that names no column beneath anything. Beneath a join, an aggregate or a window,
//! `random() < 0.1` samples other rows. Beneath a total, `false` leaves the row that the total gives for no rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub(super) fn guard_pushdown(rules: &mut [Rule]) {
    for rule in rules.iter_mut().filter(|rule| rule.name() == "push_down_filter") {
        *rule = Arc::new(PushDownStable(Arc::clone(rule)));
    }
}

#[derive(Debug)]
struct PushDownStable(Rule);

impl OptimizerRule for PushDownStable {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            // It would be moved to one side, and drawn once for all of a row's matches.
            LogicalPlan::Join(_) if must_stay_above(&plan) => Ok(Transformed::no(plan)),
            LogicalPlan::Filter(filter) if must_stay_above(&filter.input) => Ok(Transformed::no(plan)),
            _ if filters_by_chance(&plan) => stable_conditions_first(plan).map(Transformed::yes),
            _ => with_constants_last(plan)?.transform_data(|plan| self.0.rewrite(plan, config)),
        }
    }
}

/// The rule drops the comparisons of a column that others imply. It takes `2 = x` to contradict `x = 2`, and
/// `x > 1` to imply `x > NULL`. Such forms arise as conditions move, after they were simplified.
fn with_constants_last(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    use Operator::*;
    let tidy = |condition: Expr| {
        Ok(match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Lt | LtEq | Gt | GtEq), right }) => {
                let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
                if is_null(&left) || is_null(&right) {
                    Transformed::yes(lit(ScalarValue::Boolean(None)))
                } else if let (Expr::Literal(..), Expr::Column(_), Some(swapped)) =
                    (&*left, &*right, op.swap())
                {
                    Transformed::yes(Expr::BinaryExpr(BinaryExpr::new(right, swapped, left)))
                } else {
                    Transformed::no(Expr::BinaryExpr(BinaryExpr::new(left, op, right)))
                }
            }
            other => Transformed::no(other),
        })
    };
    match plan {
        LogicalPlan::Filter(_) => plan
            .map_children(with_constants_last)?
            .transform_data(|plan| plan.map_expressions(|predicate| predicate.transform_down(tidy))),
        other => Ok(Transformed::no(other)),
    }
}

/// Whether the plan gives a total, or draws its groups or its matches by chance.
fn must_stay_above(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => must_stay_above(&filter.input),
        LogicalPlan::Join(join) => join.filter.as_ref().is_some_and(Expr::is_volatile),
        LogicalPlan::Aggregate(aggregate) => {
            matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
                || aggregate.group_expr.iter().any(Expr::is_volatile)
        }
        _ => false,
    }
}

/// Filters that follow one another are merged before they are moved.
fn filters_by_chance(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Filter(filter) if filter.predicate.is_volatile() || filters_by_chance(&filter.input))
}

/// The optimizer comes to the lower filter next, and moves that one on.
fn stable_conditions_first(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut conditions = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        conditions.splice(0..0, split_conjunction_owned(filter.predicate));
        plan = Arc::unwrap_or_clone(filter.input);
    }
    let (volatile, stable): (Vec<_>, Vec<_>) = conditions.into_iter().partition(Expr::is_volatile);
    for predicate in [stable, volatile].into_iter().filter_map(conjunction) {
        plan = LogicalPlan::Filter(Filter::try_new(predicate, plan.into())?);
    }
    Ok(plan)
}
