//! Keeps filters from passing a node with two columns of one name, such as a join.
//!
//! DataFusion follows a filter's columns down by name, so a further join on `b.x` would skip row groups by `a.x`.
//! While filters are moved, a limit that no partition reaches stands over such a node, and lets none pass.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::LocalLimitExec;

use super::Plan;
use crate::tables::repeated_name;

const ALL_ROWS: usize = usize::MAX;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn guard_pushdown(rules: &mut [Rule]) {
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(Fenced(Arc::clone(rule)));
    }
}

#[derive(Debug)]
struct Fenced(Rule);

impl PhysicalOptimizerRule for Fenced {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        unfence(self.0.optimize(fence(plan)?, options)?)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn fence(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| {
        Ok(match has_namesakes(&node) {
            true => Transformed::yes(Arc::new(LocalLimitExec::new(node, ALL_ROWS)) as Plan),
            false => Transformed::no(node),
        })
    })
    .data()
}

fn has_namesakes(node: &Plan) -> bool {
    // A semi join passes a filter on its key to the other side too.
    let is_mistaken = |key: &PhysicalExprRef, partner: &PhysicalExprRef, other_side: &Plan| {
        let name =
            |key: &PhysicalExprRef| key.downcast_ref::<Column>().map(|column| column.name().to_owned());
        name(key).is_some_and(|own| other_side.schema().index_of(&own).is_ok() && name(partner) != Some(own))
    };
    repeated_name(&node.schema()).is_some()
        || node.downcast_ref::<HashJoinExec>().is_some_and(|join| {
            let mut keys = join.on().iter();
            keys.any(|(left, right)| {
                is_mistaken(left, right, join.right()) || is_mistaken(right, left, join.left())
            })
        })
}

fn unfence(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match node.downcast_ref::<LocalLimitExec>() {
        Some(limit) if limit.fetch() == ALL_ROWS => Ok(Transformed::yes(Arc::clone(limit.input()))),
        _ => Ok(Transformed::no(node)),
    })
    .data()
}
