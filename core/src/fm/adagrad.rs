//! Synchronous mini-batch AdaGrad, with one step size for an id's weight and one for its vector.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::batches::{Batch, Batcher, Changes, IdSums};
use super::command::{Answer, ONE, Request};
use super::settings::Steps;
use crate::kernels::{Lanes, Totals, fetch, vectorized};
use crate::model::{Head, Machine, Shape, Table};
use crate::random::derive;
use crate::shards::{Packed, out_of_step};
use crate::{Hooks, Result, Shards};

/// Each id starts as if it had seen so many rows, so that its first steps are short.
const FIRST_ROWS: f32 = 10.0;
/// The square of a slope in those rows.
const SLOPE_SQUARE: f32 = 0.1;
/// Draws a view's offset towards 1. Left free, offsets would grow to take the vectors' penalty away.
const OFFSET_PENALTY: f32 = 20.0;

/// What AdaGrad remembers between epochs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Descent {
    /// By id.
    tracks: Packed<Track>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Track {
    /// The sums of the squared gradients so far. For the vector, their mean over the factors.
    weight: f32,
    vector: f32,
    /// The share of its penalty that each of its rows bears.
    share: f32,
}

/// Some consecutive ids, which one thread may change.
struct Owned<'a> {
    first_id: usize,
    first_place: usize,
    heads: &'a mut [Head],
    tracks: &'a mut [Track],
    vectors: &'a mut [Lanes],
}

impl Descent {
    pub const ID_BYTES: usize = size_of::<Track>();

    /// `noise` is a typical row's squared gradient. An id that `anchor` knows takes steps in inverse
    /// proportion to its rows there, so that new rows move it about as far as is their share.
    pub fn new(machine: &Machine, anchor: Option<&Machine>, noise: f32) -> Self {
        let track = |(id, &rows): (usize, &u32)| {
            let earlier = anchor.map_or(0.0, |anchor| anchor.rows.0[id] as f32);
            let earlier = earlier * (1.0 + earlier / 4.0);
            Track {
                weight: noise * (FIRST_ROWS + earlier),
                vector: noise * (FIRST_ROWS * SLOPE_SQUARE + earlier),
                share: 1.0 / rows.max(1) as f32,
            }
        };
        Self { tracks: Packed(machine.rows.0.par_iter().enumerate().map(track).collect()) }
    }

    /// One pass over `rows` training rows. Far shards must hold `machine` when it starts.
    pub fn epoch(
        &mut self,
        machine: &mut Machine,
        shards: &mut dyn Shards,
        steps: Steps,
        (rows, seed): (u64, u64),
        hooks: &Hooks,
    ) -> Result<()> {
        // More rows allow both larger batches, which cost fewer round trips, and more steps.
        let count = ((rows.isqrt() as f64 * 0.5) as usize).clamp(1, 2048);
        let mut changes = Changes::default();
        for number in 0..count {
            hooks.check()?;
            let batch = Batch { salt: derive(seed, 0), count, number };
            let idle = machine.idle_slopes();
            if let Some(shard) = shards.local() {
                let Batcher { dealers, parts, .. } = shard.factors.deal(machine, batch)?;
                let (shape, mut all) = self.own(machine);
                let owned =
                    Vec::from_iter(parts.iter().map(|part| all.split_off(part.ids.end, part.places.end)));
                parts.par_iter_mut().zip(owned).for_each(|(part, mut owned)| {
                    part.with_sums(dealers, |sums, vectors| owned.step(shape, &idle, steps, sums, vectors));
                });
                continue;
            }
            let Answer::Gradients(gradients) = Request::Descend(changes, batch).send(shards)? else {
                return out_of_step();
            };
            let (shape, mut all) = self.own(machine);
            all.step(shape, &idle, steps, &gradients.ids.0, &gradients.vectors.0);
            changes = Changes::after(&gradients, machine);
        }
        Ok(())
    }

    fn own<'a>(&'a mut self, machine: &'a mut Machine) -> (&'a Shape, Owned<'a>) {
        let Table { heads: Packed(heads), vectors: Packed(vectors) } = Arc::make_mut(&mut machine.table);
        (&machine.shape, Owned { first_id: 0, first_place: 0, heads, tracks: &mut self.tracks.0, vectors })
    }
}

