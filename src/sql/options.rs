//! Parses `OPTIONS (name = value, ...)`.

use bowyer_core::{Space, Value};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

/// The options in the order written, with names in lower case. Empty if no `OPTIONS` comes next.
pub(super) fn parse_options(parser: &mut Parser) -> Result<Vec<(String, Value)>, ParserError> {
    if !parser.parse_keyword(Keyword::OPTIONS) {
        return Ok(Vec::new());
    }
    parser.expect_token(&Token::LParen)?;
    let options = parser.parse_comma_separated0(option, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(options)
}

fn option(parser: &mut Parser) -> Result<(String, Value), ParserError> {
    let name = parser.parse_identifier()?.value.to_lowercase();
    parser.expect_token(&Token::Eq)?;
    let expr = parser.parse_expr()?;
    match value(&expr) {
        Some(value) => Ok((name, value)),
        None => Err(ParserError::ParserError(format!(
            "option {name} takes a number, a 'string', true or false, a [list], a {{key: value}} map, \
             hparam_range(a, b), hparam_log_range(a, b) or hparam_candidates([...]), not {expr}"
        ))),
    }
}

fn value(expr: &Expr) -> Option<Value> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            ast::Value::Boolean(flag) => Some(Value::Bool(*flag)),
            ast::Value::Number(digits, _) => {
                digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::Float)).ok()
            }
            other => other.clone().into_string().map(Value::Text),
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match value(expr)? {
            Value::Int(number) => Some(Value::Int(-number)),
            Value::Float(number) => Some(Value::Float(-number)),
            _ => None,
        },
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => {
            value(expr).filter(|number| matches!(number, Value::Int(_) | Value::Float(_)))
        }
        Expr::Identifier(word) => Some(Value::Text(word.value.clone())),
        Expr::Array(list) => list.elem.iter().map(value).collect::<Option<_>>().map(Value::List),
        Expr::Dictionary(entries) => entries
            .iter()
            .map(|entry| Some((entry.key.value.clone(), value(&entry.value)?)))
            .collect::<Option<_>>()
            .map(Value::Map),
        Expr::Function(call) => space(call).map(Value::Search),
        _ => None,
    }
}

fn space(call: &ast::Function) -> Option<Space> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let argument = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => value(expr),
        _ => None,
    };
    match (
        &*call.name.to_string().to_lowercase(),
        &list.args.iter().map(argument).collect::<Option<Vec<_>>>()?[..],
    ) {
        ("hparam_range", [least, most]) => Some(Space::Range(least.number()?, most.number()?)),
        ("hparam_log_range", [least, most]) => Some(Space::LogRange(least.number()?, most.number()?)),
        ("hparam_candidates", [Value::List(values)]) => Some(Space::Candidates(values.clone())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;

    use super::*;

    fn parse(text: &str) -> Result<Vec<(String, Value)>, ParserError> {
        parse_options(&mut Parser::new(&GenericDialect).try_with_sql(text)?)
    }

    #[test]
    fn every_kind_of_value_parses() {
        let options = parse(
            r#"OPTIONS (Lambda = -1.5e-1, group = 'it''s', n = -3, on = true, views = [['a', 'b'], []],
                        signs = {age: +1, "BonusMalus": -1, 'a b': 0}, label = "Late")"#,
        );
        let signs =
            [("age", 1), ("BonusMalus", -1), ("a b", 0)].map(|(name, sign)| (name.into(), Value::Int(sign)));
        let expected = [
            ("lambda", Value::Float(-0.15)),
            ("group", "it's".into()),
            ("n", Value::Int(-3)),
            ("on", true.into()),
            ("views", Value::List(vec![["a", "b"].into(), Value::List(vec![])])),
            ("signs", Value::Map(signs.into())),
            ("label", "Late".into()),
        ];
        assert_eq!(options.unwrap(), expected.map(|(name, value)| (name.to_owned(), value)));
    }

    #[test]
    fn an_expression_is_refused_by_the_option_name() {
        for text in ["OPTIONS (eta = 1 + 1)", "OPTIONS (eta = [NULL])", "OPTIONS (eta = -'a')"] {
            assert!(parse(text).unwrap_err().to_string().contains("option eta takes"), "{text}");
        }
    }
}
