//! One pass over a whole CSV file.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use csv::{ErrorKind, StringRecord};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::ident;
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::mpsc;

use super::cell::MARKERS;
use super::column::{self, Column, Tally};
use super::dialect::{self, Dialect, column_names, is_number};
use super::request::{Fix, Request};
use crate::tables::inspect::{Layout, Options, by_name};
use crate::tables::listing::File;
use crate::tables::stores::access_error;

/// The dialect is found from this many bytes.
const HEAD_BYTES: u64 = 1 << 20;
/// A row that is put after the file's own. It is not seen if a quote is still open.
const END: &str = "\0end";

/// How to read a file so that no value is lost.
#[derive(Debug)]
pub(in crate::tables) struct Survey {
    /// The byte at which the data starts, if a title lies above it.
    pub data_start: Option<u64>,
    columns: Vec<Column>,
    /// The positions of the columns that only a trailing or doubled delimiter made.
    unused: Vec<usize>,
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
    let task = SpawnedTask::spawn_blocking(move || read(Chunks { chunks, current: Bytes::new() }, &request));
    while let Some(chunk) = bytes.next().await {
        let chunk = chunk.map_err(|error| error.context(format!("Cannot read '{}'", file.name)))?;
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

struct Chunks {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        self.current.split_to(buffer.len().min(self.current.len())).as_ref().read(buffer)
    }
}

/// A file's rows, with their line numbers.
struct Rows<'a, R> {
    reader: csv::Reader<R>,
    request: &'a Request,
    row: StringRecord,
    /// The parser has passed a row's line feed when it returns the row, unless a carriage return came first.
    lines_ahead: u64,
}

impl<R: Read> Rows<'_, R> {
    fn advance(&mut self) -> Result<bool> {
        let previous = self.line();
        let cause = match self.reader.read_record(&mut self.row) {
            Ok(_) if self.row.len() == 1 && &self.row[0] == END => return Ok(false),
            Ok(true) if !self.row.as_slice().trim_end().ends_with(END) => return Ok(true),
            Ok(_) => format!("the quote that opens on line {} is never closed", previous + 1),
            Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => {
                format!("line {} is not UTF-8 text. Save the file as UTF-8", self.line().max(1))
            }
            Err(error) => error.to_string(),
        };
        Err(self.request.refuse(cause, vec![]))
    }

    fn line(&self) -> u64 {
        self.reader.position().line().saturating_sub(self.lines_ahead).max(1)
    }
}

fn read(mut input: impl Read, request: &Request) -> Result<Survey> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let Dialect { delimiter, title_rows, likely_header } = Dialect::detect(&head, request);
    let terminator = char::from(request.stock.terminator.unwrap_or(b'\n'));
    let end = format!("{terminator}{END}{terminator}");
    let mut rows = Rows {
        reader: dialect::reader(request, delimiter)
            .from_reader(head.as_slice().chain(input).chain(end.as_bytes())),
        request,
        row: StringRecord::new(),
        lines_ahead: u64::from(!head.contains(&b'\r')),
    };

    let mut data_start = 0;
    for _ in 0..=title_rows {
        data_start = rows.reader.position().byte();
        if !rows.advance()? {
            return Err(request.refuse("it has no rows", vec![]));
        }
    }
    let has_header = request.has_header.unwrap_or(true);
    let header = if has_header { rows.row.clone() } else { vec![""; rows.row.len()].into() };
    if has_header {
        data_start = rows.reader.position().byte();
    }
    if title_rows > 0 {
        check_can_skip(&head, data_start, terminator, request)?;
    }
    let names: Vec<String> = match &request.declared {
        Some(declared) => declared.fields().iter().map(|field| field.name().clone()).collect(),
        None => column_names(&header),
    };
    let skip_to_header = likely_header.filter(|&row| row > title_rows);
    let skip_to_header =
        skip_to_header.map(|row| ("If the header comes later", vec![("skip_rows", row.to_string())]));

    let mut tallies = vec![Tally::default(); names.len()];
    let mut newlines_in_values = header.as_slice().contains(terminator);
    let mut more = !has_header || rows.advance()?;
    while more {
        let (row, line) = (&rows.row, rows.line());
        if row.len() > names.len() || row.len() < names.len() && request.stock.truncated_rows != Some(true) {
            return Err(uneven_row(row.len(), names.len(), line, skip_to_header, request));
        }
        newlines_in_values |= row.as_slice().contains(terminator);
        tallies.iter_mut().zip(row).for_each(|(tally, cell)| tally.add(cell, line, request));
        more = rows.advance()?;
    }

    if request.has_header.is_none() {
        check_header(&header, &tallies, skip_to_header, request)?;
    }
    let spaced = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
    let is_unused = |i: &usize| {
        has_header && request.declared.is_none() && header[*i].is_empty() && tallies[*i].is_blank()
    };
    Ok(Survey {
        data_start: (title_rows > 0).then_some(data_start),
        unused: (0..names.len()).filter(is_unused).collect(),
        columns: column::decide(names, &tallies, request, delimiter, spaced)?,
        delimiter,
        has_header,
        newlines_in_values,
    })
}

