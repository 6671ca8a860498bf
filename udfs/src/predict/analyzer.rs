//! The rule that binds every prediction in a query to one version of its model.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Sort};
use datafusion::optimizer::AnalyzerRule;

use super::unbound::Versions;
use super::{Scope, UnboundPredict};

/// Replaces calls of [`UnboundPredict`], and leaves the names and types of all columns as they were.
#[derive(Debug)]
pub(crate) struct BindModels;

impl AnalyzerRule for BindModels {
    fn name(&self) -> &str {
        "bind_models"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut versions = Versions::new();
        plan.transform_up_with_subqueries(|node| bind_node(node, &mut versions)).data()
    }
}

fn unbound_call(expr: &Expr) -> Option<(&UnboundPredict, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref()?, &call.args))
}

fn has_unbound_call(node: &LogicalPlan) -> Result<bool> {
    let search = node.apply_expressions(|expr| {
        let found = expr.exists(|part| Ok(unbound_call(part).is_some()))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

fn bind_node(node: LogicalPlan, versions: &mut Versions) -> Result<Transformed<LogicalPlan>> {
    if !has_unbound_call(&node)? {
        return Ok(Transformed::no(node));
    }
    let mut binder = Binder { scope: Scope::of_node(&node)?, versions };
    if let LogicalPlan::Sort(_) = node {
        return node.map_expressions(|expr| binder.bind(expr))?.map_data(restore_sort_columns);
    }
    let (names, planned) = (NamePreserver::new(&node), Arc::clone(node.schema()));
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(|key| binder.bind_column(key, &names, &planned)),
        _ => binder.bind_column(expr, &names, &planned),
    })
}

struct Binder<'a> {
    scope: Scope,
    versions: &'a mut Versions,
}

impl Binder<'_> {
    fn bind(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| match unbound_call(&part) {
            Some((function, args)) => function.bind(args, &self.scope, self.versions).map(Transformed::yes),
            None => Ok(Transformed::no(part)),
        })
    }

    /// Binds an expression that may be a column of `planned`, on whose name and type the nodes above rely.
    fn bind_column(
        &mut self,
        expr: Expr,
        names: &NamePreserver,
        planned: &DFSchemaRef,
    ) -> Result<Transformed<Expr>> {
        let saved_name = names.save(&expr);
        let (table, name) = expr.qualified_name();
        let bound = self.bind(expr)?;
        if bound.transformed
            && let Ok(field) = planned.field_with_name(table.as_ref(), &name)
        {
            let (was, is) = (field.data_type(), bound.data.get_type(&self.scope.schema())?);
            if *was != is {
                return plan_err!(
                    "the type of {name} changed from {was} to {is} when its model was replaced. \
                     Create the view or query again"
                );
            }
        }
        Ok(bound.update_data(|expr| saved_name.restore(expr)))
    }
}

/// Carries features that the select list leaves out up to the sort, and drops them after it.
fn restore_sort_columns(node: LogicalPlan) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Sort(Sort { expr, input, fetch }) => {
            LogicalPlanBuilder::new_from_arc(input).sort_with_limit(expr, fetch)?.build()
        }
        other => Ok(other),
    }
}
