//! Prints results to stdout.

use std::io::{self, Write};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{EncoderOptions, JsonArray, JsonFormat, LineDelimited, make_encoder};
use datafusion::arrow::util::display::FormatOptions;
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::arrow::{csv, json};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::args::Format;
use super::failure::Failure;

/// Prints each batch as it arrives, except in a table, whose widths depend on every row.
pub async fn print(mut rows: SendableRecordBatchStream, format: Format) -> Result<(), Failure> {
    // Statements such as CREATE VIEW have no result.
    if rows.schema().fields().is_empty() {
        while rows.try_next().await?.is_some() {}
        return Ok(());
    }
    match format {
        Format::Table => print_table(rows).await,
        Format::Csv => print_csv(rows).await,
        Format::Json => print_json::<JsonArray>(rows).await.and_then(|()| emit(b"\n")),
        Format::Ndjson => print_json::<LineDelimited>(rows).await,
    }
}

async fn print_table(rows: SendableRecordBatchStream) -> Result<(), Failure> {
    let mut batches = vec![RecordBatch::new_empty(rows.schema())];
    batches.extend(rows.try_collect::<Vec<_>>().await?);
    let table = pretty_format_batches_with_options(&batches, &FormatOptions::new().with_null("NULL"))?;
    emit(format!("{table}\n").as_bytes())
}

async fn print_csv(mut rows: SendableRecordBatchStream) -> Result<(), Failure> {
    // The header waits for the first rows, so that a query that fails at once prints nothing.
    let first = rows.try_next().await?.unwrap_or_else(|| RecordBatch::new_empty(rows.schema()));
    emit(&to_csv(&first, true)?)?;
    while let Some(batch) = rows.try_next().await? {
        emit(&to_csv(&batch, false)?)?;
    }
    Ok(())
}

fn to_csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>, ArrowError> {
    let flat = map_nested(batch, json_text)?;
    let mut writer = csv::WriterBuilder::new().with_header(header).build(Vec::new());
    writer.write(&flat)?;
    Ok(writer.into_inner())
}

async fn print_json<F: JsonFormat>(mut rows: SendableRecordBatchStream) -> Result<(), Failure> {
    let mut writer = json::WriterBuilder::new().with_explicit_nulls(true).build::<_, F>(Vec::new());
    while let Some(batch) = rows.try_next().await? {
        writer.write(&map_nested(&batch, with_text_keys)?)?;
        emit(&std::mem::take(writer.get_mut()))?;
    }
    writer.finish()?;
    emit(writer.get_ref())
}

fn emit(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::about("cannot write the results", cause),
    })
}

fn map_nested(
    batch: &RecordBatch,
    convert: fn(&ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch, ArrowError> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
        let column = if column.data_type().is_nested() { convert(column)? } else { Arc::clone(column) };
        Ok((field.name(), column, true))
    });
    RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>, ArrowError>>()?)
}

fn json_text(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let column = with_text_keys(column)?;
    let field = Arc::new(Field::new("", column.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, &column, &options)?;
    let (mut texts, mut text) = (StringBuilder::new(), Vec::new());
    for row in 0..column.len() {
        if encoder.is_null(row) {
            texts.append_null();
        } else {
            text.clear();
            encoder.encode(row, &mut text);
            texts.append_value(String::from_utf8_lossy(&text));
        }
    }
    Ok(Arc::new(texts.finish()))
}

/// JSON's keys are strings, and a sparse feature's may be integers.
fn with_text_keys(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    fn convert(data_type: &DataType) -> DataType {
        let retype = |field: &FieldRef, to: DataType| Arc::new(field.as_ref().clone().with_data_type(to));
        let inner = |field: &FieldRef| retype(field, convert(field.data_type()));
        match data_type {
            DataType::Map(entries, sorted) => match entries.data_type() {
                DataType::Struct(pair) => {
                    let pair = [retype(&pair[0], DataType::Utf8), inner(&pair[1])];
                    DataType::Map(retype(entries, DataType::Struct(pair.into())), *sorted)
                }
                _ => data_type.clone(),
            },
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
            DataType::List(item) => DataType::List(inner(item)),
            other => other.clone(),
        }
    }
    cast(column, &convert(column.data_type()))
}
