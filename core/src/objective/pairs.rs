//! Gradients of the ranking losses (LambdaMART). Only pairs with a row in the top ranks count, so
//! a group's cost is linear in its size.

use super::pointwise::LEAST_HESSIAN;
use super::{Gradient, Loss, Objective};
use crate::kernels::math::{exp, larger, ln};
use crate::kernels::vectorized;
use crate::metric::{Ranking, discount, gain};

/// Pairs are summed in this many lanes on every CPU, so that the order of additions is fixed.
const LANES: usize = 16;

/// A group's rows by rank, padded with rows that pair with nothing.
#[derive(Default)]
pub(crate) struct PairScratch {
    grades: Vec<f32>,
    scores: Vec<f32>,
    odds: Vec<f32>,
    /// Swapping ranks `i < j` changes the metric by `upper[i] + lower[j]` per unit of grade.
    upper: Vec<f32>,
    lower: Vec<f32>,
    gradients: Vec<f32>,
    hessians: Vec<f32>,
}

impl Loss {
    /// Writes the unweighted gradients of one group, in the order of its rows.
    pub fn pair_gradients(self, group: &Ranking, scratch: &mut PairScratch, out: &mut [Gradient]) {
        if group.labels.first() == group.labels.last() {
            return out.fill([0.0; 2]);
        }
        let top = (self.shape as usize).min(out.len() - 1);
        scratch.line_up(self.objective, group, self.shape as usize);
        let pull = vectorized(
            #[inline(always)]
            || scratch.add_pairs(top, out.len(), self.objective == Objective::RankPairwise),
        );
        // Groups with many misordered pairs would otherwise drown out the rest.
        let damping = if pull > 1e-3 { ln(1.0 + pull) / pull } else { 1.0 } * std::f32::consts::LOG2_E;
        for (rank, row) in group.rows().enumerate() {
            out[row] =
                [scratch.gradients[rank] * damping, larger(scratch.hessians[rank] * damping, LEAST_HESSIAN)];
        }
    }
}

impl PairScratch {
    fn line_up(&mut self, objective: Objective, group: &Ranking, top: usize) {
        let Self { grades, scores, odds, upper, lower, gradients, hessians } = self;
        let rows = group.labels.len();
        for column in [&mut *grades, scores, odds, upper, lower, gradients, hessians] {
            column.clear();
            column.resize(rows + LANES, 0.0);
        }
        for (rank, row) in group.rows().enumerate() {
            (grades[rank], scores[rank]) = (group.labels[row], group.scores[row]);
        }
        match objective {
            Objective::RankNdcg => {
                let ideal = group.ideal_gain(top).max(1e-30);
                for rank in 0..rows {
                    let worth = (discount(rank) / ideal) as f32;
                    (grades[rank], upper[rank], lower[rank]) =
                        (gain(grades[rank].into()) as f32, worth, -worth);
                }
            }
            Objective::RankMap => {
                let relevant = group.labels.iter().filter(|&&label| label > 0.0).count().max(1) as f32;
                let (mut hits, mut reciprocals) = (0.0, 0.0);
                for rank in 0..rows {
                    let (hit, share) = (f32::from(grades[rank] > 0.0), 1.0 / (rank + 1) as f32);
                    lower[rank] = (reciprocals - (hits + hit) * share) / relevant;
                    reciprocals += hit * share;
                    upper[rank] = ((hits + 1.0) * share - reciprocals) / relevant;
                    (grades[rank], hits) = (hit, hits + hit);
                }
            }
            _ => upper.fill(1.0),
        }
    }

