//! Measures of how good predictions are.

mod curves;
mod exact_sum;
mod label_sums;
mod tally;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use curves::{ndcg, pr_auc, roc_auc};
pub(crate) use exact_sum::ExactSum;
pub(crate) use label_sums::LabelSums;
pub(crate) use tally::{Resolution, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Metric {
    Rmse,
    Mae,
    R2,
    LogLoss,
    Error,
    RocAuc,
    PrAuc,
    MultiLogLoss,
    MultiError,
}

/// A metric's first name is the one shown.
const NAMES: &[(&str, Metric)] = &[
    ("rmse", Metric::Rmse),
    ("mae", Metric::Mae),
    ("r2", Metric::R2),
    ("logloss", Metric::LogLoss),
    ("log_loss", Metric::LogLoss),
    ("error", Metric::Error),
    ("auc", Metric::RocAuc),
    ("roc_auc", Metric::RocAuc),
    ("aucpr", Metric::PrAuc),
    ("pr_auc", Metric::PrAuc),
    ("mlogloss", Metric::MultiLogLoss),
    ("merror", Metric::MultiError),
];

impl Metric {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).map(|entry| entry.1)
    }

    pub fn names() -> Vec<&'static str> {
        NAMES.iter().map(|entry| entry.0).collect()
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::R2 | Self::RocAuc | Self::PrAuc)
    }

    /// Whether the metric means anything for a label with this many classes, or with none.
    pub fn suits(self, classes: Option<usize>) -> bool {
        match self {
            Self::Rmse | Self::Mae => classes.is_none_or(|classes| classes == 2),
            Self::R2 => classes.is_none(),
            Self::LogLoss | Self::Error | Self::RocAuc | Self::PrAuc => classes == Some(2),
            Self::MultiLogLoss | Self::MultiError => classes.is_some(),
        }
    }

    /// What an evaluation reports besides a model's own metrics.
    pub fn usual(classes: Option<usize>) -> &'static [Self] {
        match classes {
            None => &[Self::Rmse, Self::Mae, Self::R2],
            Some(2) => &[Self::LogLoss, Self::RocAuc, Self::PrAuc, Self::Error],
            Some(_) => &[Self::MultiLogLoss, Self::MultiError],
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(NAMES.iter().find(|entry| entry.1 == *self).map_or("", |entry| entry.0))
    }
}
