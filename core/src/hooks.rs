//! How a caller watches and stops a fit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

/// Something that a fit has to tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// Input is being read.
    Reading {
        /// 1 while bins are chosen, 2 while they are written.
        pass: u8,
        /// Rows read so far in this pass.
        rows: u64,
    },
    /// A round has ended.
    Round {
        /// Counted from 1.
        round: usize,
        /// How many there will be, unless early stopping decides.
        of: Option<usize>,
        /// The name of the metric.
        metric: String,
        /// Its value on the validation rows if there are any, otherwise on the training rows.
        value: f64,
    },
    /// Something in the data looks like a mistake.
    Hint(String),
}

/// A function that receives [`Progress`].
pub type ProgressCallback = Arc<dyn Fn(&Progress) + Send + Sync>;

/// Where a fit keeps its state, so that it can be resumed. Both methods may block.
pub trait Checkpoints: Send + Sync {
    /// The state that was last saved, if any.
    fn load(&self) -> Result<Option<Vec<u8>>>;
    /// Replaces the state atomically.
    fn save(&self, state: Vec<u8>) -> Result<()>;
}

/// Turns a row's score and label into a `T`. The score is the margin, and a class counts as 0 or 1.
pub type RowFunction<T> = Arc<dyn Fn(f64, f64) -> T + Send + Sync>;

/// A loss of the caller's own, for a model with one score a row that is trained on one machine.
#[derive(Clone, Default)]
pub struct Custom {
    /// The loss's first and second derivative by the score. The option `objective` still decides
    /// the starting score, and how a score becomes a prediction.
    pub objective: Option<RowFunction<(f64, f64)>>,
    /// A row's loss. Its weighted mean is logged as `custom` and decides early stopping.
    pub metric: Option<RowFunction<f64>>,
}

impl Custom {
    pub(crate) fn is_used(&self) -> bool {
        self.objective.is_some() || self.metric.is_some()
    }
}

impl std::fmt::Debug for Custom {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Custom").finish_non_exhaustive()
    }
}

/// A fit's ties to its caller.
#[derive(Clone, Default)]
pub struct Hooks {
    /// Called as the fit advances.
    pub progress: Option<ProgressCallback>,
    /// Once set, the fit ends with [`Error::Cancelled`] within one tree level.
    pub cancel: Arc<AtomicBool>,
    /// The place that [`Params::checkpoint`](crate::Params::checkpoint) names.
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    /// Stands in for the objective, or adds a metric.
    pub custom: Custom,
}

impl Hooks {
    /// Passes `progress` to the callback, if there is one.
    pub fn report(&self, progress: &Progress) {
        if let Some(callback) = &self.progress {
            callback(progress);
        }
    }

    /// Fails if the fit has been cancelled.
    pub fn check(&self) -> Result<()> {
        if self.cancel.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