    /// Returns the total size of the pairs' gradients.
    #[inline(always)]
    fn add_pairs(&mut self, top: usize, rows: usize, ignores_grades: bool) -> f32 {
        fn lanes(values: &[f32], start: usize) -> [f32; LANES] {
            values[start..][..LANES].try_into().expect("the slice has that length")
        }
        let best = self.scores[0];
        for (odds, &score) in self.odds.iter_mut().zip(&self.scores) {
            *odds = exp(score - best);
        }
        // Close scores weigh more, once there are differences at all.
        let least_gap = if best == self.scores[rows - 1] { 1.0 } else { 0.01 };
        let mut pulls = [0.0; LANES];
        for first in 0..top {
            let (grade, score, own_odds, upper) =
                (self.grades[first], self.scores[first], self.odds[first], self.upper[first]);
            let (mut own_gradients, mut own_hessians) = ([0.0; LANES], [0.0; LANES]);
            for start in (first + 1..rows).step_by(LANES) {
                let [grades, scores, odds, lower, mut gradients, mut hessians] = [
                    lanes(&self.grades, start),
                    lanes(&self.scores, start),
                    lanes(&self.odds, start),
                    lanes(&self.lower, start),
                    lanes(&self.gradients, start),
                    lanes(&self.hessians, start),
                ];
                let present = (rows - start).min(LANES) as u32;
                for lane in 0..LANES {
                    let lead = grade - grades[lane];
                    let size = if ignores_grades { f32::from(lead != 0.0) } else { lead.abs() };
                    let stake =
                        size * (upper + lower[lane]).abs() / (least_gap + (score - scores[lane]).abs());
                    let stake = if (lane as u32) < present { stake } else { 0.0 };
                    let share = 1.0 / (own_odds + odds[lane]);
                    let (ahead, behind) = (own_odds * share, odds[lane] * share);
                    let pull = stake * if lead > 0.0 { behind } else { -ahead };
                    let hessian = stake * ahead * behind;
                    own_gradients[lane] -= pull;
                    own_hessians[lane] += hessian;
                    gradients[lane] += pull;
                    hessians[lane] += hessian;
                    pulls[lane] += pull.abs();
                }
                self.gradients[start..][..LANES].copy_from_slice(&gradients);
                self.hessians[start..][..LANES].copy_from_slice(&hessians);
            }
            self.gradients[first] += total(own_gradients);
            self.hessians[first] += total(own_hessians);
        }
        2.0 * total(pulls)
    }
}

#[inline(always)]
fn total(mut lanes: [f32; LANES]) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
    }
    lanes[0]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metric::Metric;
    use crate::random::derive;

    /// Each pair's stake is found by swapping its scores and measuring again.
    #[test]
    fn gradients_match_swapping_every_pair() {
        let cases = [
            (Objective::RankNdcg, Some(Metric::Ndcg(None))),
            (Objective::RankMap, Some(Metric::Map(None))),
            (Objective::RankPairwise, None),
        ];
        for ((objective, metric), rows) in
            cases.into_iter().flat_map(|case| [2, 17, 40].map(|rows| (case, rows)))
        {
            let labels = Vec::from_iter((0..rows).map(|row| (3 * (rows - 1 - row) / (rows - 1)) as f32));
            let scores =
                Vec::from_iter((0..rows).map(|row| (derive(7, row as u64) % 10_000) as f32 / 2500.0));
            let measure = |scores: &[f32]| {
                metric.map(|metric| Ranking::new(&labels, scores, &mut vec![]).measure(metric))
            };
            let (mut expected, mut all) = (vec![[0.0; 2]; rows], 0.0);
            for (good, bad) in (0..rows).flat_map(|a| (0..rows).map(move |b| (a, b))) {
                let mut swapped = scores.clone();
                swapped.swap(good, bad);
                let change = measure(&scores).zip(measure(&swapped)).map_or(1.0, |(a, b)| (a - b).abs());
                let gap = f64::from(scores[good] - scores[bad]);
                let stake = change * f64::from(labels[good] > labels[bad]) / (0.01 + gap.abs());
                let wrong = 1.0 / (1.0 + gap.exp());
                for (row, sign) in [(good, -1.0), (bad, 1.0)] {
                    expected[row][0] += sign * stake * wrong;
                    expected[row][1] += stake * wrong * (1.0 - wrong);
                    all += stake * wrong;
                }
            }
            let (loss, mut found) =
                (Loss { objective, shape: 100.0, positive_weight: 1.0 }, vec![[0.0; 2]; rows]);
            loss.pair_gradients(
                &Ranking::new(&labels, &scores, &mut vec![]),
                &mut PairScratch::default(),
                &mut found,
            );
            for (&found, expected) in found.iter().flatten().zip(expected.iter().flatten()) {
                let expected = expected * (1.0 + all).log2() / all;
                assert!(
                    (f64::from(found) - expected).abs() < 1e-4,
                    "{objective:?}, {rows}: {found} {expected}"
                );
            }
        }
    }
}
