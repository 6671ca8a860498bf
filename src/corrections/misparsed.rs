//! Expressions that would be read as something other than what was written.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, UnaryOperator, Value, ValueWithSpan,
};

/// The parser takes all that follows `IS DISTINCT FROM` for its operand. An `AND` or `OR` in there moves up, past
/// each operator that binds more tightly. Written parentheses are nodes of their own, and stop it.
pub(super) fn lift_conditions(expr: &mut Expr) {
    use BinaryOperator::{And, Or};
    let (operand, looser): (_, &[_]) = match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => (last, &[And, Or]),
        Expr::BinaryOp { op: And, right, .. } => (right, &[Or]),
        _ => return,
    };
    match take(operand) {
        Expr::BinaryOp { left, op, right } if looser.contains(&op) => {
            *operand = left;
            lift_conditions(expr);
            *expr = Expr::BinaryOp { left: take(expr).into(), op, right };
        }
        other => **operand = other,
    }
}

/// An integer that 64 bits cannot hold becomes a decimal, in place of a float without its last digits.
pub(super) fn keep_digits(expr: &mut Expr) {
    const MOST_DIGITS: usize = 76;
    let (sign, number) = match &*expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        other => ("", other),
    };
    let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = number else { return };
    let text = format!("{sign}{digits}");
    let is_long_integer = digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<i64>().is_err()
        && text.parse::<u64>().is_err();
    if is_long_integer && digits.len() <= MOST_DIGITS {
        *expr = Expr::Cast {
            kind: CastKind::Cast,
            data_type: DataType::Decimal(ExactNumberInfo::PrecisionAndScale(digits.len() as u64, 0)),
            expr: Expr::value(Value::SingleQuotedString(text)).into(),
            array: false,
            format: None,
        };
    }
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}
