//! Shares a batch's predictions with the threads that a query leaves idle, as one over a single
//! Parquet row group does.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use bowyer_core::{Model, Output, Result};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;

/// Fewer rows are not worth waking a thread for.
const LEAST_ROWS: usize = 1024;

/// How many threads of the process are in [`predict`].
static CALLERS: AtomicUsize = AtomicUsize::new(0);

struct Caller;

impl Drop for Caller {
    fn drop(&mut self) {
        CALLERS.fetch_sub(1, Relaxed);
    }
}

/// The caller does every slice that no other thread has begun, so it never waits for a busy pool.
pub(super) fn predict(model: &Model, output: Output, columns: Vec<ArrayRef>) -> Result<ArrayRef> {
    let rows = columns.first().map_or(0, |column| column.len());
    if rows < 2 * LEAST_ROWS {
        return model.predict_columns(output, &columns);
    }
    let (callers, _caller) = (CALLERS.fetch_add(1, Relaxed) + 1, Caller);
    let threads = rayon::current_num_threads() / callers;
    if threads < 2 {
        return model.predict_columns(output, &columns);
    }
    let step = rows.div_ceil(2 * threads).next_multiple_of(LEAST_ROWS);
    let slices = rows.div_ceil(step);
    let (model, next, (sender, receiver)) = (model.clone(), AtomicUsize::new(0), mpsc::channel());
    let work = Arc::new(move || {
        for number in
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&number| number < slices)
        {
            let slice = |column: &ArrayRef| column.slice(number * step, step.min(rows - number * step));
            let columns = Vec::from_iter(columns.iter().map(slice));
            _ = sender
                .send((number, catch_unwind(AssertUnwindSafe(|| model.predict_columns(output, &columns)))));
        }
    });
    for _ in 1..threads.min(slices) {
        let work = Arc::clone(&work);
        rayon::spawn(move || work());
    }
    work();
    let mut parts = Vec::from_iter(receiver.iter().take(slices));
    parts.sort_by_key(|part| part.0);
    let parts = parts.into_iter().map(|(_, part)| part.unwrap_or_else(|panic| resume_unwind(panic)));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
}
