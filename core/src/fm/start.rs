//! The machine that training starts from.

use std::sync::Arc;

use rayon::prelude::*;

use super::command::{Counts, Job};
use crate::error::refuse;
use crate::kernels::{Lanes, roomy, roomy_filled};
use crate::model::{Head, Machine, Shape, Table};
use crate::random::{derive, uniform};
use crate::shards::Packed;
use crate::{Encoding, Model, Result};

/// If the vectors of all ids would take more than this, only the most common ids get one.
const VECTOR_BYTES: usize = 512 << 20;

/// A machine whose new vectors are still zero, and so predicts as a constant or `init_model` does.
pub(super) struct Start {
    /// Its `rows` are those that `init_model` was trained on.
    pub blank: Machine,
    /// By id: the rows of both trainings, and whether its vector is new.
    rows: Vec<u32>,
    is_new: Vec<bool>,
}

impl Start {
    pub fn new(
        shape: Shape,
        job: &Job,
        counts: Counts,
        encoding: &Encoding,
        init: Option<&Model>,
    ) -> Result<Self> {
        let (blocks, constants) = (shape.blocks(), shape.constants());
        let mut rows = counts.rows.0;
        rows.resize(constants.end, counts.labels[0].rows.try_into().unwrap_or(u32::MAX));
        let mut heads = roomy_filled(Head::default(), constants.end);
        let mut earlier_rows = vec![0; constants.end];
        let earlier = init.map(|model| earlier(model, &shape, encoding)).transpose()?;
        if let Some((machine, moved)) = &earlier {
            for (old, id) in moved.iter().map(|&id| id as usize).chain(constants.clone()).enumerate() {
                (heads[id], earlier_rows[id]) = (machine.table.heads.0[old], machine.rows.0[old]);
                rows[id] = rows[id].saturating_add(earlier_rows[id]);
            }
        }

        // An id that no training row has gets no vector, and so never brings noise into a score.
        let least = least_rows(&rows[..constants.start], VECTOR_BYTES / (blocks * size_of::<Lanes>()));
        let deserves =
            |id: usize| shape.rank > 0 && id != shape.bias() && (rows[id] >= least || id > shape.bias());
        let count = (0..heads.len()).filter(|&id| heads[id].place > 0 || deserves(id)).count();
        let (mut vectors, mut is_new) = (roomy(blocks * (1 + count)), vec![false; heads.len()]);
        vectors.resize(blocks, Lanes::ZERO);
        for (id, head) in heads.iter_mut().enumerate().filter(|(id, head)| head.place > 0 || deserves(*id)) {
            let old = std::mem::replace(&mut head.place, vectors.len() as u32) as usize;
            match earlier.as_ref().filter(|_| old > 0) {
                Some((machine, _)) => vectors.extend_from_slice(&machine.table.vectors.0[old..][..blocks]),
                None => {
                    is_new[id] = id < shape.bias();
                    let offset = if is_new[id] { 0.0 } else { 1.0 };
                    vectors.extend((0..blocks).map(|block| shape.lanes(block, |_| offset)));
                }
            }
        }

        let (base, scale) = match earlier {
            Some((machine, _)) => (machine.base, machine.scale),
            None => {
                let (base, scale) = if job.is_regression() {
                    let spread =
                        Some(counts.residuals.variance().sqrt() as f32).filter(|spread| spread.is_normal());
                    (
                        counts.residuals.mean() as f32,
                        spread.unwrap_or(counts.residuals.mean().abs().max(1e-30) as f32),
                    )
                } else if encoding.roles.margin.is_some() {
                    (0.0, 1.0)
                } else {
                    (job.loss.base_scores(&counts.labels[0])[0], 1.0)
                };
                // Each factor's product of offsets starts at 1.
                (base - if shape.multiplies { scale * shape.rank as f32 } else { 0.0 }, scale)
            }
        };
        let table = Arc::new(Table { heads: Packed(heads), vectors: Packed(vectors) });
        Ok(Self {
            blank: Machine { shape, base, scale, table, rows: Arc::new(Packed(earlier_rows)) },
            rows,
            is_new,
        })
    }

    /// The machine with small random factors in its new vectors, since zeros would have no gradient.
    pub fn seeded(self, seed: u64, spread: f64) -> Machine {
        let Self { blank: mut machine, rows, is_new } = self;
        let idle = machine.idle_slopes();
        let (shape, Table { heads, vectors }) = (&machine.shape, Arc::make_mut(&mut machine.table));
        let owners = Vec::from_iter((0..heads.0.len() as u32).filter(|&id| heads.0[id as usize].place > 0));
        let width = spread * 12f64.sqrt();
        vectors.0.par_chunks_mut(shape.blocks()).skip(1).zip(owners).for_each(|(vector, id)| {
            let seed = derive(seed, id.into());
            for (block, own) in vector.iter_mut().enumerate().filter(|_| is_new[id as usize]) {
                *own = shape
                    .lanes(block, |factor| (width * (uniform(derive(seed, factor as u64)) - 0.5)) as f32);
            }
        });
        // By itself, a new vector is to add nothing to a score.
        for (id, head) in heads.0.iter_mut().enumerate().filter(|(id, _)| shape.multiplies && is_new[*id]) {
            let idle = &idle[shape.view_of(id) * shape.blocks()..][..shape.blocks()];
            head.weight -= Lanes::dot(&vectors.0[head.place as usize..], idle);
        }
        Machine { rows: Arc::new(Packed(rows)), ..machine }
    }
}

/// The fewest rows that an id needs for a vector, so that at most `room` ids get one.
fn least_rows(rows: &[u32], room: usize) -> u32 {
    let mut common = Vec::from_iter(rows.iter().copied().filter(|&rows| rows > 1));
    if rows.iter().filter(|&&rows| rows > 0).count() <= room {
        1
    } else if common.len() <= room {
        2
    } else {
        common.select_nth_unstable_by_key(room, |&rows| !rows).1.saturating_add(1)
    }
}

/// The machine of `model`, and where its ids now stand.
fn earlier<'a>(model: &'a Model, shape: &Shape, encoding: &Encoding) -> Result<(&'a Machine, Vec<u32>)> {
    let Some(machine) = model.machine() else { refuse!(Option, "init_model is not a factorization machine") };
    if !model.contents().target.same_scores(&encoding.target) {
        refuse!(Option, "the dataset's label is not coded as init_model's: give init_model when it is built");
    }
    let moved = model.ids_in(&encoding.encoder)?;
    let views =
        |shape: &Shape, fields: Vec<crate::encode::Field>| {
            Vec::from_iter(fields.iter().map(|field| {
                shape.runs.iter().find(|run| run.end as usize >= field.ids.end).map(|run| run.view)
            }))
        };
    if shape.rank != machine.shape.rank {
        refuse!(Option, "rank = {} differs from init_model's, which is {}", shape.rank, machine.shape.rank);
    } else if shape.constants().len() != machine.shape.constants().len()
        || views(shape, encoding.encoder.fields()) != views(&machine.shape, model.contents().encoder.fields())
    {
        refuse!(Option, "views differs from init_model's");
    }
    Ok((machine, moved))
}
