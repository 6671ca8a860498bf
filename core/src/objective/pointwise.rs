//! Gradients of the losses that look at one row at a time.

use super::{CHUNK, Gradient, Loss, Objective};
use crate::kernels::math::{exp, larger, ln};
use crate::kernels::vectorized;

/// Keeps a row that is confidently wrong from having a gradient and no hessian.
pub(super) const LEAST_HESSIAN: f32 = 1e-16;

/// Some rows' labels and current scores.
#[derive(Clone, Copy)]
pub(crate) struct Scored<'a> {
    pub labels: &'a [f32],
    /// For each output, the scores of a longer run of rows, in which these start at `first`.
    pub scores: &'a [Vec<f32>],
    pub first: usize,
    /// What has been taken off both labels and scores.
    pub center: f64,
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

    /// Writes the weighted `derivatives` of each (score, label) to the same place as its score.
    #[inline(always)]
    pub fn derive(
        &self,
        weights: &[f32],
        out: &mut [Gradient],
        derivatives: impl Fn(f32, f32) -> (f32, f32),
    ) {
        let inputs = self.output(0).iter().zip(self.labels).zip(weights);
        for (out, ((&score, &label), &weight)) in out[self.first..].iter_mut().zip(inputs) {
            let (gradient, hessian) = derivatives(score, label);
            *out = [gradient * weight, hessian * weight];
        }
    }
}

impl Loss {
    /// Writes the gradients of at most [`CHUNK`] rows to the same places as their scores.
    pub fn gradients(self, rows: Scored, weights: &[f32], gradients: &mut [Vec<Gradient>]) {
        macro_rules! each {
            (|$score:ident, $label:ident| $body:expr) => {
                rows.derive(
                    weights,
                    &mut gradients[0],
                    #[inline(always)]
                    |$score, $label| $body,
                )
            };
        }
        let shape = self.shape;
        vectorized(
            #[inline(always)]
            || match self.objective {
                Objective::SquaredError => each!(|score, label| (score - label, 1.0)),
                Objective::SquaredLogError => each!(|score, label| {
                    let shifted = larger(score + 1.0, 1e-6);
                    let error = ln(shifted) - ln(larger(label + 1.0, 1e-6));
                    (error / shifted, larger(1.0 - error, 0.5) / (shifted * shifted))
                }),
                Objective::AbsoluteError => {
                    each!(|score, label| (f32::from(score > label) - f32::from(score < label), 1.0))
                }
                Objective::Quantile => each!(|score, label| (f32::from(score >= label) - shape, 1.0)),
                // The true hessian vanishes far from the label, and a step by it overshoots. A parabola of
                // curvature `slack` lies above the loss, so a step of less than twice its own still gains.
                Objective::PseudoHuber => each!(|score, label| {
                    let error = (score - label) / shape;
                    let slack = 1.0 / larger((1.0 + (error * error).min(1e36)).sqrt(), error.abs());
                    ((score - label) * slack, slack * larger(slack * slack, 0.6))
                }),
                Objective::Poisson => each!(|score, label| (exp(score) - label, exp(score + shape))),
                Objective::Gamma => each!(|score, label| {
                    let ratio = label * exp(-score);
                    (1.0 - ratio, larger(ratio, LEAST_HESSIAN))
                }),
                Objective::Tweedie => each!(|score, label| {
                    let (observed, expected) =
                        (label * exp((1.0 - shape) * score), exp((2.0 - shape) * score));
                    (expected - observed, (shape - 1.0) * observed + (2.0 - shape) * expected)
                }),
                Objective::Logistic | Objective::Proportion => each!(|score, label| {
                    let (gradient, hessian) = logistic(score, label);
                    let weight = std::hint::select_unpredictable(label == 1.0, self.positive_weight, 1.0);
                    (gradient * weight, hessian * weight)
                }),
                Objective::Softmax => softmax(rows, weights, gradients),
                Objective::RankNdcg | Objective::RankMap | Objective::RankPairwise => {
                    unreachable!("rankers look at pairs")
                }
            },
        );
    }
}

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
