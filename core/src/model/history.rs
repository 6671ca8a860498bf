//! The record of a model's training.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::refuse;
use crate::metric::Metric;
use crate::options::Given;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub rows: u64,
    /// How many rounds the model holds.
    pub rounds: usize,
    /// The options that the user gave.
    pub given: Given,
    /// Those, and every default.
    pub used: Given,
    pub metrics: Vec<Metric>,
    /// Entry 0 measures the best constant, and entry `r` round `r`. After early stopping it runs on
    /// past `rounds`, and after a refit it is still that of the fit that chose them.
    pub log: Vec<Measures>,
}

/// The value of each metric after one round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Measures {
    pub training: Vec<f64>,
    /// Empty without validation rows.
    pub validation: Vec<f64>,
}

impl Measures {
    /// The last metric, on the validation rows if there are any.
    pub fn deciding(&self) -> f64 {
        self.validation.last().or(self.training.last()).copied().unwrap_or(f64::NAN)
    }
}

impl History {
    pub fn validate(&self, classes: Option<usize>) -> Result<()> {
        let complete = |measures: &Measures| measures.training.len() == self.metrics.len();
        if !self.metrics.iter().all(|metric| metric.suits(classes)) || !self.log.iter().all(complete) {
            refuse!(ModelFile, "its metrics do not suit its label or its log");
        }
        Ok(())
    }
}
