//! Keeps a condition such as `random() < 0.1` where it was written.
//!
//! It names no column, so DataFusion moves it beneath joins, aggregates and windows, where it samples other rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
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
            LogicalPlan::Join(join) if join.filter.as_ref().is_some_and(Expr::is_volatile) => {
                Ok(Transformed::no(plan))
            }
            _ if filters_by_chance(&plan) => stable_conditions_first(plan).map(Transformed::yes),
            _ => self.0.rewrite(plan, config),
        }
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
