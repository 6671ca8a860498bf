//! A CSV file's delimiter, title rows and header, found from its first rows.

use std::collections::{BTreeMap, HashSet};

use csv::{ByteRecord, ReaderBuilder, StringRecord, Terminator};
use datafusion::arrow::datatypes::Schema;

use super::cell::{Kind, PADDING};
use super::request::Request;

/// On a tie the last wins: commas that are as regular as semicolons are decimal commas.
const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
const SAMPLED_ROWS: usize = 200;

#[derive(Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// The rows above the header, or above the data where there is none.
    pub title_rows: usize,
    /// The first row, counted from 0, that could be a header by its looks alone.
    pub likely_header: Option<usize>,
}

impl Dialect {
    pub fn detect(head: &[u8], request: &Request) -> Self {
        let sample = |delimiter| -> Vec<ByteRecord> {
            let rows = reader(request, delimiter).from_reader(head).into_byte_records();
            rows.skip(request.skip_rows.unwrap_or(0)).take(SAMPLED_ROWS).map_while(Result::ok).collect()
        };
        let delimiter = request.delimiter.unwrap_or_else(|| {
            let regularity = DELIMITERS.map(|delimiter| (delimiter, usual_width(&sample(delimiter))));
            let splitting = regularity.into_iter().filter(|(_, (width, _))| *width > 1);
            splitting.max_by_key(|(_, (_, rows))| *rows).map_or(b',', |(delimiter, _)| delimiter)
        });
        if let Some(title_rows) = request.skip_rows {
            return Self { delimiter, title_rows, likely_header: None };
        }

        let rows = sample(delimiter);
        let (width, _) = usual_width(&rows);
        let filled = |row: &ByteRecord| row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
        let is_title = |row: &&ByteRecord| row.iter().skip(1).all(|cell| cell.trim_ascii().is_empty());
        let title_rows = rows.iter().take_while(is_title).count();
        let is_header = |row: &ByteRecord| row.len() == width && filled(row) > 1 && !has_numbers(row);
        // Without numbers below it, a row of words may as well be data under a header of one column.
        let has_title = request.has_header != Some(false)
            && rows.get(title_rows).is_some_and(is_header)
            && rows[title_rows..].iter().any(has_numbers);
        let fullest = rows.iter().map(filled).max().unwrap_or(0);
        Self {
            delimiter,
            title_rows: if has_title { title_rows } else { 0 },
            likely_header: rows.iter().position(|row| is_header(row) && filled(row) == fullest),
        }
    }
}

/// A parser that splits rows as DataFusion's will.
pub(super) fn reader(request: &Request, delimiter: u8) -> ReaderBuilder {
    let options = &request.stock;
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter);
    builder.quote(options.quote).escape(options.escape).comment(options.comment);
    builder.terminator(options.terminator.map_or(Terminator::CRLF, Terminator::Any));
    builder
}

/// The commonest number of fields, and how many rows have it.
fn usual_width(rows: &[ByteRecord]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for row in rows {
        *counts.entry(row.len()).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|(_, rows)| *rows).unwrap_or((0, 0))
}

fn has_numbers(row: &ByteRecord) -> bool {
    row.iter().any(|cell| is_number(&String::from_utf8_lossy(cell)))
}

pub(super) fn is_number(cell: &str) -> bool {
    Kind::of(cell.trim_matches(PADDING)).is_number()
}

/// Declared columns go by name if the header names just them, and otherwise by position.
pub(super) fn column_names(header: &StringRecord, declared: Option<&Schema>) -> Vec<String> {
    let names = distinct_names(header);
    let Some(declared) = declared else { return names };
    let declared: Vec<String> = declared.fields().iter().map(|field| field.name().clone()).collect();
    let find = |name: &String| declared.iter().find(|column| column.eq_ignore_ascii_case(name)).cloned();
    let by_name: Option<Vec<String>> = names.iter().map(find).collect();
    let is_complete =
        |found: &Vec<String>| found.len() == declared.len() && declared.iter().all(|c| found.contains(c));
    by_name.filter(is_complete).unwrap_or(declared)
}

/// A name for each column that is neither empty nor repeated.
fn distinct_names(header: &StringRecord) -> Vec<String> {
    let given: HashSet<&str> = header.iter().map(|name| name.trim_matches(PADDING)).collect();
    let mut taken = HashSet::new();
    let first_named = header.iter().position(|name| !name.is_empty());
    let names = header.iter().enumerate().map(|(i, name)| {
        let own = name.trim_matches(PADDING);
        let stem = match own {
            // Data frames write their index first, without names. These are its names in Parquet, which training knows.
            "" if first_named.is_some_and(|first| i < first) => format!("__index_level_{i}__"),
            "" => format!("column_{}", i + 1),
            _ => own.to_owned(),
        };
        let (mut name, mut copy) = (stem.clone(), 1);
        while name != own && given.contains(name.as_str()) || !taken.insert(name.clone()) {
            copy += 1;
            name = format!("{stem}_{copy}");
        }
        name
    });
    names.collect()
}
