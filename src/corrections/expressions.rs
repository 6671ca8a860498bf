//! Expressions that DataFusion would compute or simplify wrongly.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::core::nullif::NullIfFunc;
use datafusion::logical_expr::expr::{InList, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr, TryCast,
    WindowFunctionDefinition, cast, lit,
};

use super::shield::{disguise, shield};
use super::{arithmetic, extremes, moving, sums};

/// Corrects the expressions of one node, and leaves the names and types of its columns as they were.
pub(super) fn correct(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match node.inputs()[..] {
        [input] => input.schema().clone(),
        ref inputs => merge_schema(inputs).into(),
    };
    let has_repeats = match &mut node {
        LogicalPlan::Distinct(Distinct::On(DistinctOn { sort_expr: Some(order), on_expr, .. })) => {
            drop_repeats(order, on_expr.len())
        }
        _ => false,
    };
    // The optimizer computes a distinct aggregate, and those beside it, in groups.
    let is_distinct =
        |call: &Expr| matches!(call.clone().unalias(), Expr::AggregateFunction(call) if call.params.distinct);
    let has_groups = matches!(&node, LogicalPlan::Aggregate(aggregate)
        if !aggregate.group_expr.is_empty() || aggregate.aggr_expr.iter().any(is_distinct));
    let names = NamePreserver::new(&node);
    let correct_column = |expr: Expr| {
        if matches!(expr, Expr::Column(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let corrected = expr.transform_up(|part| Ok(correct_part(part, &schema, has_groups)))?;
        Ok(if corrected.transformed { corrected.update_data(|expr| name.restore(expr)) } else { corrected })
    };
    let corrected = node.map_expressions(|expr| match expr {
        // What holds for a key in the rows, as that it is constant, does not hold in the totals, where it is NULL.
        Expr::GroupingSet(_) => expr.map_children(|key| {
            let name = names.save(&key);
            Ok(Transformed::yes(name.restore(disguise(correct_column(key)?.data.unalias()))))
        }),
        _ => correct_column(expr),
    })?;
    Ok(Transformed::new_transformed(corrected.data, corrected.transformed || has_repeats))
}

fn correct_part(expr: Expr, schema: &DFSchema, has_groups: bool) -> Transformed<Expr> {
    use Operator::*;
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    Transformed::yes(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if arithmetic::OPERATORS.contains(&op)
                && type_of(&right).is_integer()
                && type_of(&right) == type_of(&left) =>
        {
            arithmetic::checked(*left, op, *right)
        }
        Expr::Negative(operand)
            if let data_type = type_of(&operand)
                && data_type.is_signed_integer()
                && let Ok(zero) = ScalarValue::new_zero(&data_type) =>
        {
            arithmetic::checked(lit(zero), Minus, *operand)
        }
        // Two lists on one value are merged as sets, which loses the NULL that a NULL value gives.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (And | Or), right })
            if would_merge(&left, op, &right) =>
        {
            Expr::BinaryExpr(BinaryExpr::new(left, op, shield(*right).into()))
        }
        // This pattern becomes IS NOT NULL, which is false and not NULL for a NULL.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (RegexMatch | RegexIMatch), right })
            if literal(&right).and_then(ScalarValue::try_as_str).flatten() == Some(".*") =>
        {
            Expr::BinaryExpr(BinaryExpr::new(left, op, cast(lit("(.*)"), type_of(&right)).into()))
        }
        Expr::InList(list) => return correct_list(list, schema),
        // Compared with a constant, a cast is moved onto the constant, and then no longer rounds or gives NULL.
        Expr::Cast(Cast { expr: ref inner, ref field })
            if drops_decimals(&type_of(inner), field.data_type()) =>
        {
            shield(expr)
        }
        Expr::TryCast(TryCast { .. }) => shield(expr),
        Expr::AggregateFunction(mut call) => {
            let takes_floats = || call.params.args.iter().all(|argument| type_of(argument).is_floating());
            let extreme = extremes::in_place_of(&call.func).filter(|_| has_groups && takes_floats());
            let own = extreme.or_else(|| sums::in_place_of(&call.func, &type_of(call.params.args.first()?)));
            let changed = drop_repeats(&mut call.params.order_by, 0) || own.is_some();
            if let Some(own) = own {
                call.func = own;
                call.params.order_by.clear();
            }
            return Transformed::new_transformed(Expr::AggregateFunction(call), changed);
        }
        Expr::WindowFunction(call) => return correct_window(call, schema),
        Expr::ScalarFunction(mut call) if call.func.inner().is::<NullIfFunc>() => {
            let changed = merge_zeros(&mut call.args, schema);
            return Transformed::new_transformed(Expr::ScalarFunction(call), changed);
        }
        // It works in nanoseconds, and gives NULL for a time that they cannot hold. The cast fails instead.
        Expr::ScalarFunction(mut call)
            if let ("date_bin", [_, time, ..]) = (call.name(), &call.args[..])
                && let DataType::Timestamp(unit, zone) = type_of(time)
                && unit != TimeUnit::Nanosecond =>
        {
            let fine = DataType::Timestamp(TimeUnit::Nanosecond, zone.clone());
            call.args[1] =
                cast(cast(std::mem::take(&mut call.args[1]), fine), DataType::Timestamp(unit, zone));
            Expr::ScalarFunction(call)
        }
        other => return Transformed::no(other),
    })
}

/// A key that stands twice in an aggregate's order adds nothing, and ends in a panic. The `first` keys stay.
/// Gives whether there was one.
fn drop_repeats(order: &mut Vec<SortExpr>, first: usize) -> bool {
    let keys = std::mem::take(order);
    let count = keys.len();
    for key in keys {
        if order.len() < first || order.iter().all(|earlier| earlier.expr != key.expr) {
            order.push(key);
        }
    }
    order.len() < count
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

/// `=` takes -0 for 0, but long lists, `nullif` and windows go by bits. Adding zero leaves only 0.
/// Gives whether any of `values` is a float.
fn merge_zeros<'a>(values: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let mut has_floats = false;
    for value in values {
        let float = value.get_type(schema).ok().filter(DataType::is_floating);
        if let Some(Ok(zero)) = float.as_ref().map(ScalarValue::new_zero) {
            *value = std::mem::take(value) + lit(zero);
            has_floats = true;
        }
    }
    has_floats
}

fn correct_window(mut call: Box<WindowFunction>, schema: &DFSchema) -> Transformed<Expr> {
    let is_double = |argument: &Expr| argument.get_type(schema).is_ok_and(|found| found == DataType::Float64);
    let moving = moving::in_place_of(&call).filter(|_| call.params.args.iter().all(is_double));
    let own = moving.or_else(|| match &call.fun {
        WindowFunctionDefinition::AggregateUDF(stock) => {
            sums::in_place_of(stock, &call.params.args.first()?.get_type(schema).ok()?)
        }
        WindowFunctionDefinition::WindowUDF(_) => None,
    });
    let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
    let changed = merge_zeros(call.params.partition_by.iter_mut().chain(order), schema) || own.is_some();
    call.fun = own.map_or(call.fun, Into::into);
    Transformed::new_transformed(Expr::WindowFunction(call), changed)
}

fn correct_list(mut list: InList, schema: &DFSchema) -> Transformed<Expr> {
    // Lists are merged by comparing their items as they are written.
    let is_opaque = |item: &Expr| item.any_column_refs() || literal(item).is_some_and(ScalarValue::is_null);
    let needs_shield = list.list.iter().any(is_opaque);
    let changed = merge_zeros([&mut *list.expr].into_iter().chain(&mut list.list), schema);
    if needs_shield {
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
