//! Corrections to DataFusion, where it would give a wrong result without an error.
//!
//! The manual lists them all. Each can go once its test passes without it.

mod arithmetic;
mod changes;
mod expressions;
mod extremes;
mod keys;
mod misparsed;
mod moving;
mod namesakes;
mod offset;
mod pruning;
mod pushdown;
mod ranges;
mod relations;
mod shield;
mod statements;
mod subqueries;
mod sums;
mod syntax;
mod times;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TransformedResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use statements::correct_statement;
pub(crate) use syntax::check_syntax;

type Plan = Arc<dyn ExecutionPlan>;

/// The session with every correction, unless it has them already.
pub(crate) fn install(state: SessionState) -> SessionState {
    if state.analyzer().rules.iter().any(|rule| rule.name() == CorrectPlan.name()) {
        return state;
    }
    let session_id = state.session_id().to_owned();
    let mut state = SessionStateBuilder::new_from_existing(state).with_session_id(session_id);
    bowyer_udfs::protect_values(&mut state);

    let options = state.config().get_or_insert_default().options_mut();
    // A partition that has seen only NULLs makes the others skip the true minimum.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // It loses track of a key that is NaN, and panics.
    options.optimizer.enable_topk_aggregation = false;
    // The two planners disagree on whether `IS TRUE` can be NULL, and the check ends in an internal error.
    options.execution.skip_physical_aggregate_schema_check = true;
    options.sql_parser.enable_subquery_sort_elimination = false;

    // Workers find these by name.
    state.scalar_functions().get_or_insert_default().extend(
        shield::FUNCTIONS.iter().chain([&*times::IN_DAYS]).cloned().chain([arithmetic::function().into()]),
    );
    state
        .aggregate_functions()
        .get_or_insert_default()
        .extend(extremes::functions().chain(moving::functions()).chain([sums::function()]));

    state.relation_planners().get_or_insert_default().push(Arc::new(relations::TableClauses));
    state.analyzer().get_or_insert_default().rules.push(Arc::new(CorrectPlan));
    state.analyzer().get_or_insert_default().add_function_rewrite(Arc::new(times::CorrectTimes));
    state.optimizer().get_or_insert_default().rules.push(Arc::new(changes::SkipIdleChanges));
    pushdown::guard_pushdown(&mut state.optimizer().get_or_insert_default().rules);
    namesakes::guard_pushdown(&mut state.physical_optimizers().get_or_insert_default().rules);
    add_physical_step(&mut state, Before("EnsureRequirements"), "fence_offsets", offset::fence);
    add_physical_step(&mut state, Before("CombinePartialFinalAggregate"), "unfence_offsets", offset::unfence);
    add_physical_step(&mut state, LAST, "await_peers", ranges::await_peers);
    add_physical_step(&mut state, LAST, "limit_pruning", pruning::hide_unprunable);
    state.build()
}

/// Runs once types are coerced, and before anything is optimized.
#[derive(Debug)]
struct CorrectPlan;

impl AnalyzerRule for CorrectPlan {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let corrected = plan.transform_up_with_subqueries(|node| {
            changes::check(&node)?;
            subqueries::correct(node)?.transform_data(expressions::correct)
        });
        keys::forget_broken(corrected.data()?)
    }

    fn name(&self) -> &str {
        "correct_plan"
    }
}

/// The physical rule of this name, or the end of the list if the session has none.
#[derive(Clone, Copy)]
pub(crate) struct Before(&'static str);

/// After all that changes a plan.
pub(crate) const LAST: Before = Before("SanityCheckPlan");

/// Makes `rewrite` a physical rule of the session, in place of any of that `name`.
pub(crate) fn add_physical_step(
    state: &mut SessionStateBuilder,
    Before(next): Before,
    name: &'static str,
    rewrite: fn(Plan) -> Result<Plan>,
) {
    let rules = &mut state.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != name);
    let place = rules.iter().position(|rule| rule.name() == next).unwrap_or(rules.len());
    rules.insert(place, Arc::new(PhysicalStep { name, rewrite }));
}

#[derive(Debug)]
struct PhysicalStep {
    name: &'static str,
    rewrite: fn(Plan) -> Result<Plan>,
}

impl PhysicalOptimizerRule for PhysicalStep {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        (self.rewrite)(plan)
    }

    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }
}
