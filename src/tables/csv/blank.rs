//! Rows of nothing but delimiters, which spreadsheets write for empty rows. They are left out like blank lines.

use csv::StringRecord;
use datafusion::functions::expr_fn::btrim;
use datafusion::prelude::{Expr, ident, lit};

use super::cell::PADDING;

#[derive(Debug, Default)]
pub(super) struct BlankRows {
    seen: bool,
    /// Some have fewer fields than the table has columns.
    pub are_short: bool,
    /// Every other row has a value in one of these columns, so a scan need not parse the rest.
    witnesses: Vec<usize>,
}

impl BlankRows {
    /// Whether this row of a table with so many `columns` is blank. Alone in its row, an empty cell is a value.
    pub fn add(&mut self, cells: &StringRecord, columns: usize) -> bool {
        let has_value = |cell: &str| !cell.trim_matches(PADDING).is_empty();
        if columns == 1
            || cells.len() > columns
            || self.witnesses.iter().any(|&i| cells.get(i).is_some_and(has_value))
        {
            return false;
        }
        let witness = cells.iter().position(has_value);
        self.witnesses.extend(witness);
        self.seen |= witness.is_none();
        self.are_short |= witness.is_none() && cells.len() < columns;
        witness.is_none()
    }

    /// Whether [`filter`](Self::filter) reads this column, as text.
    pub fn reads(&self, column: usize) -> bool {
        self.seen && self.witnesses.contains(&column)
    }

    /// What holds for all other rows, if there are blank ones.
    pub fn filter<'a>(&self, name: impl Fn(usize) -> &'a str) -> Option<Expr> {
        let has_value =
            |&i: &usize| btrim(vec![ident(name(i)), lit(String::from_iter(PADDING))]).not_eq(lit(""));
        self.seen.then(|| any(&Vec::from_iter(self.witnesses.iter().map(has_value))))
    }
}

/// A balanced tree, since DataFusion recurses through it.
fn any(conditions: &[Expr]) -> Expr {
    match conditions.split_at(conditions.len() / 2) {
        ([], []) => lit(false),
        ([], [only]) => only.clone(),
        (left, right) => any(left).or(any(right)),
    }
}
