//! Refuses rows that are not what their place in the file says: header or data, one row or several.

use bowyer_core::MARKERS;
use csv::StringRecord;
use datafusion::error::Result;

use super::column::Tally;
use super::dialect::is_number;
use super::quotes::if_quotes_are_text;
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

    let over_numbers = header
        .iter()
        .zip(tallies)
        .filter(|(name, tally)| (tally.is_numeric() || tally.has_codes()) && !name.is_empty());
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

/// Whether each line of a row would be a whole row of its own without the quotes, with numbers in the same places.
fn holds_several_rows(cells: &StringRecord, delimiter: u8) -> bool {
    let delimiter = char::from(delimiter);
    let text = Vec::from_iter(cells).join(&delimiter.to_string());
    let mut lines = text.lines().map(|line| Vec::from_iter(line.split(delimiter).map(is_number)));
    let first = lines.next().unwrap_or_default();
    cells.len() > 1 && first.len() == cells.len() && lines.all(|line| line == first)
}

/// Watches for rows whose quotes were not meant as such.
#[derive(Default)]
pub(super) struct Quoting {
    /// The line on which the first row of several lines ends.
    first_long_row: Option<u64>,
    /// Whether some row shows that the file does quote line breaks.
    quotes_breaks: bool,
}

impl Quoting {
    pub fn add(&mut self, row: &Row, spans_lines: bool, delimiter: u8, request: &Request) -> Result<()> {
        if let Some(line) = row.stray_quote {
            let escapes = ("If a backslash escapes a quote", vec![("escape", "\\".into())]);
            let cause =
                format!("a value that opens with a quote on line {line} goes on after its closing quote");
            return Err(request.refuse(cause, vec![if_quotes_are_text(), escapes]));
        }
        if spans_lines && !self.quotes_breaks {
            self.first_long_row.get_or_insert(row.line);
            self.quotes_breaks = !holds_several_rows(&row.cells, delimiter);
        }
        Ok(())
    }

    pub fn check(&self, request: &Request) -> Result<()> {
        let is_settled = self.quotes_breaks || request.stock.newlines_in_values.is_some();
        let Some(line) = self.first_long_row.filter(|_| !is_settled) else { return Ok(()) };
        let breaks = ("If they are one value", vec![("newlines_in_values", "true".into())]);
        let cause = format!("the quote that closes on line {line} encloses lines that look like rows");
        Err(request.refuse(cause, vec![if_quotes_are_text(), breaks]))
    }
}
