//! The limit on how deeply a statement nests.
//!
//! The parser limits parentheses, but builds `a + b + ...` and `... UNION ...` in a loop, into trees so deep
//! that walking or even dropping one overflows the stack. So the depth is bounded from the tokens.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

const MAX_DEPTH: usize = 500;

/// A table is several nodes of a plan, whose stack frames are larger than an operator's.
const DEPTH_OF_A_TABLE: usize = 2;

/// A run of operands between operators that bind about equally.
#[derive(Default)]
struct Chain {
    links: usize,
    deepest_operand: usize,
}

impl Chain {
    fn add(&mut self, operand: usize) {
        self.deepest_operand = self.deepest_operand.max(operand);
    }

    fn end(&mut self) -> usize {
        let Self { links, deepest_operand } = std::mem::take(self);
        links + deepest_operand
    }
}

/// What stands between one pair of brackets, or `CASE` and `END`, from the tightest chain to the loosest.
#[derive(Default)]
struct Level {
    operators: Chain,
    conditions: Chain,
    tables: Chain,
    /// In `FROM` and `WITH`, a comma adds a table.
    lists_tables: bool,
    is_case: bool,
}

impl Level {
    fn end_condition(&mut self) {
        self.conditions.add(self.operators.end());
    }

    fn end_expression(&mut self) {
        self.end_condition();
        self.tables.add(self.conditions.end());
    }

    fn end(&mut self) -> usize {
        self.end_expression();
        self.tables.end()
    }

    fn add_table(&mut self) {
        self.end_expression();
        self.tables.links += DEPTH_OF_A_TABLE;
    }

    /// Goes back to the level around this one.
    fn close(&mut self, outer: &mut Vec<Self>) {
        let depth = self.end() + 1;
        *self = outer.pop().unwrap_or_default();
        self.operators.add(depth);
    }

    fn add_keyword(&mut self, keyword: Keyword, previous: Keyword) {
        use Keyword::*;
        match keyword {
            AND | OR | XOR => {
                self.end_condition();
                self.conditions.links += 1;
            }
            UNION | INTERSECT | EXCEPT | MINUS | JOIN | APPLY => self.add_table(),
            IS | IN | BETWEEN | LIKE | ILIKE | RLIKE | REGEXP | SIMILAR | AT | COLLATE | DIV | NOTNULL
            | OPERATOR | OVERLAPS | MEMBER => self.operators.links += 1,
            WHEN | THEN | ELSE if self.is_case => self.end_expression(),
            FROM if previous != DISTINCT => self.lists_tables = true,
            WITH if !matches!(previous, TIME | TIMESTAMP) => self.lists_tables = true,
            SELECT | VALUES | BY | SET => self.lists_tables = false,
            _ => {}
        }
    }
}

/// Refuses the parser's script if a statement in it nests past the limit.
pub(super) fn check_nesting(parser: &Parser) -> Result<()> {
    let (mut level, mut outer) = (Level::default(), Vec::<Level>::new());
    let (mut start, mut previous) = (None, Keyword::NoKeyword);
    for token in (0..).map(|index| parser.token_at(index)) {
        match &token.token {
            Token::Whitespace(_) => continue,
            Token::SemiColon | Token::EOF => {
                let depth = outer.drain(..).fold(level.end(), |inner, mut level| inner + level.end());
                let line = start.take().unwrap_or(1);
                if depth > MAX_DEPTH {
                    return plan_err!(
                        "the statement at line {line} nests about {depth} deep, and the limit is {MAX_DEPTH}. \
                         Each operator in a row counts 1, and each joined or united table {DEPTH_OF_A_TABLE}. \
                         Group them in parentheses, or use a list, as in IN (...)"
                    );
                } else if token.token == Token::EOF {
                    break;
                }
                continue;
            }
            Token::LParen | Token::LBracket | Token::LBrace => outer.push(std::mem::take(&mut level)),
            Token::RParen | Token::RBracket | Token::RBrace => {
                // A column may be named `case`.
                while level.is_case {
                    level.close(&mut outer);
                }
                level.close(&mut outer);
                level.operators.links += usize::from(token.token == Token::RBracket);
            }
            Token::Comma if level.lists_tables => level.add_table(),
            Token::Comma => level.end_expression(),
            Token::VerticalBarRightAngleBracket => level.add_table(),
            Token::Word(word) => match word.keyword {
                Keyword::CASE => {
                    outer.push(std::mem::replace(&mut level, Level { is_case: true, ..Level::default() }))
                }
                Keyword::END if level.is_case => level.close(&mut outer),
                keyword => level.add_keyword(keyword, previous),
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period => {}
            _ => level.operators.links += 1,
        }
        previous = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        start.get_or_insert(token.span.start.line);
    }
    Ok(())
}