impl Owned<'_> {
    /// Gives up the ids before `id`, and the vectors before `place`.
    fn split_off(&mut self, id: usize, place: usize) -> Self {
        let first_id = std::mem::replace(&mut self.first_id, id);
        let first_place = std::mem::replace(&mut self.first_place, place);
        Self {
            first_id,
            first_place,
            heads: self.heads.split_off_mut(..id - first_id).unwrap_or_default(),
            tracks: self.tracks.split_off_mut(..id - first_id).unwrap_or_default(),
            vectors: self.vectors.split_off_mut(..place - first_place).unwrap_or_default(),
        }
    }

    /// A penalty shrinks by division, which is stable however large it is.
    ///
    /// What steps and is penalized as an id's weight is all that it adds to a row by itself: see
    /// [`Machine::idle_slopes`]. Otherwise that part would drown the vector's gradient.
    fn step(&mut self, shape: &Shape, idle: &[Lanes], steps: Steps, sums: &[IdSums], vectors: &[Totals]) {
        const AHEAD: usize = 10;
        let (blocks, bias, per_factor) = (shape.blocks(), shape.bias(), 1.0 / shape.rank.max(1) as f32);
        // Each factor of each offset moves the score of every row.
        let offset_rate = steps.rate * per_factor / shape.views as f32;
        let mut gradients = vec![Lanes::ZERO; blocks];
        vectorized(
            #[inline(always)]
            || {
                for (slot, own) in sums.iter().enumerate() {
                    let later =
                        |by: usize| sums.get(slot + by).map_or(0, |sums| sums.id as usize - self.first_id);
                    fetch(self.tracks, later(2 * AHEAD));
                    fetch(self.heads, later(2 * AHEAD));
                    let place = (self.heads[later(AHEAD)].place as usize).saturating_sub(self.first_place);
                    (0..blocks.div_ceil(2)).for_each(|line| fetch(self.vectors, place + 2 * line));

                    let id = own.id as usize;
                    let (head, track) =
                        (&mut self.heads[id - self.first_id], &mut self.tracks[id - self.first_id]);
                    let (share, linear) = (own.rows as f32 * track.share, own.linear.rounded() / ONE);
                    // What the vector adds to a row by itself, before and after its step.
                    let mut alone = [0.0; 2];
                    if head.place > 0 {
                        let vector = &mut self.vectors[head.place as usize - self.first_place..][..blocks];
                        let view = shape.view_of(id);
                        let square = if shape.is_open(view) { own.square.rounded() } else { 0.0 };
                        for (block, gradient) in gradients.iter_mut().enumerate() {
                            *gradient = (vectors[slot * blocks + block].rounded() - vector[block] * square)
                                * (1.0 / ONE);
                        }
                        let idle = (shape.multiplies && id < bias).then(|| &idle[view * blocks..][..blocks]);
                        if let Some(idle) = idle {
                            alone[0] = Lanes::dot(vector, idle);
                            gradients
                                .iter_mut()
                                .zip(idle)
                                .for_each(|(gradient, &idle)| *gradient -= idle * linear);
                        }
                        track.vector += Lanes::dot(&gradients, &gradients) * per_factor;
                        let (mut rate, mut penalty) = (steps.rate, steps.reg_factors * share);
                        if id > bias {
                            (rate, penalty) = (offset_rate, OFFSET_PENALTY * share);
                            for (block, gradient) in gradients.iter_mut().enumerate() {
                                *gradient -= shape.lanes(block, |_| penalty);
                            }
                        }
                        let step = rate / (track.vector.sqrt() + penalty * rate);
                        for (lanes, &gradient) in vector.iter_mut().zip(&gradients) {
                            *lanes -= (gradient + *lanes * penalty) * step;
                        }
                        if let Some(idle) = idle {
                            alone[1] = Lanes::dot(vector, idle);
                        }
                    }
                    if id <= bias {
                        track.weight += linear * linear;
                        let penalty = share * if id == bias { steps.reg_bias } else { steps.reg_linear };
                        let step = steps.rate / (track.weight.sqrt() + penalty * steps.rate);
                        let weight = head.weight + alone[0];
                        head.weight = weight - (linear + penalty * weight) * step - alone[1];
                    }
                }
            },
        );
    }
}
