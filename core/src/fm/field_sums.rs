//! The sums from which variational Bayes updates all the ids of one field at once.
//!
//! A row has one id of each field, and its score is linear in that id's weight and vector. The
//! slope by the vector is the sum of the vectors outside the field's view. Each row keeps the
//! moments of that sum, for one block of lanes at a time.

use std::ops::{AddAssign, Range};

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::shard::Rows;
use crate::dataset::Block;
use crate::kernels::math::larger;
use crate::kernels::{LANES, Lanes, Total, Totals, fetch, vectorized};
use crate::learn::for_each_chunk;
use crate::memory::Reservation;
use crate::model::{Machine, Scratch};
use crate::objective::Gradient;
use crate::shards::Packed;
use crate::{Dataset, Result};

/// What is believed of one block of a vector, or of a sum of vectors.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Belief {
    pub mean: Lanes,
    pub variance: Lanes,
}

/// Takes in the last field's update, and sums the next field.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FieldStep {
    pub(super) update: Option<Update>,
    /// The fields that are to count as outside from now on, and those that no longer do.
    pub(super) added: Vec<usize>,
    pub(super) removed: Vec<usize>,
    pub(super) field: usize,
}

/// By id of `field`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Update {
    pub field: usize,
    pub weight_steps: Packed<f32>,
    pub beliefs: Packed<Belief>,
}

/// An id's sums over its rows. `g` and `h` are a row's gradient and hessian, and `m` is the mean of its slope.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FieldSums {
    /// Entry `r` has `h m[f] m[f + r]` in lane `f`, counted round. That covers every pair.
    pub(super) products: [Totals; LANES / 2 + 1],
    /// Of `h m`.
    pub(super) slopes: Totals,
    /// Of `h` times the slope's variance.
    pub(super) variances: Totals,
    /// Of `g m`.
    pub(super) gradients: Totals,
    pub(super) gradient: Total,
    pub(super) hessian: Total,
    /// Of `g² / h`, which in a regression is the weighted squared error.
    pub(super) error: Total,
    padding: [Total; 5],
}

impl AddAssign for FieldSums {
    fn add_assign(&mut self, other: Self) {
        let own: &mut [Totals; 9] = bytemuck::must_cast_mut(self);
        own.iter_mut()
            .zip(bytemuck::must_cast::<_, [Totals; 9]>(other))
            .for_each(|(own, other)| *own += other);
    }
}

#[derive(Default)]
struct BlockState {
    scores: Vec<f32>,
    /// By row, the sum over the fields that are outside.
    outside: Vec<Belief>,
}

pub(super) struct FieldSummer {
    /// Each field's ids.
    fields: Vec<Range<usize>>,
    /// By id.
    beliefs: Vec<Belief>,
    blocks: Vec<BlockState>,
    _reservation: Reservation,
}

impl FieldSummer {
    /// Prepares the summer in `place`, or a new one, for a block of lanes. No field is outside yet.
    pub fn open(
        place: &mut Option<Self>,
        data: &Dataset,
        machine: &Machine,
        lanes: usize,
        variances: &[Lanes],
    ) -> Result<()> {
        let summer = match place {
            Some(summer) => summer,
            None => {
                let bytes = data.rows() * (size_of::<Belief>() + size_of::<f32>())
                    + variances.len() * size_of::<Belief>();
                place.insert(Self {
                    _reservation: data.memory().reserve(bytes, "the rows' moments for solver = 'vb'")?,
                    fields: data.encoding().encoder.fields().into_iter().map(|field| field.ids).collect(),
                    beliefs: Vec::new(),
                    blocks: data.blocks().iter().map(|_| BlockState::default()).collect(),
                })
            }
        };
        let belief =
            |(id, &variance)| Belief { mean: machine.table.vector(id, &machine.shape)[lanes], variance };
        summer.beliefs = variances.iter().enumerate().map(belief).collect();
        summer.blocks.par_iter_mut().zip(data.blocks()).for_each(|(state, block)| {
            machine.scores(&block.ids, &block.margins, &mut state.scores, &mut Scratch::default());
            state.outside.clear();
            state.outside.resize(block.rows(), Belief::default());
        });
        Ok(())
    }

