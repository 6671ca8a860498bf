//! Accounting of large buffers in the host's memory pool.

use std::fmt::Debug;
use std::sync::Arc;

use crate::{Error, Result};

/// A budget of bytes, such as a DataFusion memory pool.
pub trait MemoryPool: Send + Sync + Debug {
    /// Takes `bytes` from the budget, or returns false.
    fn try_grow(&self, bytes: usize) -> bool;
    /// Gives `bytes` back.
    fn shrink(&self, bytes: usize);
    /// The whole budget, for error messages.
    fn limit(&self) -> Option<usize>;
}

/// The pool that a dataset and its fits reserve their buffers in.
#[derive(Clone, Debug, Default)]
pub struct Memory(Option<Arc<dyn MemoryPool>>);

impl Memory {
    /// Reserves in `pool`.
    pub fn new(pool: Arc<dyn MemoryPool>) -> Self {
        Self(Some(pool))
    }

    /// Never refuses.
    pub fn unlimited() -> Self {
        Self(None)
    }

    pub(crate) fn nothing(&self) -> Reservation {
        Reservation { memory: self.clone(), bytes: 0 }
    }

    pub(crate) fn reserve(&self, bytes: usize, purpose: &'static str) -> Result<Reservation> {
        let mut reservation = self.nothing();
        reservation.resize(bytes, purpose)?;
        Ok(reservation)
    }
}

/// Bytes held in a pool until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    memory: Memory,
    bytes: usize,
}

impl Reservation {
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn try_resize(&mut self, bytes: usize) -> bool {
        match &self.memory.0 {
            Some(pool) if bytes > self.bytes && !pool.try_grow(bytes - self.bytes) => return false,
            Some(pool) if bytes < self.bytes => pool.shrink(self.bytes - bytes),
            _ => {}
        }
        self.bytes = bytes;
        true
    }

    pub fn resize(&mut self, bytes: usize, purpose: &'static str) -> Result<()> {
        if self.try_resize(bytes) {
            return Ok(());
        }
        let limit = self.memory.0.as_ref().and_then(|pool| pool.limit());
        Err(Error::OutOfMemory { purpose, needed: bytes, limit })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}
