//! Variational Bayes. It learns the noise, and a prior for each field and factor, so it has nothing
//! to tune. An epoch gives each field one Newton step, eight factors at a time.
//!
//! Ids are taken to be independent of each other. That overstates how a slope varies with the rest
//! of the score, which the data pins down, so that one term is left out. With it, test losses on
//! ratings were 0.2% further from a Gibbs sampler's.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::command::{Answer, ONE, Request};
use super::field_sums::{Belief, FieldStep, FieldSums, Update};
use crate::kernels::{LANES, Lanes, Total};
use crate::model::{Machine, Table};
use crate::shards::{Packed, out_of_step};
use crate::{Hooks, Result, Shards};

/// A weight, and then a block of factors.
const SIZE: usize = 1 + LANES;
type Block = [f64; SIZE];

/// The most precision of the noise, as a multiple of the label's.
const MAX_NOISE_PRECISION: f64 = 1e5;
/// The precisions that a weight's and a factor's priors start from, and that of a change to a known id.
const FIRST_PRECISIONS: [f64; 3] = [10.0, 20.0, 100.0];
/// Each prior is learnt as if it had one more id, with this square.
const PRIOR_SQUARE: f64 = 0.2;
/// After the first epochs, steps are this much longer than Newton's, which halves the epochs needed.
const OVERSHOOT: f64 = 1.6;
const PLAIN_EPOCHS: usize = 3;

/// What variational Bayes remembers between epochs, beside the means in the machine.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Posterior {
    /// Like the table's vectors.
    variances: Packed<Lanes>,
    /// By field and block of lanes: of the ids that are new, then of those that `anchor` knows.
    precisions: Vec<Vec<[Block; 2]>>,
    noise_precision: f64,
    /// The model that is being continued, on which the priors are centered.
    anchor: Option<Machine>,
}

/// What an epoch needs to know.
pub(super) struct Sweep<'a> {
    /// Each field's ids.
    pub fields: &'a [Range<usize>],
    /// Counted from 1.
    pub epoch: usize,
    pub is_regression: bool,
    pub mean_weight: f64,
    pub hooks: &'a Hooks,
}

/// One id after its step.
#[derive(Clone, Copy, Default)]
struct Solved {
    means: Block,
    variances: Block,
    /// How much its variances add to the expected squared error: the weight's, then the factors'.
    doubt: [f64; 2],
}

impl Posterior {
    pub fn new(machine: &Machine, anchor: Option<Machine>, fields: usize) -> Self {
        let [weight, factor, change] = FIRST_PRECISIONS;
        let priors = [std::array::from_fn(|at| if at == 0 { weight } else { factor }), [change; SIZE]];
        Self {
            variances: Packed(vec![Lanes::ZERO; machine.table.vectors.0.len()]),
            precisions: vec![vec![priors; machine.shape.blocks()]; fields],
            noise_precision: 1.0,
            anchor,
        }
    }

    /// The shards must hold `machine` when it starts.
    pub fn epoch(&mut self, machine: &mut Machine, shards: &mut dyn Shards, sweep: &Sweep) -> Result<()> {
        let (shape, all) = (machine.shape.clone(), 0..sweep.fields.len());
        let view = |field: usize| shape.view_of(sweep.fields[field].start);
        let mut order = Vec::from_iter(all.clone());
        order.sort_by_key(|&field| view(field));
        let (mut error, mut curvature, mut doubt) = (0.0, 0.0, 0.0);
        for lanes in 0..shape.blocks() {
            if lanes > 0 {
                Request::Load(machine.clone(), sweep.mean_weight).send(shards)?;
            }
            let heads = machine.table.heads.0.iter();
            let variances = heads.map(|head| self.variances.0[head.place as usize + lanes]);
            Request::OpenLanes(lanes, Packed(variances.collect())).send(shards)?;
            let (mut update, mut removed_before) = (None, None::<&[usize]>);
            for group in order.chunk_by(|&a, &b| view(a) == view(b) && !shape.is_open(view(a))) {
                let (mut added, mut removed) = match removed_before.replace(group) {
                    Some(before) => (before.to_vec(), group.to_vec()),
                    None => (order[group.len()..].to_vec(), Vec::new()),
                };
                for &field in group {
                    sweep.hooks.check()?;
                    let (added, removed) = (std::mem::take(&mut added), std::mem::take(&mut removed));
                    let step = FieldStep { update: update.take(), added, removed, field };
                    let Answer::Field(Packed(sums)) = Request::SumField(step).send(shards)? else {
                        return out_of_step();
                    };
                    let solved = self.solve_field(machine, sweep, (field, lanes), &sums);
                    error = sums.iter().map(|sums| real(sums.error)).sum();
                    curvature = sums.iter().map(|sums| real(sums.hessian)).sum();
                    let weights_count = if lanes == 0 { 1.0 } else { 0.0 };
                    doubt += solved.iter().map(|id| weights_count * id.doubt[0] + id.doubt[1]).sum::<f64>();
                    update = Some(self.adopt(machine, sweep.fields[field].clone(), (field, lanes), &solved));
                    self.learn_prior(machine, sweep.fields[field].clone(), (field, lanes), &solved);
                }
            }
        }
        if sweep.is_regression {
            let rows = f64::from(machine.rows.0[shape.bias()]);
            self.noise_precision = ((rows + 1.0) / (error + doubt + 1e-3)).min(MAX_NOISE_PRECISION);
        } else if self.anchor.is_none() {
            // Averaging a chance over the doubt in its score is much like shrinking that score (MacKay, 1992).
            let variance = (doubt / f64::max(curvature, 1e-9)).min(100.0);
            machine.scale = (1.0 + std::f64::consts::FRAC_PI_8 * variance).sqrt().recip() as f32;
        }
        Ok(())
    }

