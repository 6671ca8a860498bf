//! Data and shorthands for the library's tests.

use std::sync::Arc;

use bowyer::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringViewArray};
use bowyer::arrow::compute::concat_batches;
use bowyer::arrow::util::display::{ArrayFormatter, FormatOptions};
use bowyer::prelude::*;

/// A fixed number from 0 to 1 that looks random.
pub fn noise(row: usize, column: u64) -> f64 {
    let mut bits =
        (row as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ column.wrapping_mul(0xd1b5_4a32_d192_ed03);
    for _ in 0..2 {
        bits = (bits ^ (bits >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    }
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// A regression with a float that is sometimes NULL, an integer, and a category with long names.
pub fn regression_rows(rows: impl Iterator<Item = usize> + Clone) -> RecordBatch {
    let x = |row| (noise(row, 0) > 0.05).then(|| noise(row, 1));
    let n = |row| (noise(row, 2) * 1000.0) as i32;
    let kind = |row| (noise(row, 3) * 12.0) as usize;
    let label =
        |row| x(row).unwrap_or(2.0) + f64::from(n(row)) / 500.0 + (kind(row) % 3) as f64 + noise(row, 4);
    let kind_name = |row| format!("{:->300}", kind(row));
    let columns: [(_, ArrayRef, _); 4] = [
        ("x", Arc::new(Float64Array::from_iter(rows.clone().map(x))), true),
        ("n", Arc::new(Int32Array::from_iter_values(rows.clone().map(n))), false),
        ("kind", Arc::new(StringViewArray::from_iter_values(rows.clone().map(kind_name))), false),
        ("label", Arc::new(Float64Array::from_iter_values(rows.map(label))), false),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

pub async fn one_batch(frame: DataFrame) -> RecordBatch {
    let batches = frame.collect().await.unwrap();
    concat_batches(batches[0].schema_ref(), &batches).unwrap()
}

/// Runs a script, and gives the cells of its last result as text.
pub async fn try_rows(ctx: &SessionContext, script: &str) -> bowyer::Result<Vec<Vec<String>>> {
    cells(&ctx.ml_sql(script).await?.collect().await?)
}

pub fn cells(batches: &[RecordBatch]) -> bowyer::Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|cells| cells.value(row).to_string()).collect()),
        );
    }
    Ok(rows)
}

/// The first cell of a script's last result.
pub async fn cell(ctx: &SessionContext, script: &str) -> String {
    try_rows(ctx, script).await.unwrap().swap_remove(0).swap_remove(0)
}

pub async fn run(ctx: &SessionContext, script: &str) {
    try_rows(ctx, script).await.unwrap();
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, impl std::fmt::Display>, part: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(part), "{message:?} should contain {part:?}");
}
