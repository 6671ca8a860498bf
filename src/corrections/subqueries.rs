//! Subqueries that DataFusion would turn into a join with another meaning.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, Subquery, lit,
};

use super::shield::shield;

pub(super) fn correct(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &node {
        LogicalPlan::Subquery(subquery) => {
            check_correlation(subquery, hides_correlation)?;
            node.transform_down(drop_idle_order)
        }
        LogicalPlan::Filter(filter) => {
            filter.predicate.apply(|part| {
                if let Expr::Exists(Exists { subquery, .. })
                | Expr::InSubquery(InSubquery { subquery, .. })
                | Expr::SetComparison(SetComparison { subquery, .. }) = part
                {
                    check_correlation(subquery, makes_a_row_from_none)?;
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
            node.map_expressions(|predicate| correct_condition(predicate, true))
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// A correlation cannot be lifted past a sort, and only one beneath a limit has an effect in a subquery.
fn drop_idle_order(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(match node {
        LogicalPlan::Limit(_) => Transformed::new(node, false, TreeNodeRecursion::Jump),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() && is_correlated(&sort.input) => {
            Transformed::yes(Arc::unwrap_or_clone(sort.input))
        }
        other => Transformed::no(other),
    })
}

/// A condition on the outer row is lifted to the top of its subquery, past any node at all.
fn check_correlation(subquery: &Subquery, obstacle: fn(&LogicalPlan) -> Option<&'static str>) -> Result<()> {
    let search = subquery.subquery.apply(|node| match obstacle(node) {
        Some(what) if is_correlated(node) => not_impl_err!(
            "A subquery cannot refer to the outer query from beneath {what}. Write it as a join"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    search.map(drop)
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

fn hides_correlation(node: &LogicalPlan) -> Option<&'static str> {
    Some(match node {
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Limit(limit) if !matches!(limit.get_skip_type(), Ok(SkipType::Literal(0))) => "OFFSET",
        LogicalPlan::Distinct(Distinct::On(_)) => "DISTINCT ON",
        LogicalPlan::Aggregate(aggregate) if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
            "grouping sets"
        }
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti if is_correlated(&join.right) => {
                "an outer join"
            }
            JoinType::Right | JoinType::Full | JoinType::RightAnti if is_correlated(&join.left) => {
                "an outer join"
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// Only a scalar subquery gets back the row that its aggregate gives where nothing matches.
fn makes_a_row_from_none(node: &LogicalPlan) -> Option<&'static str> {
    let is_total = matches!(node, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty());
    is_total.then_some("an aggregate without GROUP BY, within IN, ANY, ALL or EXISTS")
}

/// DataFusion's `IN` gives false in place of NULL, which only AND and OR cannot tell apart in a filter.
fn correct_condition(condition: Expr, is_required: bool) -> Result<Transformed<Expr>> {
    match &condition {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let is_required = is_required && *op == Operator::And;
            condition.map_children(|operand| correct_condition(operand, is_required))
        }
        Expr::InSubquery(test) if !test.negated || is_required && has_null_aware_join(test) => {
            Ok(Transformed::no(condition))
        }
        _ => condition.transform_up(|part| match part {
            Expr::InSubquery(test) => three_valued(test).map(Transformed::yes),
            Expr::SetComparison(test) => {
                let subquery = with_own_name(&test.subquery)?;
                Ok(Transformed::yes(Expr::SetComparison(SetComparison { subquery, ..test })))
            }
            other => Ok(Transformed::no(other)),
        }),
    }
}

fn has_null_aware_join(test: &InSubquery) -> bool {
    matches!(*test.expr, Expr::Column(_)) && !is_correlated(&test.subquery.subquery)
}

/// A condition on the subquery's column is added to it, and would confuse that with an outer one of the same name.
fn with_own_name(subquery: &Subquery) -> Result<Subquery> {
    let rows = LogicalPlanBuilder::new_from_arc(Arc::clone(&subquery.subquery));
    let item = Expr::from(rows.schema().qualified_field(0)).alias("bowyer_item");
    Ok(subquery.with_plan(rows.project([item])?.build()?.into()))
}

/// Without a match, the result is NULL if either side of some comparison is.
fn three_valued(InSubquery { expr: value, subquery, negated }: InSubquery) -> Result<Expr> {
    let subquery = with_own_name(&subquery)?;
    let exists = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let rows = Arc::new(rows.limit(0, Some(1))?.build()?);
        Ok(Expr::Exists(Exists::new(subquery.with_plan(rows), false)))
    };
    let rows = LogicalPlanBuilder::new_from_arc(Arc::clone(&subquery.subquery));
    let item = Expr::from(rows.schema().qualified_field(0));
    let has_null = exists(rows.clone().filter(item.is_null())?)?;
    let is_unknown = has_null.or(value.clone().is_null().and(exists(rows)?));
    let matches = shield(Expr::InSubquery(InSubquery::new(value, subquery, false)));
    let result = matches.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(if negated { Expr::Not(result.into()) } else { result })
}
