//! Predicting a batch in slices, on the calling thread and on those of the pool that are idle.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use arrow::array::ArrayRef;
use arrow::compute::concat;

use super::{Model, Output, SLICE};
use crate::Result;
use crate::kernels::STRIP;

/// Fewer rows are not worth waking a thread for.
const LEAST_ROWS: usize = 1024;

/// How many threads of the process are predicting a batch that is large enough to share.
static CALLERS: AtomicUsize = AtomicUsize::new(0);

struct Caller;

impl Drop for Caller {
    fn drop(&mut self) {
        CALLERS.fetch_sub(1, Relaxed);
    }
}

impl Model {
    /// The caller does every slice that no other thread has begun, so it never waits for a busy pool.
    pub(super) fn predict_in_slices(&self, output: Output, columns: &[ArrayRef]) -> Result<ArrayRef> {
        // A row's explanation takes space for every feature, and long enough to share among threads.
        let (rows, most) =
            (columns[0].len(), if output == Output::Contributions { STRIP } else { self.slice_rows() });
        // Leaves take longer to join than to find.
        if rows <= if output == Output::Leaves { most } else { most.min(2 * LEAST_ROWS) } {
            return self.predict_slice(output, columns);
        }
        // A query over many row groups keeps every thread busy by itself. One over a single one does not.
        let (callers, _caller) = (CALLERS.fetch_add(1, Relaxed) + 1, Caller);
        let threads = rayon::current_num_threads() / if rows <= SLICE { callers } else { 1 };
        let step = if threads < 2 {
            most
        } else {
            rows.div_ceil(2 * threads).next_multiple_of(LEAST_ROWS).min(most)
        };
        let slices = rows.div_ceil(step);
        let (model, columns) = (self.clone(), columns.to_vec());
        let (next, (sender, receiver)) = (AtomicUsize::new(0), mpsc::channel());
        let work = Arc::new(move || {
            for number in
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&number| number < slices)
            {
                let slice = |column: &ArrayRef| column.slice(number * step, step.min(rows - number * step));
                let columns = Vec::from_iter(columns.iter().map(slice));
                _ = sender
                    .send((number, catch_unwind(AssertUnwindSafe(|| model.predict_slice(output, &columns)))));
            }
        });
        for _ in 1..threads.min(slices) {
            // A helper that starts late keeps nothing alive.
            let work = Arc::downgrade(&work);
            rayon::spawn(move || work.upgrade().into_iter().for_each(|work| work()));
        }
        work();
        let mut parts = Vec::from_iter(receiver.iter().take(slices));
        parts.sort_by_key(|part| part.0);
        let parts = parts.into_iter().map(|(_, part)| part.unwrap_or_else(|panic| resume_unwind(panic)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
    }

    fn predict_slice(&self, output: Output, columns: &[ArrayRef]) -> Result<ArrayRef> {
        match output {
            Output::Contributions => self.contributions(columns),
            Output::Leaves => self.leaves(columns),
            _ => self.present(output, &self.scores(columns)?),
        }
    }
}
