//! Parses the model statements, and leaves every other to DataFusion's parser.

use std::collections::BTreeSet;

use datafusion::common::config::SqlParserOptions;
use datafusion::common::plan_datafusion_err;
use datafusion::sql::parser::{DFParserBuilder, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::nesting::check_nesting;
use super::options::parse_options;
use super::{Format, IfExists, Kind, Origin, Statement};
use crate::Result;

impl Statement {
    /// Parses statements that are separated by semicolons, in DataFusion's default dialect.
    pub fn parse_script(script: &str) -> Result<Vec<Self>> {
        Self::parse_script_with(script, &SqlParserOptions::default())
    }

    /// Like [`parse_script`](Self::parse_script), with a session's dialect and nesting limit.
    pub fn parse_script_with(script: &str, options: &SqlParserOptions) -> Result<Vec<Self>> {
        let dialect = dialect_from_str(options.dialect)
            .ok_or_else(|| plan_datafusion_err!("unsupported SQL dialect {}", options.dialect))?;
        let mut datafusion = DFParserBuilder::new(script)
            .with_dialect(dialect.as_ref())
            .with_recursion_limit(options.recursion_limit.get())
            .build()?;
        check_nesting(&datafusion.parser)?;
        check_numbers(&datafusion.parser)?;

        let mut statements = Vec::new();
        loop {
            while datafusion.parser.consume_token(&Token::SemiColon) {}
            if datafusion.parser.peek_token().token == Token::EOF {
                return Ok(statements);
            }
            let start = datafusion.parser.index();
            let kind = match model_statement(&mut datafusion.parser)? {
                Some(kind) => kind,
                None => Kind::DataFusion(datafusion.parse_statement()?),
            };
            statements.push(Self { kind, models: named_models(&datafusion.parser, start) });
            if !matches!(datafusion.parser.peek_token().token, Token::EOF | Token::SemiColon) {
                return expected(&datafusion.parser, "end of statement");
            }
        }
    }
}

/// `1_000` and `1st_class` would each be read as 1, with the rest as its name.
fn check_numbers(parser: &Parser) -> Result<()> {
    let token = |index| &parser.token_at(index).token;
    for index in (0..).take_while(|&index| *token(index) != Token::EOF) {
        if let (Token::Number(number, _), Token::Word(rest)) = (token(index), token(index + 1))
            && rest.quote_style.is_none()
            && rest.keyword == Keyword::NoKeyword
        {
            let message = format!("{number}{rest} is not a number. If it is a name, put it in double quotes");
            return Err(ParserError::ParserError(message).into());
        }
    }
    Ok(())
}

/// The `m` of each `predict('m'` and its kin among the tokens that were parsed since `start`.
fn named_models(parser: &Parser, start: usize) -> BTreeSet<String> {
    let tokens = (start..parser.index()).map(|index| &parser.token_at(index).token);
    let tokens = Vec::from_iter(tokens.filter(|token| !matches!(token, Token::Whitespace(_))));
    let name = |call: &[&Token]| match call {
        [Token::Word(function), Token::LParen, Token::SingleQuotedString(name)] => {
            bowyer_udfs::takes_model_name(&function.value).then(|| name.clone())
        }
        _ => None,
    };
    tokens.windows(3).filter_map(name).collect()
}

fn model_statement(parser: &mut Parser) -> Result<Option<Kind>> {
    // With no name after it, `DESCRIBE model` is about a table.
    let names_model =
        !matches!(parser.peek_nth_token(2).token, Token::EOF | Token::SemiColon | Token::Period);
    Ok(Some(if eat(parser, "CREATE MODEL") {
        create(parser, false)?
    } else if eat(parser, "CREATE OR REPLACE MODEL") {
        create(parser, true)?
    } else if eat(parser, "DROP MODEL") {
        Kind::Drop { if_exists: eat(parser, "IF EXISTS"), name: parser.parse_identifier()? }
    } else if eat(parser, "SHOW MODELS") {
        Kind::Show
    } else if names_model && (eat(parser, "DESCRIBE MODEL") || eat(parser, "DESC MODEL")) {
        Kind::Describe { name: parser.parse_identifier()? }
    } else if eat(parser, "EXPORT MODEL") {
        let name = parser.parse_identifier()?;
        parser.expect_keyword_is(Keyword::TO)?;
        Kind::Export {
            name,
            location: location(parser)?,
            format: Format::from_options(parse_options(parser)?)?,
        }
    } else if eat(parser, "EVALUATE MODEL") {
        let name = parser.parse_identifier()?;
        parser.expect_keyword_is(Keyword::ON)?;
        Kind::Evaluate { name, query: query(parser)? }
    } else {
        return Ok(None);
    }))
}

fn create(parser: &mut Parser, or_replace: bool) -> Result<Kind> {
    let if_exists = match (or_replace, eat(parser, "IF NOT EXISTS")) {
        (false, false) => IfExists::Fail,
        (false, true) => IfExists::Keep,
        (true, false) => IfExists::Replace,
        (true, true) => {
            return Err(
                ParserError::ParserError("OR REPLACE and IF NOT EXISTS exclude each other".into()).into()
            );
        }
    };
    let name = parser.parse_identifier()?;
    let origin = if eat(parser, "FROM MODEL") {
        Origin::Model(parser.parse_identifier()?)
    } else if eat(parser, "FROM") {
        Origin::File { location: location(parser)?, options: options(parser)? }
    } else {
        let options = options(parser)?;
        parser.expect_keyword_is(Keyword::AS)?;
        Origin::Training { options, query: query(parser)? }
    };
    Ok(Kind::Create { name, if_exists, origin })
}

fn options(parser: &mut Parser) -> Result<bowyer_core::Options> {
    let mut options = bowyer_core::Options::default();
    for (name, value) in parse_options(parser)? {
        options.push(&name, value);
    }
    Ok(options)
}

/// Consumes `phrase` if all of its words come next. Not all of them are keywords to sqlparser.
fn eat(parser: &mut Parser, phrase: &str) -> bool {
    let found = phrase.split(' ').enumerate().all(|(ahead, wanted)| {
        matches!(&parser.peek_nth_token_ref(ahead).token,
            Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    });
    if found {
        phrase.split(' ').for_each(|_| parser.advance_token());
    }
    found
}

fn location(parser: &mut Parser) -> Result<String> {
    match parser.peek_token().token {
        Token::SingleQuotedString(_) => Ok(parser.parse_literal_string()?),
        _ => expected(parser, "a path or URL in single quotes"),
    }
}

fn query(parser: &mut Parser) -> Result<DataFusionStatement> {
    Ok(DataFusionStatement::Statement(Box::new(ast::Statement::Query(parser.parse_query()?))))
}

fn expected<T>(parser: &Parser, what: &str) -> Result<T> {
    Ok(parser.expected(what, parser.peek_token())?)
}
