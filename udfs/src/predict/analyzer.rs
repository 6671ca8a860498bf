//! The rules that bind every prediction in a query to one version of its model.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bowyer_core::Model;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Sort};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};

use super::{Scope, UnboundPredict};

/// Replaces calls of [`UnboundPredict`], and leaves the names and types of all columns as they were.
#[derive(Debug)]
pub(crate) struct BindModels;

impl AnalyzerRule for BindModels {
    fn name(&self) -> &str {
        "bind_models"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        bind_models(plan, HashMap::new())
    }
}

/// `PREPARE` drops and renames a plan's columns long before `EXECUTE` binds it. So each call first gets
/// its features in a struct, and still finds its model only when it runs.
#[derive(Debug)]
pub(crate) struct NameFeatures;

impl OptimizerRule for NameFeatures {
    fn name(&self) -> &str {
        "name_features"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| bind_node(node, &mut UnboundPredict::with_named_features))
    }
}

/// The names of the models that a plan's predictions have yet to look up, also inside its views.
pub fn unbound_models(plan: &LogicalPlan) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let mut visit = |part: &Expr| {
        let name = unbound_call(part).and_then(|(function, call)| function.model_name(&call.args));
        names.extend(name.map(str::to_owned));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit)))?;
    Ok(names)
}

/// Ties a plan's predictions to these `versions` of their models, and looks any others up.
///
/// A session does this by itself before a query runs. Call it earlier to supply models that were
/// fetched asynchronously.
pub fn bind_models(plan: LogicalPlan, mut versions: HashMap<String, Model>) -> Result<LogicalPlan> {
    let mut bind = |function: &UnboundPredict, call: &ScalarFunction, scope: &Scope| {
        function.bind(&call.args, scope, &mut versions).map(Some)
    };
    plan.transform_up_with_subqueries(|node| bind_node(node, &mut bind)).data()
}

/// Gives what takes the place of a call, if anything does.
type Replace<'a> = dyn FnMut(&UnboundPredict, &ScalarFunction, &Scope) -> Result<Option<Expr>> + 'a;

fn unbound_call(expr: &Expr) -> Option<(&UnboundPredict, &ScalarFunction)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref()?, call))
}

fn has_unbound_call(node: &LogicalPlan) -> Result<bool> {
    let search = node.apply_expressions(|expr| {
        let found = expr.exists(|part| Ok(unbound_call(part).is_some()))?;
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

fn bind_node(node: LogicalPlan, replace: &mut Replace) -> Result<Transformed<LogicalPlan>> {
    if !has_unbound_call(&node)? {
        return Ok(Transformed::no(node));
    }
    let mut binder = Binder { scope: Scope::of_node(&node)?, replace };
    if let LogicalPlan::Sort(_) = node {
        return node.map_expressions(|expr| binder.bind(expr))?.map_data(restore_sort_columns);
    }
    let (names, planned) = (NamePreserver::new(&node), Arc::clone(node.schema()));
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(|key| binder.bind_column(key, &names, &planned)),
        _ => binder.bind_column(expr, &names, &planned),
    })
}

struct Binder<'a, 'b> {
    scope: Scope,
    replace: &'a mut Replace<'b>,
}

impl Binder<'_, '_> {
    fn bind(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| {
            let Some((function, call)) = unbound_call(&part) else { return Ok(Transformed::no(part)) };
            Ok((self.replace)(function, call, &self.scope)?.map_or(Transformed::no(part), Transformed::yes))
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