    /// Which of its field's two priors `id` has, and where that is centered.
    fn prior_of(&self, id: usize, lanes: usize) -> (usize, Block) {
        match self.anchor.as_ref().filter(|anchor| anchor.rows.0[id] > 0) {
            Some(anchor) => (1, means(anchor, id, lanes)),
            None => (0, [0.0; SIZE]),
        }
    }

    fn solve_field(
        &self,
        machine: &Machine,
        sweep: &Sweep,
        (field, lanes): (usize, usize),
        sums: &[FieldSums],
    ) -> Vec<Solved> {
        let solve_id = |(id, sums): (usize, &FieldSums)| {
            let (means, (prior, center)) = (means(machine, id, lanes), self.prior_of(id, lanes));
            if sums.hessian.0 == 0 && sums.gradient.0 == 0 {
                return Solved { means, ..Solved::default() };
            }
            // The earlier rows hold a known id in place as firmly, row for row, as the new ones pull at it.
            let earlier = self.anchor.as_ref().map_or(0, |anchor| anchor.rows.0[id]);
            let ratio = f64::from(earlier) / f64::from((machine.rows.0[id] - earlier).max(1));
            let hold = ratio * real(sums.hessian) * self.noise_precision;
            let precisions = self.precisions[field][lanes][prior].map(|precision| precision + hold);
            solve(sums, means, (&center, &precisions), free(machine, id, lanes), self.noise_precision, sweep)
        };
        sweep.fields[field].clone().into_par_iter().zip(sums).with_min_len(256).map(solve_id).collect()
    }

    /// Writes a field's new beliefs, and returns them for the shards.
    fn adopt(
        &mut self,
        machine: &mut Machine,
        ids: Range<usize>,
        (field, lanes): (usize, usize),
        solved: &[Solved],
    ) -> Update {
        let Table { heads, vectors } = Arc::make_mut(&mut machine.table);
        let mut update = Update { field, weight_steps: Packed::default(), beliefs: Packed::default() };
        let factors = |block: &Block| Lanes(std::array::from_fn(|lane| block[1 + lane] as f32));
        for (head, solved) in heads.0[ids].iter_mut().zip(solved) {
            let belief = Belief { mean: factors(&solved.means), variance: factors(&solved.variances) };
            update.weight_steps.0.push(solved.means[0] as f32 - head.weight);
            update.beliefs.0.push(belief);
            head.weight = solved.means[0] as f32;
            if head.place > 0 {
                vectors.0[head.place as usize + lanes] = belief.mean;
                self.variances.0[head.place as usize + lanes] = belief.variance;
            }
        }
        update
    }

    fn learn_prior(
        &mut self,
        machine: &mut Machine,
        ids: Range<usize>,
        (field, lanes): (usize, usize),
        solved: &[Solved],
    ) {
        let trained = || ids.clone().zip(solved).filter(|(_, solved)| solved.variances[0] > 0.0);
        // Every row has one of these ids, so moving their mean weight to the bias changes no score.
        let mut shift = 0.0;
        if self.anchor.is_none() {
            shift =
                trained().map(|(_, solved)| solved.means[0]).sum::<f64>() / trained().count().max(1) as f64;
            let heads = &mut Arc::make_mut(&mut machine.table).heads.0;
            trained().for_each(|(id, _)| heads[id].weight -= shift as f32);
            heads[machine.shape.bias()].weight += shift as f32;
        }
        // By prior: the ids, their squared distances from its center, and their variances.
        let mut sums = [[[0.0; 3]; SIZE]; 2];
        for (id, solved) in trained() {
            let (prior, mut center) = self.prior_of(id, lanes);
            center[0] += shift;
            for (at, [count, squares, variances]) in
                sums[prior].iter_mut().enumerate().take(free(machine, id, lanes))
            {
                *count += 1.0;
                *squares += (solved.means[at] - center[at]) * (solved.means[at] - center[at]);
                *variances += solved.variances[at];
            }
        }
        let precisions = self.precisions[field][lanes].iter_mut().flatten();
        for (precision, [count, squares, variances]) in precisions.zip(sums.into_iter().flatten()) {
            *precision = (1.0 + count) / (PRIOR_SQUARE + squares + variances);
        }
    }
}

