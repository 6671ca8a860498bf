//! The losses that training minimizes.

mod domain;
mod pairs;
mod pointwise;

use serde::{Deserialize, Serialize};

pub(crate) use domain::Domain;
pub(crate) use pairs::PairScratch;
pub(crate) use pointwise::Scored;

use crate::metric::{LabelSums, Metric};

/// Rows are scored in chunks of at most this many, so that temporaries stay in the nearest cache.
pub(crate) const CHUNK: usize = 1024;

/// A row's gradient and hessian, weighted.
pub(crate) type Gradient = [f32; 2];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Objective {
    SquaredError,
    SquaredLogError,
    AbsoluteError,
    Quantile,
    PseudoHuber,
    Poisson,
    Gamma,
    Tweedie,
    /// Log loss on a label between 0 and 1.
    Proportion,
    Logistic,
    Softmax,
    RankNdcg,
    RankMap,
    RankPairwise,
}

/// An objective's first name is the one shown.
const NAMES: &[(&str, Objective)] = &[
    ("reg:squarederror", Objective::SquaredError),
    ("reg:squaredlogerror", Objective::SquaredLogError),
    ("reg:absoluteerror", Objective::AbsoluteError),
    ("reg:quantileerror", Objective::Quantile),
    ("reg:pseudohubererror", Objective::PseudoHuber),
    ("count:poisson", Objective::Poisson),
    ("reg:gamma", Objective::Gamma),
    ("reg:tweedie", Objective::Tweedie),
    ("reg:logistic", Objective::Proportion),
    ("binary:logistic", Objective::Logistic),
    ("multi:softprob", Objective::Softmax),
    ("multi:softmax", Objective::Softmax),
    ("rank:ndcg", Objective::RankNdcg),
    ("rank:map", Objective::RankMap),
    ("rank:pairwise", Objective::RankPairwise),
];

/// How a score stands to the value that it predicts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    Identity,
    Log,
    Logit,
}

impl Link {
    pub fn value(self, score: f64) -> f64 {
        match self {
            Self::Identity => score,
            Self::Log => libm::exp(score),
            Self::Logit => 1.0 / (1.0 + libm::exp(-score)),
        }
    }
}

impl Objective {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).map(|entry| entry.1)
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|entry| entry.1 == self).map_or("", |entry| entry.0)
    }

    pub fn names() -> Vec<&'static str> {
        NAMES.iter().map(|entry| entry.0).collect()
    }

    /// The usual objective for a label with this many classes, if it has classes.
    pub fn usual(classes: Option<usize>) -> Self {
        match classes {
            None => Self::SquaredError,
            Some(2) => Self::Logistic,
            Some(_) => Self::Softmax,
        }
    }

    pub fn classifies(self) -> bool {
        matches!(self, Self::Logistic | Self::Softmax)
    }

    pub fn ranks(self) -> bool {
        matches!(self, Self::RankNdcg | Self::RankMap | Self::RankPairwise)
    }

    /// Whether the loss depends only on the difference between score and label.
    pub fn ignores_shifts(self) -> bool {
        matches!(self, Self::SquaredError | Self::AbsoluteError | Self::Quantile | Self::PseudoHuber)
    }

    /// How many scores a row has.
    pub fn outputs(self, classes: Option<usize>) -> usize {
        if self == Self::Softmax { classes.unwrap_or(1) } else { 1 }
    }

    pub fn link(self) -> Link {
        match self {
            Self::Poisson | Self::Gamma | Self::Tweedie => Link::Log,
            Self::Proportion | Self::Logistic | Self::Softmax => Link::Logit,
            _ => Link::Identity,
        }
    }

    /// The labels that the loss is defined for, unless it is all of them.
    pub fn domain(self) -> Option<Domain> {
        self.metric().domain().filter(|_| self != Self::RankPairwise).or(match self {
            Self::Proportion => Some(Domain::ZeroToOne),
            _ => None,
        })
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::SquaredError | Self::Proportion => Metric::Rmse,
            Self::SquaredLogError => Metric::Rmsle,
            Self::AbsoluteError => Metric::Mae,
            Self::Quantile => Metric::Quantile(None),
            Self::PseudoHuber => Metric::PseudoHuber(None),
            Self::Poisson => Metric::Poisson,
            Self::Gamma => Metric::GammaDeviance,
            Self::Tweedie => Metric::Tweedie(None),
            Self::Logistic => Metric::LogLoss,
            Self::Softmax => Metric::MultiLogLoss,
            Self::RankNdcg | Self::RankPairwise => Metric::Ndcg(Some(10)),
            Self::RankMap => Metric::Map(Some(10)),
        }
    }
}

/// An objective with the options that shape it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub objective: Objective,
    /// The quantile, the Huber slope, the Tweedie power, Poisson's `max_delta_step`, or the number
    /// of top ranks whose pairs count.
    pub shape: f32,
    /// Multiplies the weight of the positive class.
    pub positive_weight: f32,
}

impl Loss {
    /// Per unit of weight, a size of gradient or hessian below which rows are fitted so well that
    /// their precision no longer matters.
    pub fn negligible(self) -> f32 {
        if self.objective.link() == Link::Logit || self.objective.ranks() { 1.0 / 4096.0 } else { 0.0 }
    }

    /// The quantile of its residuals that a leaf takes, where the loss has no curvature to step by.
    pub fn leaf_quantile(self) -> Option<f64> {
        match self.objective {
            Objective::AbsoluteError => Some(0.5),
            Objective::Quantile => Some(self.shape.into()),
            _ => None,
        }
    }

    /// The quantile of the labels to start from, in place of [`base_scores`](Self::base_scores).
    pub fn base_quantile(self) -> Option<f64> {
        let is_robust = matches!(self.objective, Objective::PseudoHuber | Objective::SquaredLogError);
        self.leaf_quantile().or(is_robust.then_some(0.5))
    }

    /// The best constant scores.
    pub fn base_scores(self, sums: &LabelSums) -> Vec<f32> {
        let log = |share: f64| libm::log(share.max(1e-12));
        let score = match self.objective {
            Objective::Softmax => {
                return (0..sums.classes()).map(|class| log(sums.class_share(class)) as f32).collect();
            }
            Objective::Logistic => {
                log(sums.class_share(1) * f64::from(self.positive_weight)) - log(sums.class_share(0))
            }
            Objective::Proportion => log(sums.mean()) - log(1.0 - sums.mean()),
            Objective::Poisson | Objective::Gamma | Objective::Tweedie => libm::log(sums.mean().max(1e-30)),
            Objective::SquaredError => sums.mean(),
            _ => 0.0,
        };
        vec![score as f32]
    }
}
