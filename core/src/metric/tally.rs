//! The running state of one metric over some rows. Tallies merge exactly, in any order.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::pointwise::measure;
use super::{ExactSum, LabelSums, Metric, pr_auc, roc_auc};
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
    /// Of the groups, for a metric by group.
    weight: ExactSum,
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
                        Metric::Rmse | Metric::Rmsle | Metric::R2 => {
                            tally.losses.add(terms.map(|(error, weight)| weight * error * error))
                        }
                        _ => tally.losses.add(terms.map(|(loss, weight)| weight * loss)),
                    }
                }
            },
        );
    }

    /// Adds (value, weight) pairs: of groups, or of rows under a custom metric.
    pub fn add_values(&mut self, values: &[(f64, f64)]) {
        for values in values.chunks(CHUNK) {
            self.losses
                .add(values.iter().map(|&(value, weight)| if weight > 0.0 { value * weight } else { 0.0 }));
            self.weight.add(values.iter().map(|&(_, weight)| weight));
        }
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
        self.weight.merge(&other.weight);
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
            Metric::Rmse | Metric::Rmsle => mean.sqrt(),
            Metric::Ndcg(_) | Metric::Map(_) => self.losses.value() / self.weight.value(),
            Metric::R2 if sums.variance() > 0.0 => 1.0 - mean / sums.variance(),
            Metric::R2 => f64::NAN,
            Metric::RocAuc => roc_auc(steps).unwrap_or(f64::NAN),
            Metric::PrAuc => pr_auc(steps).unwrap_or(f64::NAN),
            _ => mean,
        }
    }
}
