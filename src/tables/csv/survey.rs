//! One pass over a whole CSV file.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::prelude::{ident, lit};
use object_store::ObjectStore;

use super::blank::BlankRows;
use super::checks::{Quoting, Totals, check_header, check_width};
use super::column::{self, Column, Tally};
use super::dialect::{Dialect, column_names};
use super::line_ends::{WithLineFeeds, needs_line_feeds, put_line_feeds};
use super::request::Request;
use super::rows::{Row, Rows};
use crate::tables::inspect::{Layout, Options, by_name};
use crate::tables::listing::File;
use crate::tables::whole_file::read_through;

/// The dialect is found from this many bytes.
const HEAD_BYTES: u64 = 1 << 20;

/// How to read a file so that no value is lost.
#[derive(Debug)]
pub(in crate::tables) struct Survey {
    /// The bytes that hold the data, if other rows than the header lie around them.
    pub data: Option<Range<u64>>,
    columns: Vec<Column>,
    /// The positions of the columns that only a trailing or doubled delimiter made.
    unused: Vec<usize>,
    blank_rows: BlankRows,
    delimiter: u8,
    /// In place of the one in the options.
    terminator: Option<u8>,
    has_header: bool,
    newlines_in_values: bool,
}

pub(in crate::tables) async fn survey(
    store: &Arc<dyn ObjectStore>,
    file: &File,
    request: Request,
) -> Result<Survey> {
    read_through(store, file, request.stock.compression.into(), move |bytes| read(bytes, request)).await
}

fn read(mut input: impl Read, mut request: Request) -> Result<Survey> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let found = (head.contains(&b'\r') && !head.contains(&b'\n')).then_some(b'\r');
    let terminator = request.stock.terminator.or(found);
    if !needs_line_feeds(request.stock.comment, terminator) {
        return read_rows(&head, input, &request);
    } else if request.stock.compression.is_compressed() {
        return Err(request.refuse("it has comments, and no line feeds to end them. Unpack it", vec![]));
    }
    request.stock.terminator = None;
    put_line_feeds(&mut head);
    Ok(Survey { terminator, ..read_rows(&head, WithLineFeeds(input), &request)? })
}

fn read_rows(head: &[u8], input: impl Read, request: &Request) -> Result<Survey> {
    let Dialect { delimiter, title_rows, likely_header } = Dialect::detect(head, request);
    let mut rows = Rows::new(head, input, delimiter, request);
    let mut row = Row::default();
    for _ in 0..=title_rows {
        if !rows.next(&mut row)? {
            return Err(request.refuse("it has no rows", vec![]));
        }
    }
    let has_header = request.has_header.unwrap_or(true);
    let header = if has_header { row.cells.clone() } else { vec![""; row.cells.len()].into() };
    let names = column_names(&header, request.declared.as_deref());
    let later_header = likely_header.filter(|&row| row > title_rows);

    let mut tallies = vec![Tally::default(); names.len()];
    let (mut totals, mut blank_rows) = (Totals::default(), BlankRows::default());
    let mut newlines_in_values = rows.spans_lines(&row);
    let mut quoting = Quoting::default();
    quoting.add(&row, false, delimiter, request)?;
    let mut bytes = if has_header { row.bytes.end..row.bytes.end } else { row.bytes.clone() };
    let mut more = !has_header || rows.next(&mut row)?;
    while more {
        let spans_lines = rows.spans_lines(&row);
        quoting.add(&row, spans_lines, delimiter, request)?;
        if !blank_rows.add(&row.cells, names.len()) {
            check_width(&row, names.len(), later_header, request)?;
        }
        newlines_in_values |= spans_lines;
        tallies.iter_mut().zip(&row.cells).for_each(|(tally, cell)| tally.add(cell, row.line, request));
        totals.add(&row);
        bytes.end = row.bytes.end;
        more = rows.next(&mut row)?;
    }
    check_header(&header, &tallies, later_header, request)?;
    quoting.check(request)?;
    totals.check(request)?;

    let skips = title_rows > 0 || request.skip_footer.is_some_and(|rows| rows > 0);
    if skips {
        rows.check_can_skip()?;
    }
    let spaced = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
    let is_unused = |i: &usize| {
        has_header && request.declared.is_none() && header[*i].is_empty() && tallies[*i].is_blank()
    };
    Ok(Survey {
        data: skips.then_some(bytes),
        unused: (0..names.len()).filter(is_unused).collect(),
        columns: column::decide(names, &tallies, request, delimiter, spaced)?,
        blank_rows,
        delimiter,
        terminator: None,
        has_header,
        newlines_in_values,
    })
}

impl Survey {
    pub fn schema(&self) -> SchemaRef {
        let used = self.columns.iter().enumerate().filter(|(i, _)| !self.unused.contains(i));
        let fields = used.map(|(_, column)| Field::new(&column.name, column.data_type.clone(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Whether a column without a type holds words that stay text, unless another file gives it one.
    pub fn may_hold_text(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name && column.has_markers())
    }

    pub fn code_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.has_codes).map(|column| column.name.as_str())
    }

    pub fn long_integers(&self) -> Vec<String> {
        self.columns
            .iter()
            .filter(|column| column.has_long_integers)
            .map(|column| column.name.clone())
            .collect()
    }

    pub fn layout(&self, mut options: Options, table: &SchemaRef) -> Result<Layout> {
        options.insert("format.delimiter".into(), self.delimiter.to_string());
        options.insert("format.has_header".into(), self.has_header.to_string());
        options.insert("format.newlines_in_values".into(), self.newlines_in_values.to_string());
        options.extend(self.terminator.map(|byte| ("format.terminator".into(), byte.to_string())));
        if self.blank_rows.are_short {
            options.insert("format.truncated_rows".into(), true.to_string());
        }

        let types: HashMap<_, _> =
            table.fields().iter().map(|field| (field.name(), field.data_type())).collect();
        let (mut fields, mut cleanings) = (Vec::new(), HashMap::new());
        for (i, column) in self.columns.iter().enumerate() {
            let wanted = types.get(&column.name).map_or(&DataType::Utf8, |wanted| wanted);
            let cleaning = match (wanted.is_null(), self.blank_rows.reads(i)) {
                // A column of NULLs has nothing to parse.
                (true, is_text) => is_text.then(|| lit(ScalarValue::Null)),
                (false, is_text) => column.cleaning(wanted)?.or(is_text.then(|| ident(&column.name))),
            };
            fields.push(Field::new(
                &column.name,
                if cleaning.is_some() { DataType::Utf8 } else { wanted.clone() },
                true,
            ));
            cleanings.insert(column.name.as_str(), cleaning);
        }
        let schema = Arc::new(Schema::new(fields));
        let filter = self.blank_rows.filter(|i| &self.columns[i].name);
        if schema == *table && filter.is_none() && cleanings.values().all(Option::is_none) {
            return Ok(Layout { options, schema, columns: None, filter });
        }
        let columns =
            by_name(table, |name| Some(cleanings.get(name)?.clone().unwrap_or_else(|| ident(name))))?;
        Ok(Layout { options, schema, columns: Some(columns), filter })
    }
}
