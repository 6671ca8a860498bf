//! Measures of how good predictions are.

mod curves;
mod exact_sum;
mod label_sums;
mod pointwise;
mod ranking;
mod tally;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use curves::{pr_auc, roc_auc};
pub(crate) use exact_sum::ExactSum;
pub(crate) use label_sums::LabelSums;
pub use ranking::ndcg;
pub(crate) use ranking::{Ranking, discount, gain};
pub(crate) use tally::{Resolution, Tally};

use crate::encode::Target;
use crate::objective::{Domain, Link, Objective};

/// A parameter that is `None` comes from the options; a cutoff that is `None` takes in all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Metric {
    Rmse,
    Rmsle,
    Mae,
    Mape,
    R2,
    Quantile(Option<f32>),
    PseudoHuber(Option<f32>),
    Poisson,
    Gamma,
    GammaDeviance,
    Tweedie(Option<f32>),
    LogLoss,
    Error,
    RocAuc,
    PrAuc,
    MultiLogLoss,
    MultiError,
    Ndcg(Option<u32>),
    Map(Option<u32>),
    /// The one in a fit's hooks.
    Custom,
}

/// A metric's first name is the one shown.
const NAMES: &[(&str, Metric)] = &[
    ("rmse", Metric::Rmse),
    ("rmsle", Metric::Rmsle),
    ("mae", Metric::Mae),
    ("mape", Metric::Mape),
    ("r2", Metric::R2),
    ("quantile", Metric::Quantile(None)),
    ("mphe", Metric::PseudoHuber(None)),
    ("poisson-nloglik", Metric::Poisson),
    ("gamma-nloglik", Metric::Gamma),
    ("gamma-deviance", Metric::GammaDeviance),
    ("tweedie-nloglik", Metric::Tweedie(None)),
    ("logloss", Metric::LogLoss),
    ("log_loss", Metric::LogLoss),
    ("error", Metric::Error),
    ("auc", Metric::RocAuc),
    ("roc_auc", Metric::RocAuc),
    ("aucpr", Metric::PrAuc),
    ("pr_auc", Metric::PrAuc),
    ("mlogloss", Metric::MultiLogLoss),
    ("merror", Metric::MultiError),
    ("ndcg", Metric::Ndcg(None)),
    ("map", Metric::Map(None)),
];

impl Metric {
    pub fn named(name: &str) -> Option<Self> {
        let (name, suffix) = name.split_once('@').map_or((name, None), |(name, suffix)| (name, Some(suffix)));
        let metric = NAMES.iter().find(|entry| entry.0.eq_ignore_ascii_case(name))?.1;
        let Some(suffix) = suffix else { return Some(metric) };
        let cutoff = || suffix.parse().ok().filter(|&k| k > 0).map(Some);
        match metric {
            Self::Ndcg(_) => cutoff().map(Self::Ndcg),
            Self::Map(_) => cutoff().map(Self::Map),
            Self::Tweedie(_) => {
                suffix.parse().ok().filter(|&power| power > 1.0 && power < 2.0).map(Some).map(Self::Tweedie)
            }
            _ => None,
        }
    }

    pub fn names() -> Vec<&'static str> {
        NAMES.iter().map(|entry| entry.0).chain(["ndcg@k", "map@k"]).collect()
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::R2 | Self::RocAuc | Self::PrAuc) || self.is_by_group()
    }

    /// `value` as something to minimize.
    pub fn cost(self, value: f64) -> f64 {
        if self.higher_is_better() { -value } else { value }
    }

    pub fn is_by_group(self) -> bool {
        matches!(self, Self::Ndcg(_) | Self::Map(_))
    }

    fn cutoff(self) -> Option<usize> {
        if let Self::Ndcg(k) | Self::Map(k) = self { k.map(|k| k as usize) } else { None }
    }

    /// The labels that the metric is defined for, unless it is all of them.
    pub fn domain(self) -> Option<Domain> {
        match self {
            Self::Rmsle => Some(Domain::AboveMinusOne),
            Self::Poisson | Self::Tweedie(_) | Self::Map(_) => Some(Domain::AtLeastZero),
            Self::Gamma | Self::GammaDeviance => Some(Domain::AboveZero),
            Self::Ndcg(_) => Some(Domain::Relevance),
            _ => None,
        }
    }

    /// Whether the metric means anything for such a model.
    pub fn suits(self, objective: Objective, target: &Target) -> bool {
        let classes = target.class_count();
        match self {
            Self::Ndcg(k) | Self::Map(k) => {
                target.group.is_some() && objective.outputs(classes) == 1 && k != Some(0)
            }
            Self::Custom => objective.outputs(classes) == 1,
            _ if objective.ranks() => false,
            Self::Rmse | Self::Mae => classes.is_none_or(|classes| classes == 2),
            Self::LogLoss => classes == Some(2) || objective == Objective::Proportion,
            Self::Error | Self::RocAuc | Self::PrAuc => classes == Some(2),
            Self::MultiLogLoss | Self::MultiError => classes.is_some(),
            _ => classes.is_none(),
        }
    }

    /// What an evaluation reports besides a model's own metrics.
    pub fn usual(objective: Objective, classes: Option<usize>) -> &'static [Self] {
        match classes {
            None if objective == Objective::RankMap => &[Self::Map(Some(10)), Self::Map(None)],
            None if objective.ranks() => &[Self::Ndcg(Some(10)), Self::Ndcg(None), Self::Map(None)],
            None if objective.link() == Link::Logit => &[Self::Rmse, Self::Mae, Self::LogLoss],
            None => &[Self::Rmse, Self::Mae, Self::R2],
            Some(2) => &[Self::LogLoss, Self::RocAuc, Self::PrAuc, Self::Error],
            Some(_) => &[Self::MultiLogLoss, Self::MultiError],
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_mine =
            |entry: &&(&str, Self)| std::mem::discriminant(&entry.1) == std::mem::discriminant(self);
        f.write_str(NAMES.iter().find(is_mine).map_or("custom", |entry| entry.0))?;
        match self {
            Self::Ndcg(Some(k)) | Self::Map(Some(k)) => write!(f, "@{k}"),
            Self::Tweedie(Some(power)) => write!(f, "@{power}"),
            _ => Ok(()),
        }
    }
}
