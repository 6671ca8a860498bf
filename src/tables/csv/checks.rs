//! Refuses rows that are not what their place in the file says: header or data.

use csv::StringRecord;
use datafusion::error::Result;

use super::cell::MARKERS;
use super::column::Tally;
use super::dialect::is_number;
use super::request::{Fix, Request};
use super::rows::Row;

/// `later_header` is a row further down that looks like the header.
fn skip_to(later_header: Option<usize>) -> Option<(&'static str, Fix)> {
    later_header.map(|row| ("If the header comes later", vec![("skip_rows", row.to_string())]))
}

pub(super) fn check_width(
    row: &Row,
    columns: usize,
    later_header: Option<usize>,
    request: &Request,
) -> Result<()> {
    let (fields, line) = (row.cells.len(), row.line);
    if fields == columns || fields < columns && request.stock.truncated_rows == Some(true) {
        return Ok(());
    }
    let mut cause = format!("line {line} has {fields} fields, but the table has {columns} columns");
    let mut fixes = Vec::from_iter(skip_to(later_header));
    if fields < columns {
        fixes.push(("If short rows end in missing values", vec![("truncated_rows", "true".into())]));
    } else if fixes.is_empty() {
        cause += ". A value that holds the delimiter, such as a decimal comma, must be in quotes";
    }
    Err(request.refuse(cause, fixes))
}

/// Taking another row for the header would lose or misname values.
pub(super) fn check_header(
    header: &StringRecord,
    tallies: &[Tally],
    later_header: Option<usize>,
    request: &Request,
) -> Result<()> {
    if request.has_header.is_some() {
        return Ok(());
    }
    let confirm = ("If it is the header", vec![("has_header", "true".into())]);
    let unnamed = header.iter().zip(tallies).filter(|(name, tally)| name.is_empty() && !tally.is_blank());
    // Data frames write their index first, without a name.
    if let Some(skip) = skip_to(later_header)
        && unnamed.count() > usize::from(header[0].is_empty())
    {
        return Err(request.refuse("its first row leaves columns unnamed", vec![skip, confirm]));
    }

    let over_numbers =
        header.iter().zip(tallies).filter(|(name, tally)| tally.is_numeric() && !name.is_empty());
    let names: Vec<&str> = over_numbers.map(|(name, _)| name).collect();
    // Columns are often named 0, 1, 2 or after years.
    let numbers: Option<Vec<i64>> =
        names.iter().map(|name| name.parse::<i32>().ok().map(i64::from)).collect();
    let counts_up = numbers.is_some_and(|n| n.len() > 2 && n.windows(2).all(|pair| pair[0] + 1 == pair[1]));
    let is_data = names.iter().any(|name| is_number(name))
        && names.iter().all(|name| is_number(name) || MARKERS.contains(name));
    if is_data && !counts_up {
        let no_header = ("If there is no header", vec![("has_header", "false".into())]);
        return Err(
            request.refuse("its first row looks like data, not like column names", vec![no_header, confirm])
        );
    }
    Ok(())
}

/// Watches for a spreadsheet's last row of sums, which would be a huge outlier to train on.
#[derive(Debug, Default)]
pub(super) struct Totals {
    seen: u64,
    /// If only blank rows have followed a total: its line, and how many rows there are from it on.
    last: Option<(u64, usize)>,
}

impl Totals {
    pub fn add(&mut self, row: &Row) {
        let Some(first) = row.cells.iter().map(str::trim).find(|cell| !cell.is_empty()) else {
            self.last = self.last.map(|(line, rows)| (line, rows + 1));
            return;
        };
        let first = first.trim_end_matches(':');
        let is_total =
            ["total", "totals", "grand total", "sum"].iter().any(|word| word.eq_ignore_ascii_case(first));
        self.seen += u64::from(is_total);
        self.last = is_total.then_some((row.line, 1));
    }

    pub fn check(&self, request: &Request) -> Result<()> {
        // A word that comes again is a category.
        let Some((line, rows)) = self.last.filter(|_| self.seen == 1 && request.skip_footer.is_none()) else {
            return Ok(());
        };
        let fixes = [("To leave it out", rows), ("If it is data", 0)];
        let fixes = fixes.map(|(when, rows)| (when, vec![("skip_footer", rows.to_string())]));
        Err(request.refuse(format_args!("line {line} looks like a row of totals"), fixes.into()))
    }
}