/// DataFusion's scan can start at a byte only in an uncompressed file, and only after a line's end.
fn check_can_skip(head: &[u8], data_start: u64, terminator: char, request: &Request) -> Result<()> {
    let around = head.iter().skip(data_start as usize - 1).take(2);
    if request.stock.compression.is_compressed() {
        Err(request.refuse("rows above the header cannot be skipped in a compressed file. Unpack it", vec![]))
    } else if around.copied().map(char::from).all(|c| c != terminator) {
        let fix = ("If lines end in a carriage return", vec![("terminator", "13".into())]);
        Err(request.refuse("it has rows above the header, and no line feed after them", vec![fix]))
    } else {
        Ok(())
    }
}

fn uneven_row(
    fields: usize,
    expected: usize,
    line: u64,
    skip_to_header: Option<(&str, Fix)>,
    request: &Request,
) -> DataFusionError {
    let mut cause = format!("line {line} has {fields} fields, but the table has {expected} columns");
    if fields < expected {
        let fix = ("If short rows end in missing values", vec![("truncated_rows", "true".into())]);
        return request.refuse(cause, skip_to_header.into_iter().chain([fix]).collect());
    }
    if skip_to_header.is_none() {
        cause += ". A value that holds the delimiter, such as a decimal comma, must be in quotes";
    }
    request.refuse(cause, Vec::from_iter(skip_to_header))
}

/// Refuses a first row that is not the header: taking it for one would lose or misname values.
fn check_header(
    header: &StringRecord,
    tallies: &[Tally],
    skip_to_header: Option<(&str, Fix)>,
    request: &Request,
) -> Result<()> {
    let confirm = ("If it is the header", vec![("has_header", "true".into())]);
    let unnamed = header.iter().zip(tallies).filter(|(name, tally)| name.is_empty() && !tally.is_blank());
    if let Some(skip) = skip_to_header
        && unnamed.count() > usize::from(header[0].is_empty())
    {
        return Err(request.refuse("its first row leaves columns unnamed", vec![skip, confirm]));
    }

    let over_numbers =
        header.iter().zip(tallies).filter(|(name, tally)| tally.is_numeric() && !name.is_empty());
    let names: Vec<&str> = over_numbers.map(|(name, _)| name).collect();
    // Columns are often named 0, 1, 2 or after years.
    let numbers: Vec<Option<i32>> = names.iter().map(|name| name.parse().ok()).collect();
    let counts_up = names.len() > 2
        && numbers
            .windows(2)
            .all(|pair| pair[0].is_some() && pair[0].and_then(|n| n.checked_add(1)) == pair[1]);
    if names.iter().any(|name| is_number(name))
        && names.iter().all(|name| is_number(name) || MARKERS.contains(name))
        && !counts_up
    {
        let no_header = ("If there is no header", vec![("has_header", "false".into())]);
        return Err(
            request.refuse("its first row looks like data, not like column names", vec![no_header, confirm])
        );
    }
    Ok(())
}

impl Survey {
    pub fn schema(&self) -> SchemaRef {
        let used = self.columns.iter().enumerate().filter(|(i, _)| !self.unused.contains(i));
        let fields = used.map(|(_, column)| Field::new(&column.name, column.data_type.clone(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn layout(&self, mut options: Options, table: &SchemaRef) -> Result<Layout> {
        options.insert("format.delimiter".into(), self.delimiter.to_string());
        options.insert("format.has_header".into(), self.has_header.to_string());
        options.insert("format.newlines_in_values".into(), self.newlines_in_values.to_string());

        let types: HashMap<_, _> =
            table.fields().iter().map(|field| (field.name(), field.data_type())).collect();
        let (mut fields, mut cleanings) = (Vec::new(), HashMap::new());
        for column in &self.columns {
            let wanted = types.get(&column.name).map_or(&DataType::Utf8, |wanted| wanted);
            // A column of NULLs has nothing to parse.
            let cleaning = if wanted.is_null() { None } else { column.cleaning(wanted)? };
            fields.push(Field::new(
                &column.name,
                if cleaning.is_some() { DataType::Utf8 } else { wanted.clone() },
                true,
            ));
            cleanings.insert(column.name.as_str(), cleaning);
        }
        let schema = Arc::new(Schema::new(fields));
        if schema == *table && cleanings.values().all(Option::is_none) {
            return Ok(Layout { options, schema, columns: None });
        }
        let columns =
            by_name(table, |name| Some(cleanings.get(name)?.clone().unwrap_or_else(|| ident(name))))?;
        Ok(Layout { options, schema, columns: Some(columns) })
    }
}
