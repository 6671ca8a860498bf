//! Progress and cancellation during one pass over the rows.

use std::sync::Mutex;

use arrow::array::RecordBatch;
use bowyer_core::{Hooks, Progress, Result};

use crate::threads::lock;

pub(super) struct Pass {
    number: u8,
    /// Locked while reporting, so that the reported counts only rise.
    rows: Mutex<u64>,
    hooks: Hooks,
}

impl Pass {
    pub fn new(number: u8, hooks: &Hooks) -> Self {
        Self { number, rows: Mutex::new(0), hooks: hooks.clone() }
    }

    pub fn next(&self) -> Self {
        Self::new(self.number + 1, &self.hooks)
    }

    /// Reports a batch as read, or fails if the fit was cancelled.
    pub fn count(&self, batch: &RecordBatch) -> Result<()> {
        self.hooks.check()?;
        let mut rows = lock(&self.rows);
        *rows += batch.num_rows() as u64;
        self.hooks.report(&Progress::Reading { pass: self.number, rows: *rows });
        Ok(())
    }
}
