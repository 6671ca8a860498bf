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

    /// `noise` is a typical row's squared gradient. The rows that `anchor` was trained on count as
    /// if this solver had seen them, so known ids move slowly.
    pub fn new(machine: &Machine, anchor: Option<&Machine>, noise: f32) -> Self {
        let (linear, factors) = (10.0 as f32, 1.0 as f32);
        let track = |(id, &rows): (usize, &u32)| {
            let earlier = anchor.map_or(0.0, |anchor| anchor.rows.0[id] as f32);
            Track {
                weight: noise * (linear + earlier),
                vector: noise * (factors + 0.1 * earlier),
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
            if let Some(shard) = shards.local() {
                let Batcher { dealers, parts, .. } = shard.factors.deal(machine, batch)?;
                let (shape, mut all) = self.own(machine);
                let owned =
                    Vec::from_iter(parts.iter().map(|part| all.split_off(part.ids.end, part.places.end)));
                parts.par_iter_mut().zip(owned).for_each(|(part, mut owned)| {
                    part.with_sums(dealers, |sums, vectors| owned.step(shape, steps, sums, vectors));
                });
                continue;
            }
            let Answer::Gradients(gradients) = Request::Descend(changes, batch).send(shards)? else {
                return out_of_step();
            };
            let (shape, mut all) = self.own(machine);
            all.step(shape, steps, &gradients.ids.0, &gradients.vectors.0);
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
    fn step(&mut self, shape: &Shape, steps: Steps, sums: &[IdSums], vectors: &[Totals]) {
        const AHEAD: usize = 12;
        let (blocks, bias, per_factor) = (shape.blocks(), shape.bias(), 1.0 / shape.rank.max(1) as f32);
        vectorized(
            #[inline(always)]
            || {
                for (slot, own) in sums.iter().enumerate() {
                    let later = sums.get(slot + AHEAD).map_or(0, |sums| sums.id as usize - self.first_id);
                    fetch(self.tracks, later);
                    fetch(self.heads, later);
                    let id = own.id as usize;
                    let (head, track) =
                        (&mut self.heads[id - self.first_id], &mut self.tracks[id - self.first_id]);
                    let share = own.rows as f32 * track.share;
                    if id <= bias {
                        let gradient = own.linear.rounded() / ONE;
                        track.weight += gradient * gradient;
                        let penalty = if id == bias { steps.reg_bias } else { steps.reg_linear };
                        let inertia = track.weight.sqrt() / steps.weight_rate;
                        head.weight -=
                            (gradient + penalty * share * head.weight) / (inertia + penalty * share);
                    }
                    if head.place == 0 {
                        continue;
                    }
                    let vector = &mut self.vectors[head.place as usize - self.first_place..][..blocks];
                    let totals = &vectors[slot * blocks..][..blocks];
                    let square = if shape.is_open(shape.view_of(id)) { own.square.rounded() } else { 0.0 };
                    let mut size = Lanes::ZERO;
                    for (&lanes, totals) in vector.iter().zip(totals) {
                        let gradient = (totals.rounded() - lanes * square) * (1.0 / ONE);
                        size += gradient * gradient;
                    }
                    track.vector += size.total() * per_factor;
                    let penalty = if id < bias { steps.reg_factors * share } else { 0.0 };
                    let step = 1.0 / (track.vector.sqrt() / steps.vector_rate + penalty);
                    for (lanes, totals) in vector.iter_mut().zip(totals) {
                        let gradient = (totals.rounded() - *lanes * square) * (1.0 / ONE);
                        *lanes -= (gradient + *lanes * penalty) * step;
                    }
                }
            },
        );
    }
}
