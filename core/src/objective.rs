//! The losses that training minimizes.

use serde::{Deserialize, Serialize};

use crate::kernels::math::{exp, larger};
use crate::kernels::vectorized;
use crate::metric::{LabelSums, Metric};

/// Rows are scored in chunks of at most this many, so that temporaries stay in the nearest cache.
pub(crate) const CHUNK: usize = 2048;

/// A row's gradient and hessian, weighted.
pub(crate) type Gradient = [f32; 2];

/// Some rows' labels and current scores.
#[derive(Clone, Copy)]
pub(crate) struct Scored<'a> {
    pub labels: &'a [f32],
    /// For each output, the scores of a longer run of rows, in which these start at `first`.
    pub scores: &'a [Vec<f32>],
    pub first: usize,
}

impl<'a> Scored<'a> {
    #[inline(always)]
    pub fn output(&self, output: usize) -> &'a [f32] {
        &self.scores[output][self.first..][..self.labels.len()]
    }

    /// Each row's largest score, and the sum of the exponentials of its scores less that.
    #[inline(always)]
    pub fn softmax_terms(&self) -> ([f32; CHUNK], [f32; CHUNK]) {
        let (mut tops, mut totals) = ([f32::MIN; CHUNK], [0.0; CHUNK]);
        for output in 0..self.scores.len() {
            for (top, &score) in tops.iter_mut().zip(self.output(output)) {
                *top = larger(*top, score);
            }
        }
        for output in 0..self.scores.len() {
            for ((total, top), score) in totals.iter_mut().zip(&tops).zip(self.output(output)) {
                *total += exp(score - top);
            }
        }
        (tops, totals)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Objective {
    SquaredError,
    Logistic,
    Softmax,
}

/// An objective's first name is the one shown.
const NAMES: &[(&str, Objective)] = &[
    ("reg:squarederror", Objective::SquaredError),
    ("binary:logistic", Objective::Logistic),
    ("multi:softprob", Objective::Softmax),
    ("multi:softmax", Objective::Softmax),
];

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

    /// How many scores a row has.
    pub fn outputs(self, classes: Option<usize>) -> usize {
        if self == Self::Softmax { classes.unwrap_or(1) } else { 1 }
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::SquaredError => Metric::Rmse,
            Self::Logistic => Metric::LogLoss,
            Self::Softmax => Metric::MultiLogLoss,
        }
    }

    /// Per unit of weight, a size of gradient or hessian below which rows are fitted so well that
    /// their precision no longer matters.
    pub fn negligible(self) -> f32 {
        if self.classifies() { 1.0 / 4096.0 } else { 0.0 }
    }

    /// The best constant scores.
    pub fn base_scores(self, sums: &LabelSums) -> Vec<f32> {
        let log_share = |class: usize| libm::log(sums.class_share(class).max(1e-12));
        match self {
            Self::SquaredError => vec![sums.mean() as f32],
            Self::Logistic => vec![(log_share(1) - log_share(0)) as f32],
            Self::Softmax => (0..sums.classes()).map(|class| log_share(class) as f32).collect(),
        }
    }

    /// Writes the gradients of at most [`CHUNK`] rows to the same places as their scores.
    pub fn gradients(self, rows: Scored, weights: &[f32], gradients: &mut [Vec<Gradient>]) {
        #[inline(always)]
        fn each(
            rows: Scored,
            weights: &[f32],
            out: &mut [Gradient],
            derivatives: impl Fn(f32, f32) -> (f32, f32),
        ) {
            let inputs = rows.output(0).iter().zip(rows.labels).zip(weights);
            for (out, ((&score, &label), &weight)) in out[rows.first..].iter_mut().zip(inputs) {
                let (gradient, hessian) = derivatives(score, label);
                *out = [gradient * weight, hessian * weight];
            }
        }
        vectorized(
            #[inline(always)]
            || match self {
                Self::SquaredError => {
                    each(rows, weights, &mut gradients[0], |score, label| (score - label, 1.0))
                }
                Self::Logistic => each(rows, weights, &mut gradients[0], logistic),
                Self::Softmax => softmax(rows, weights, gradients),
            },
        );
    }
}

/// Keeps a row that is confidently wrong from having a gradient and no hessian.
const LEAST_HESSIAN: f32 = 1e-16;

#[inline(always)]
fn logistic(score: f32, label: f32) -> (f32, f32) {
    // Both probabilities are computed directly, since one minus the other would lose a small one.
    let odds_against = exp(-score);
    let positive = 1.0 / (1.0 + odds_against);
    let negative = odds_against * positive;
    ((1.0 - label) * positive - label * negative, larger(positive * negative, LEAST_HESSIAN))
}

#[inline(always)]
fn softmax(rows: Scored, weights: &[f32], gradients: &mut [Vec<Gradient>]) {
    let (tops, totals) = rows.softmax_terms();
    // K scores have K - 1 degrees of freedom, which makes this the right step for equal classes.
    let factor = gradients.len() as f32 / (gradients.len() as f32 - 1.0);
    for (class, out) in gradients.iter_mut().enumerate() {
        let inputs = rows.output(class).iter().zip(rows.labels).zip(weights).zip(tops.iter().zip(&totals));
        for (out, (((score, &label), weight), (top, total))) in out[rows.first..].iter_mut().zip(inputs) {
            let probability = exp(score - top) / total;
            let gradient = if label == class as f32 { probability - 1.0 } else { probability };
            *out = [
                gradient * weight,
                larger(factor * probability * (1.0 - probability), LEAST_HESSIAN) * weight,
            ];
        }
    }
}
