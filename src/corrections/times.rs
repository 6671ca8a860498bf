//! Dates, times and spans, which DataFusion would bring to a common type with another meaning.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    Between, BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarUDF, Volatility, cast,
    create_udf,
};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOSECONDS_IN_A_DAY: i64 = 24 * 60 * 60 * 1_000_000_000;

/// Runs before types are coerced.
#[derive(Debug)]
pub(super) struct CorrectTimes;

impl FunctionRewrite for CorrectTimes {
    fn name(&self) -> &str {
        "correct_times"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) = &expr
            && [(left, right), (right, left)]
                .iter()
                .any(|(date, span)| has_part_of_a_day(span) && type_of(date) == DataType::Date32)
        {
            return plan_err!("A date cannot hold a part of a day: cast it to TIMESTAMP before adding hours");
        }

        let operands = compared(&mut expr);
        let types = Vec::from_iter(operands.iter().map(|operand| type_of(operand)));
        let has_interval = types.iter().any(|found| matches!(found, DataType::Interval(_)));
        let zoned = types.iter().find_map(|found| match found {
            DataType::Timestamp(unit, Some(_)) => Some((DataType::Timestamp(*unit, None), found)),
            _ => None,
        });
        let mut changed = false;
        for (operand, data_type) in operands.into_iter().zip(&types) {
            if has_interval && !data_type.is_numeric() {
                *operand = IN_DAYS.call(vec![cast(std::mem::take(operand), INTERVAL)]);
                changed = true;
            } else if let (Some((local, zoned)), DataType::Date32 | DataType::Date64) = (&zoned, data_type) {
                // The day begins in the time's own zone, as it does for text and for a time without a zone.
                *operand = cast(cast(std::mem::take(operand), local.clone()), DataType::clone(zoned));
                changed = true;
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    }
}

fn has_part_of_a_day(span: &Expr) -> bool {
    matches!(span, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(span)), _)
        if span.nanoseconds % NANOSECONDS_IN_A_DAY != 0)
}

/// The values that an expression compares with each other.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => vec![left, right],
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(list) => [&mut *list.expr].into_iter().chain(&mut list.list).collect(),
        _ => Vec::new(),
    }
}

/// An interval as whole days and the rest of a day, with 30 days to a month as in PostgreSQL. Arrow compares
/// months, then days, then nanoseconds, so that one day would exceed any number of hours.
pub(super) static IN_DAYS: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let in_days = |span: IntervalMonthDayNano| -> Result<_> {
        let days = 30 * i64::from(span.months)
            + i64::from(span.days)
            + span.nanoseconds.div_euclid(NANOSECONDS_IN_A_DAY);
        let days =
            days.try_into().map_err(|_| exec_datafusion_err!("{days} days are too many to compare"))?;
        Ok(IntervalMonthDayNano::new(0, days, span.nanoseconds.rem_euclid(NANOSECONDS_IN_A_DAY)))
    };
    let convert = move |arguments: &[ColumnarValue]| {
        let spans = arguments[0].to_array(1)?;
        let spans = spans.as_primitive::<IntervalMonthDayNanoType>();
        Ok(ColumnarValue::Array(Arc::new(spans.try_unary::<_, IntervalMonthDayNanoType, _>(in_days)?)))
    };
    create_udf("bowyer_in_days", vec![INTERVAL], INTERVAL, Volatility::Immutable, Arc::new(convert)).into()
});
