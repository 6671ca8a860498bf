//! One pass over a whole CSV file.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{ident, lit};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::mpsc;

use super::blank::BlankRows;
use super::checks::{Totals, check_header, check_width};
use super::column::{self, Column, Tally};
use super::dialect::{Dialect, column_names};
use super::request::Request;
use super::rows::{Chunks, Row, Rows};
use crate::tables::inspect::{Layout, Options, by_name};
use crate::tables::listing::File;
use crate::tables::stores::access_error;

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
    has_header: bool,
    newlines_in_values: bool,
}

pub(in crate::tables) async fn survey(
    store: &Arc<dyn ObjectStore>,
    file: &File,
    request: Request,
) -> Result<Survey> {
    let object = store.get(&file.meta.location).await.map_err(|error| access_error(&file.name, error))?;
    let bytes = object.into_stream().map_err(DataFusionError::from).boxed();
    let mut bytes = FileCompressionType::from(request.stock.compression).convert_stream(bytes)?;

    // Dropping this future closes the channel, which ends the thread.
    let (sender, chunks) = mpsc::channel(64);
    let task = SpawnedTask::spawn_blocking(move || read(Chunks::new(chunks), &request));
    while let Some(chunk) = bytes.next().await {
        let chunk = chunk.map_err(|error| error.context(format!("Cannot read '{}'", file.name)))?;
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

fn read(mut input: impl Read, request: &Request) -> Result<Survey> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let Dialect { delimiter, title_rows, likely_header } = Dialect::detect(&head, request);
    let mut rows = Rows::new(&head, input, delimiter, request);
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
    let mut bytes = if has_header { row.bytes.end..row.bytes.end } else { row.bytes.clone() };
    let mut more = !has_header || rows.next(&mut row)?;
    while more {
        if !blank_rows.add(&row.cells, names.len()) {
            check_width(&row, names.len(), later_header, request)?;
        }
        newlines_in_values |= rows.spans_lines(&row);
        tallies.iter_mut().zip(&row.cells).for_each(|(tally, cell)| tally.add(cell, row.line, request));
        totals.add(&row);
        bytes.end = row.bytes.end;
        more = rows.next(&mut row)?;
    }
    check_header(&header, &tallies, later_header, request)?;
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
        self.columns.iter().any(|column| column.name == name && column.has_unexplained_markers())
    }

    pub fn layout(&self, mut options: Options, table: &SchemaRef) -> Result<Layout> {
        options.insert("format.delimiter".into(), self.delimiter.to_string());
        options.insert("format.has_header".into(), self.has_header.to_string());
        options.insert("format.newlines_in_values".into(), self.newlines_in_values.to_string());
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
