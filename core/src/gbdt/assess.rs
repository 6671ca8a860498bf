//! Measuring a shard's scores, and computing the gradients for the next round.

use super::command::{Job, RoundSums};
use super::shard::BlockState;
use crate::Dataset;
use crate::dataset::Block;
use crate::kernels::SharedPairs;
use crate::learn::for_each_chunk;
use crate::metric::{Metric, Ranking, Resolution, Tally};
use crate::objective::{PairScratch, Scored};
use crate::spread::spread;

impl Job {
    /// Whether gradients come from whole groups.
    pub fn uses_pairs(&self) -> bool {
        self.loss.objective.ranks() && self.custom.objective.is_none()
    }

    pub fn uses_groups(&self) -> bool {
        self.uses_pairs() || self.metrics.iter().any(|metric| metric.is_by_group())
    }
}

/// Does all that is by row. A ranker's gradients are there already, and only get their weights.
pub(super) fn assess_rows(
    job: &Job,
    center: f64,
    block: &Block,
    state: &mut BlockState,
    sums: &mut RoundSums,
) {
    let BlockState { scores, thinned, gradients, .. } = state;
    let uncentered = |value: f32| center + f64::from(value);
    for_each_chunk(block, job.holdout, |rows, weights| {
        let scored = Scored { labels: &block.labels[rows.clone()], scores, first: rows.start, center };
        for (&metric, tallies) in
            job.metrics.iter().zip(&mut sums.tallies).filter(|(metric, _)| !metric.is_by_group())
        {
            let mut tallies = Vec::from_iter(tallies.iter_mut().zip(weights.iter().copied()));
            let Some(custom) = job.custom.metric.as_ref().filter(|_| metric == Metric::Custom) else {
                Tally::add(metric, job.loss.objective, scored, Resolution::Coarse, &mut tallies);
                continue;
            };
            let rows = scored.output(0).iter().zip(scored.labels);
            let losses =
                Vec::from_iter(rows.map(|(&score, &label)| custom(uncentered(score), uncentered(label))));
            for (tally, weights) in tallies {
                tally.add_values(&Vec::from_iter(
                    losses.iter().copied().zip(weights.iter().map(|&weight| weight.into())),
                ));
            }
        }

        let scored = Scored { scores: thinned.as_ref().unwrap_or(scores), ..scored };
        if let Some(custom) = &job.custom.objective {
            scored.derive(weights[0], &mut gradients[0], |score, label| {
                let (gradient, hessian) = custom(uncentered(score), uncentered(label));
                (gradient as f32, hessian.max(1e-16) as f32)
            });
        } else if job.uses_pairs() {
            for (gradient, weight) in gradients[0][rows.clone()].iter_mut().zip(weights[0]) {
                *gradient = gradient.map(|value| value * weight);
            }
        } else {
            job.loss.gradients(scored, weights[0], gradients);
        }
        for (magnitudes, gradients) in sums.magnitudes.iter_mut().zip(&*gradients) {
            magnitudes.add(&gradients[rows.clone()], weights[0], job.loss.negligible());
        }
    });
}

/// Measures the metrics by group, and writes a ranker's gradients.
pub(super) fn assess_groups(job: &Job, data: &Dataset, states: &mut [BlockState]) -> RoundSums {
    let (blocks, empty) = (data.blocks(), || RoundSums::new(job, 1));
    let (all_scores, gradients): (Vec<_>, Vec<_>) = states
        .iter_mut()
        .map(|BlockState { scores, thinned, gradients, .. }| {
            ((&scores[0], &*thinned), SharedPairs::new(&mut gradients[0]))
        })
        .unzip();
    let start = || (empty(), <(Vec<u64>, PairScratch)>::default());
    let sums = spread(&data.groups().runs, start, |(sums, (order, scratch)), run| {
        let mut out = vec![[0.0; 2]; run.rows().len()];
        let labels = Vec::from_iter(run.rows().map(|(block, row)| blocks[block].labels[row]));
        let scores = Vec::from_iter(run.rows().map(|(block, row)| all_scores[block].0[row]));
        let weights = Vec::from_iter(run.rows().map_while(|(block, row)| blocks[block].weights.get(row)));
        let thinned =
            Vec::from_iter(run.rows().map_while(|(block, row)| Some(all_scores[block].1.as_ref()?[0][row])));
        let mut values = vec![[Vec::new(), Vec::new()]; job.metrics.len()];
        for (rows, (block, first)) in run.groups() {
            let mut held = [false];
            job.holdout.mark(&blocks[block], first..first + 1, &mut held);
            let mean = |weights: &[&f32]| {
                weights.iter().map(|&&weight| f64::from(weight)).sum::<f64>() / rows.len() as f64
            };
            let weight = weights.get(rows.clone()).map_or(1.0, mean);
            let mut ranking = Ranking::new(&labels[rows.clone()], &scores[rows.clone()], order);
            for (values, &metric) in
                values.iter_mut().zip(&job.metrics).filter(|(_, metric)| metric.is_by_group())
            {
                values[usize::from(held[0])].push((ranking.measure(metric), weight));
            }
            if job.uses_pairs() && !held[0] {
                if let Some(thinned) = thinned.get(rows.clone()) {
                    ranking = Ranking::new(&labels[rows.clone()], thinned, order);
                }
                job.loss.pair_gradients(&ranking, scratch, &mut out[rows]);
            }
        }
        if job.uses_pairs() {
            run.rows().zip(out).for_each(|((block, row), gradient)| gradients[block].set(row, gradient));
        }
        sums.tallies
            .iter_mut()
            .flatten()
            .zip(values.iter().flatten())
            .for_each(|(tally, values)| tally.add_values(values));
    });
    sums.into_iter().map(|(sums, _)| sums).fold(empty(), RoundSums::merged)
}
