//! Keeps filters from passing a node with two columns of one name, such as a join.
//!
//! DataFusion follows a filter's columns down by name, so `ORDER BY b.x LIMIT 1` would skip row groups by `a.x`.
//! While filters are moved, a limit that no partition reaches stands over such a node, and lets none pass.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::LocalLimitExec;

use super::Plan;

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
        let (schema, mut names) = (node.schema(), HashSet::new());
        Ok(match schema.fields().iter().all(|field| names.insert(field.name())) {
            true => Transformed::no(node),
            false => Transformed::yes(Arc::new(LocalLimitExec::new(node, ALL_ROWS)) as Plan),
        })
    })
    .data()
}

fn unfence(plan: Plan) -> Result<Plan> {
    plan.transform_up(|node| match node.downcast_ref::<LocalLimitExec>() {
        Some(limit) if limit.fetch() == ALL_ROWS => Ok(Transformed::yes(Arc::clone(limit.input()))),
        _ => Ok(Transformed::no(node)),
    })
    .data()
}