fn real(total: Total) -> f64 {
    total.0 as f64 / f64::from(ONE)
}

fn means(machine: &Machine, id: usize, lanes: usize) -> Block {
    let (weight, Lanes(factors)) =
        (machine.table.heads.0[id].weight, machine.table.vector(id, &machine.shape)[lanes]);
    std::array::from_fn(|at| f64::from(if at == 0 { weight } else { factors[at - 1] }))
}

/// How many of the block's numbers `id` has.
fn free(machine: &Machine, id: usize, lanes: usize) -> usize {
    let has_vector = machine.table.heads.0[id].place > 0;
    1 + if has_vector { (machine.shape.rank - lanes * LANES).min(LANES) } else { 0 }
}

/// A Newton step on the expected loss of one id, in the first `free` of its numbers.
fn solve(
    sums: &FieldSums,
    means: Block,
    (center, precisions): (&Block, &Block),
    free: usize,
    noise_precision: f64,
    sweep: &Sweep,
) -> Solved {
    let (mut hessian, mut gradient, mut spreads) = ([[0.0; SIZE]; SIZE], [0.0; SIZE], [0.0; SIZE]);
    (hessian[0][0], gradient[0]) = (real(sums.hessian), real(sums.gradient));
    for lane in 0..LANES {
        let at = 1 + lane;
        spreads[at] = real(sums.variances.0[lane]).max(0.0);
        gradient[at] = real(sums.gradients.0[lane]) + means[at] * spreads[at];
        (hessian[0][at], hessian[at][0]) = (real(sums.slopes.0[lane]), real(sums.slopes.0[lane]));
        for (distance, products) in sums.products.iter().enumerate() {
            let other = 1 + (lane + distance) % LANES;
            (hessian[at][other], hessian[other][at]) = (real(products.0[lane]), real(products.0[lane]));
        }
        hessian[at][at] += spreads[at];
    }

    let (mut solved, mut system) = (Solved { means, ..Solved::default() }, hessian);
    for at in 0..free {
        let prior = precisions[at] / noise_precision;
        // The sums are rounded, and a little damping keeps the system positive.
        system[at][at] = hessian[at][at] * (1.0 + 1e-5) + prior;
        gradient[at] += prior * (means[at] - center[at]);
    }
    invert(&mut system, free);
    let mut step = [0.0; SIZE];
    for at in 0..free {
        step[at] = dot(&system[at][..free], &gradient);
        solved.variances[at] = system[at][at].max(1e-30) / noise_precision;
        // The product of two ids' variances turns up in the sums of both.
        solved.doubt[at.min(1)] += solved.variances[at] * (hessian[at][at] - spreads[at] / 2.0);
    }

    let mut length = if sweep.epoch > PLAIN_EPOCHS { OVERSHOOT } else { 1.0 };
    if !sweep.is_regression {
        // The log loss is a parabola only nearby, so a step may move the id's scores by about 1.
        let squares: f64 = hessian.iter().zip(&step).map(|(row, own)| dot(row, &step) * own).sum();
        length = length.min((squares / hessian[0][0].max(1e-12)).max(step[0] * step[0] / 4.0).sqrt().recip());
    }
    solved.means.iter_mut().zip(step).for_each(|(mean, step)| *mean -= step * length);
    solved
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Inverts the first `size` rows and columns of a positive definite matrix, by Gauss and Jordan's method.
fn invert(matrix: &mut [Block; SIZE], size: usize) {
    for pivot in 0..size {
        let inverse = 1.0 / std::mem::replace(&mut matrix[pivot][pivot], 1.0);
        let scaled = matrix[pivot].map(|entry| entry * inverse);
        for row in &mut matrix[..size] {
            let times = row[pivot];
            row.iter_mut().zip(scaled).for_each(|(entry, scaled)| *entry -= times * scaled);
            row[pivot] = -times * inverse;
        }
        matrix[pivot] = scaled;
    }
}
