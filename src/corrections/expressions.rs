//! Expressions that DataFusion would compute or simplify wrongly.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, cast, lit,
};

use super::shield::shield;
use super::{extremes, moving};

/// Corrects the expressions of one node, and leaves the names and types of its columns as they were.
pub(super) fn correct(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match node.inputs()[..] {
        [input] => input.schema().clone(),
        ref inputs => merge_schema(inputs).into(),
    };
    let has_groups = matches!(&node, LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty());
    let names = NamePreserver::new(&node);
    let correct_column = |expr: Expr| {
        if matches!(expr, Expr::Column(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let corrected = expr.transform_up(|part| Ok(correct_part(part, &schema, has_groups)))?;
        Ok(if corrected.transformed { corrected.update_data(|expr| name.restore(expr)) } else { corrected })
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(correct_column),
        _ => correct_column(expr),
    })
}

fn correct_part(expr: Expr, schema: &DFSchema, has_groups: bool) -> Transformed<Expr> {
    use Operator::*;
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    Transformed::yes(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Plus | Minus | Multiply), right })
            if is_narrow_integer(&type_of(&right)) && type_of(&right) == type_of(&left) =>
        {
            // The arithmetic would wrap around, and the cast fails instead.
            let data_type = type_of(&right);
            cast(
                Expr::BinaryExpr(BinaryExpr::new(widened(*left).into(), op, widened(*right).into())),
                data_type,
            )
        }
        // Two lists on one value are merged as sets, which loses the NULL that a NULL value gives.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (And | Or), right })
            if would_merge(&left, op, &right) =>
        {
            Expr::BinaryExpr(BinaryExpr::new(left, op, shield(*right).into()))
        }
        // The pattern becomes IS NOT NULL, which is false and not NULL for a NULL.
        Expr::BinaryExpr(BinaryExpr { ref right, op: RegexMatch | RegexIMatch, .. })
            if literal(right).and_then(ScalarValue::try_as_str).flatten() == Some(".*") =>
        {
            shield(expr)
        }
        Expr::InList(list) => return correct_list(list, schema),
        // Compared with a constant, a cast is moved onto the constant, and then no longer rounds or gives NULL.
        Expr::Cast(Cast { expr: ref inner, ref field })
            if drops_decimals(&type_of(inner), field.data_type()) =>
        {
            shield(expr)
        }
        Expr::TryCast(TryCast { .. }) => shield(expr),
        Expr::AggregateFunction(mut call)
            if has_groups
                && let Some(function) = extremes::in_place_of(&call.func)
                && call.params.args.iter().all(|argument| type_of(argument).is_floating()) =>
        {
            call.func = function;
            Expr::AggregateFunction(call)
        }
        Expr::WindowFunction(mut call)
            if let Some(function) = moving::in_place_of(&call)
                && call.params.args.iter().all(|argument| type_of(argument) == DataType::Float64) =>
        {
            call.fun = function.into();
            Expr::WindowFunction(call)
        }
        other => return Transformed::no(other),
    })
}

fn is_narrow_integer(data_type: &DataType) -> bool {
    data_type.is_integer() && data_type.primitive_width() < Some(8)
}

/// Undoes the cast that ends corrected arithmetic, so that a long sum is cast once.
fn widened(operand: Expr) -> Expr {
    let is_wide =
        |expr: &Expr| matches!(expr, Expr::Cast(cast) if cast.field.data_type() == &DataType::Int64);
    match operand {
        Expr::Cast(Cast { expr, .. }) if matches!(&*expr, Expr::BinaryExpr(inner) if is_wide(&inner.right)) => {
            *expr
        }
        other => cast(other, DataType::Int64),
    }
}

fn drops_decimals(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let scale = |data_type: &DataType| match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(*scale)
        }
        other => other.is_integer().then_some(0),
    };
    scale(from).zip(scale(to)).is_some_and(|(from, to)| to < from)
}

/// A constant, also where coercion has cast it.
fn literal(expr: &Expr) -> Option<&ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value),
        Expr::Cast(cast) => literal(&cast.expr),
        _ => None,
    }
}

fn correct_list(mut list: InList, schema: &DFSchema) -> Transformed<Expr> {
    // A long list is searched by bits, in which -0 is not 0. Adding zero makes it so.
    let is_float = list.expr.get_type(schema).ok().filter(DataType::is_floating);
    let zero = is_float.and_then(|data_type| ScalarValue::new_zero(&data_type).ok());
    let changed = zero.is_some();
    if let Some(zero) = zero {
        *list.expr = std::mem::take(&mut *list.expr) + lit(zero);
    }
    // Lists are merged by comparing their items as they are written.
    if list.list.iter().any(|item| item.any_column_refs() || literal(item).is_some_and(ScalarValue::is_null))
    {
        return Transformed::yes(shield(Expr::InList(list)));
    }
    Transformed::new_transformed(Expr::InList(list), changed)
}

fn would_merge(left: &Expr, op: Operator, right: &Expr) -> bool {
    let Some((value, negated)) = as_list(right) else { return false };
    // Two lists of allowed values unite rightly.
    (op == Operator::And || negated) && as_list(left).is_some_and(|(other, _)| other == value)
}

/// The value that an expression looks up in a list, once it is simplified, and whether it must be absent.
fn as_list(expr: &Expr) -> Option<(&Expr, bool)> {
    let compared = |expr| match expr {
        &Expr::BinaryExpr(BinaryExpr { ref left, op: Operator::Eq, .. }) => Some((&**left, false)),
        other => as_list(other),
    };
    match expr {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => as_list(inner).map(|(value, negated)| (value, !negated)),
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, right, .. }) => compared(&**right),
        _ => None,
    }
}
