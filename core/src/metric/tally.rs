//! The running state of one metric over some rows. Tallies merge exactly, in any order.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::{ExactSum, LabelSums, Metric, pr_auc, roc_auc};
use crate::kernels::math::{exp, ln, softplus};
use crate::kernels::vectorized;
use crate::objective::{CHUNK, Objective, Scored};

/// How finely the area metrics tell scores apart.
#[derive(Clone, Copy)]
pub(crate) enum Resolution {
    /// To 1/2048 of a unit of log odds, which bounds the size of a tally.
    Coarse,
    Exact,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    losses: ExactSum,
    /// By the bits of a score: the negative and the positive weight there, in fixed point.
    by_score: HashMap<u32, [u128; 2]>,
}

impl Tally {
    /// Adds at most a chunk of rows to each tally, with that tally's weights.
    pub fn add(
        metric: Metric,
        objective: Objective,
        rows: Scored,
        resolution: Resolution,
        to: &mut [(&mut Self, &[f32])],
    ) {
        vectorized(
            #[inline(always)]
            || {
                let mut values = [0.0; CHUNK];
                let values = &mut values[..rows.labels.len()];
                measure(metric, objective, rows, values);
                for (tally, weights) in to {
                    let terms = values
                        .iter()
                        .zip(*weights)
                        .map(|(&value, &weight)| (f64::from(value), f64::from(weight)));
                    match metric {
                        Metric::RocAuc | Metric::PrAuc => {
                            tally.count_scores(values, rows.labels, weights, resolution)
                        }
                        Metric::Rmse | Metric::R2 => {
                            tally.losses.add(terms.map(|(error, weight)| weight * error * error))
                        }
                        _ => tally.losses.add(terms.map(|(loss, weight)| weight * loss)),
                    }
                }
            },
        );
    }

    fn count_scores(&mut self, scores: &[f32], labels: &[f32], weights: &[f32], resolution: Resolution) {
        for ((&score, &label), &weight) in scores.iter().zip(labels).zip(weights).filter(|row| *row.1 > 0.0) {
            let score = match resolution {
                Resolution::Coarse => (score.clamp(-24.0, 24.0) * 2048.0) as i32 as f32,
                Resolution::Exact => score + 0.0,
            };
            let units = (f64::from(weight) * 2f64.powi(44)) as u128;
            self.by_score.entry(score.to_bits()).or_default()[usize::from(label > 0.0)] += units.max(1);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.losses.merge(&other.losses);
        for (&score, [negative, positive]) in &other.by_score {
            let weights = self.by_score.entry(score).or_default();
            *weights = [weights[0] + negative, weights[1] + positive];
        }
    }

    /// The metric of the rows that `sums` describes; NaN where it is undefined.
    pub fn value(&self, metric: Metric, sums: &LabelSums) -> f64 {
        let mean = self.losses.value() / sums.weight();
        let mut steps =
            Vec::from_iter(self.by_score.iter().map(|(&score, weights)| (f32::from_bits(score), weights)));
        steps.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let steps = steps.into_iter().map(|(_, &[negative, positive])| (positive as f64, negative as f64));
        match metric {
            Metric::Rmse => mean.sqrt(),
            Metric::R2 if sums.variance() > 0.0 => 1.0 - mean / sums.variance(),
            Metric::R2 => f64::NAN,
            Metric::RocAuc => roc_auc(steps).unwrap_or(f64::NAN),
            Metric::PrAuc => pr_auc(steps).unwrap_or(f64::NAN),
            _ => mean,
        }
    }
}

/// Writes each row's loss; for the area metrics, its score.
#[inline(always)]
fn measure(metric: Metric, objective: Objective, rows: Scored, values: &mut [f32]) {
    #[inline(always)]
    fn replace(values: &mut [f32], labels: &[f32], loss: impl Fn(f32, f32) -> f32) {
        for (value, &label) in values.iter_mut().zip(labels) {
            *value = loss(*value, label);
        }
    }
    match rows.scores.len() {
        1 => values.copy_from_slice(rows.output(0)),
        // Two softmax scores say no more than their difference.
        2 => (0..values.len()).for_each(|row| values[row] = rows.output(1)[row] - rows.output(0)[row]),
        _ if metric == Metric::MultiLogLoss => return multi_log_loss(rows, values),
        _ => return multi_error(rows, values),
    }
    match metric {
        Metric::Rmse | Metric::Mae if objective.classifies() => {
            replace(values, rows.labels, |score, label| (1.0 / (1.0 + exp(-score)) - label).abs());
        }
        Metric::Rmse | Metric::Mae | Metric::R2 => {
            replace(values, rows.labels, |score, label| (score - label).abs())
        }
        Metric::LogLoss | Metric::MultiLogLoss => {
            replace(values, rows.labels, |score, label| softplus(if label > 0.0 { -score } else { score }));
        }
        Metric::Error | Metric::MultiError => {
            replace(values, rows.labels, |score, label| f32::from((score > 0.0) != (label > 0.0)));
        }
        Metric::RocAuc | Metric::PrAuc => {}
    }
}

#[inline(always)]
fn multi_log_loss(rows: Scored, values: &mut [f32]) {
    let (tops, totals) = rows.softmax_terms();
    for (row, (value, &label)) in values.iter_mut().zip(rows.labels).enumerate() {
        *value = rows.output(label as usize)[row];
    }
    for ((value, top), &total) in values.iter_mut().zip(&tops).zip(&totals) {
        *value = (top - *value) + ln(total);
    }
}

#[inline(always)]
fn multi_error(rows: Scored, values: &mut [f32]) {
    let mut tops = [f32::NEG_INFINITY; CHUNK];
    for class in 0..rows.scores.len() {
        for (((value, top), &score), &label) in
            values.iter_mut().zip(&mut tops).zip(rows.output(class)).zip(rows.labels)
        {
            *value = if score > *top { f32::from(label != class as f32) } else { *value };
            *top = if score > *top { score } else { *top };
        }
    }
}