    pub fn sum(&mut self, rows: Rows, scale: f32, step: &FieldStep) -> Result<Packed<FieldSums>> {
        let Self { fields, beliefs, blocks, .. } = self;
        let moves = step.update.as_ref().map(|Update { field, weight_steps, beliefs: new }| {
            let changed = beliefs[fields[*field].clone()].iter_mut().zip(&new.0).zip(&weight_steps.0);
            let moves =
                changed.map(|((old, new), &weight)| (weight, new.mean - std::mem::replace(old, *new).mean));
            (*field, fields[*field].start, Vec::from_iter(moves))
        });
        let pass = Pass { width: fields.len(), first: fields[step.field].start, beliefs, moves, scale, step };
        let ids = fields[step.field].len();
        // A thread's own sums must be worth clearing and adding.
        let shares = (rows.data.rows() / (4 * ids)).clamp(1, rayon::current_num_threads());
        let _reserved =
            rows.data.memory().reserve(shares * ids * size_of::<FieldSums>(), "the sums of a field")?;
        let (share, empty) = (blocks.len().div_ceil(shares).max(1), || Packed(bytemuck::zeroed_vec(ids)));
        let sums =
            blocks.par_chunks_mut(share).zip(rows.data.blocks().par_chunks(share)).map(|(states, blocks)| {
                let (mut sums, mut scores, mut gradients) = (empty(), Vec::new(), Vec::new());
                for (state, block) in states.iter_mut().zip(blocks) {
                    for_each_chunk(block, rows.job.holdout, |some, weights| {
                        pass.advance(block, state, some.clone());
                        scores.clear();
                        scores.extend_from_slice(&state.scores[some.clone()]);
                        rows.derive(&scores, &block.labels[some.clone()], weights[0], &mut gradients);
                        pass.add(
                            pass.ids(block, some.clone()),
                            &state.outside[some],
                            &gradients,
                            &mut sums.0,
                        );
                    });
                }
                sums
            });
        let add = |mut sums: Packed<FieldSums>, other| {
            sums.add(&other);
            sums
        };
        Ok(sums.reduce_with(add).unwrap_or_else(empty))
    }
}

/// The updated field, its first id, and by id how far its weight and vector have moved.
type Moves = (usize, usize, Vec<(f32, Lanes)>);

/// One [`FieldStep`] over the rows.
struct Pass<'a> {
    /// How many ids a row has.
    width: usize,
    /// The first id of the field that is summed.
    first: usize,
    beliefs: &'a [Belief],
    moves: Option<Moves>,
    scale: f32,
    step: &'a FieldStep,
}

impl Pass<'_> {
    #[inline(always)]
    fn ids<'a>(&self, block: &'a Block, rows: Range<usize>) -> &'a [u32] {
        &block.ids.ids[rows.start * self.width..rows.end * self.width]
    }

    fn advance(&self, block: &Block, state: &mut BlockState, rows: Range<usize>) {
        let (ids, scores, kept) =
            (self.ids(block, rows.clone()), &mut state.scores[rows.clone()], &mut state.outside[rows]);
        vectorized(
            #[inline(always)]
            || {
                for (row, (ids, score)) in ids.chunks_exact(self.width).zip(scores).enumerate() {
                    fetch(kept, row + 32);
                    let mut outside = kept[row];
                    if let Some((field, first, moves)) = &self.moves {
                        let (weight, vector) = moves[ids[*field] as usize - first];
                        *score += self.scale * (weight + (vector * outside.mean).total());
                    }
                    for &field in &self.step.added {
                        let Belief { mean, variance } = self.beliefs[ids[field] as usize];
                        outside.mean += mean;
                        outside.variance += variance;
                    }
                    for &field in &self.step.removed {
                        let Belief { mean, variance } = self.beliefs[ids[field] as usize];
                        outside.mean -= mean;
                        outside.variance -= variance;
                    }
                    kept[row] = outside;
                }
            },
        );
    }

    fn add(&self, ids: &[u32], outside: &[Belief], gradients: &[Gradient], sums: &mut [FieldSums]) {
        const AHEAD: usize = 4;
        let is_large = sums.len() > 1024;
        vectorized(
            #[inline(always)]
            || {
                for (row, (outside, &[gradient, hessian])) in outside.iter().zip(gradients).enumerate() {
                    if is_large && let Some(&later) = ids.get((row + AHEAD) * self.width + self.step.field) {
                        let lines: &[Totals] = bytemuck::must_cast_slice(std::slice::from_ref(
                            &sums[later as usize - self.first],
                        ));
                        (0..lines.len()).for_each(|line| fetch(lines, line));
                    }
                    let sums = &mut sums[ids[row * self.width + self.step.field] as usize - self.first];
                    let (slope, weighted) = (outside.mean, outside.mean * hessian);
                    sums.products[0].add(weighted * slope);
                    sums.products[1].add(weighted * slope.rotated(1));
                    sums.products[2].add(weighted * slope.rotated(2));
                    sums.products[3].add(weighted * slope.rotated(3));
                    sums.products[4].add(weighted * slope.rotated(4));
                    sums.slopes.add(weighted);
                    sums.variances.add(outside.variance * hessian);
                    sums.gradients.add(slope * gradient);
                    sums.gradient.add(gradient);
                    sums.hessian.add(hessian);
                    sums.error.add(gradient * gradient / larger(hessian, 1.0));
                }
            },
        );
    }
}
