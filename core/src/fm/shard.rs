//! The rows' side of training a machine.

use std::sync::Arc;

use rayon::prelude::*;

use super::batches::{Batch, Batcher};
use super::command::{Answer, Counts, Job, Measured, ONE, Request};
use super::field_sums::FieldSummer;
use crate::dataset::Block;
use crate::kernels::{fetch, roomy_filled};
use crate::learn::for_each_chunk;
use crate::memory::Reservation;
use crate::metric::{LabelSums, Resolution, Tally};
use crate::model::{Machine, Scratch};
use crate::objective::{Gradient, Scored};
use crate::shards::{Packed, out_of_step};
use crate::{Dataset, Result};

/// Runs a machine's commands on the rows that this process holds.
pub(crate) struct FactorShard {
    data: Dataset,
    fit: Option<Fit>,
}

struct Fit {
    job: Job,
    loaded: Option<Loaded>,
    batcher: Option<Batcher>,
    summer: Option<FieldSummer>,
    table_memory: Reservation,
}

struct Loaded {
    machine: Machine,
    mean_weight: f64,
}

/// The rows, and how their gradients are taken.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub data: &'a Dataset,
    pub job: &'a Job,
    /// What brings a gradient and a hessian to the unit of the sums.
    units: [f64; 2],
}

impl<'a> Rows<'a> {
    fn new(data: &'a Dataset, job: &'a Job, loaded: &Loaded) -> Self {
        let scale = f64::from(loaded.machine.scale);
        let unit = f64::from(ONE) / loaded.mean_weight / if job.is_regression() { scale } else { 1.0 };
        Self { data, job, units: [unit, unit * scale] }
    }

    /// The derivatives of at most a chunk of rows by what the table gives them, in the unit of the sums.
    pub fn derive(&self, scores: &Vec<f32>, labels: &[f32], weights: &[f32], out: &mut Vec<Gradient>) {
        out.resize(labels.len(), [0.0; 2]);
        let rows = Scored { labels, scores: std::slice::from_ref(scores), first: 0, center: 0.0 };
        self.job.loss.gradients(rows, weights, std::slice::from_mut(out));
        for gradient in out {
            *gradient = [0, 1].map(|order| (f64::from(gradient[order]) * self.units[order]) as f32);
        }
    }
}

impl FactorShard {
    pub fn new(data: Dataset) -> Self {
        Self { data, fit: None }
    }

    pub fn data(&self) -> &Dataset {
        &self.data
    }

    pub fn ask(&mut self, request: &Request) -> Result<Answer> {
        let data = &self.data;
        let Fit { job, loaded, batcher, summer, .. } = match (request, &mut self.fit) {
            (Request::Begin(job), fit) => {
                let table_memory = data.memory().nothing();
                *fit =
                    Some(Fit { job: job.clone(), loaded: None, batcher: None, summer: None, table_memory });
                return Ok(Answer::Counts(Box::new(count(data, job)?)));
            }
            (Request::Load(machine, mean_weight), Some(fit)) => {
                fit.table_memory.resize(machine.table.bytes(), "the weights and factors")?;
                fit.loaded = Some(Loaded { machine: machine.clone(), mean_weight: *mean_weight });
                return Ok(Answer::Done);
            }
            (_, Some(fit)) => fit,
            (_, None) => return out_of_step(),
        };
        let Some(loaded) = loaded else { return out_of_step() };
        let (rows, machine) = (Rows::new(data, job, loaded), &mut loaded.machine);
        Ok(match (request, summer) {
            (Request::Measure, _) => Answer::Measured(measure(rows, machine)),
            (Request::Descend(changes, batch), _) => {
                changes.apply(Arc::make_mut(&mut machine.table), machine.shape.blocks());
                Answer::Gradients(Batcher::deal(batcher, rows, machine, *batch)?.gradients())
            }
            (Request::OpenLanes(block, variances), summer) => {
                FieldSummer::open(summer, data, machine, *block, &variances.0)?;
                Answer::Done
            }
            (Request::SumField(step), Some(summer)) => {
                Answer::Field(summer.sum(rows, machine.scale, step)?)
            }
            _ => return out_of_step(),
        })
    }

    /// Scores a batch with the learner's own `machine`, which spares a shard in its process a copy.
    pub(super) fn deal(&mut self, machine: &Machine, batch: Batch) -> Result<&mut Batcher> {
        let Some(Fit { job, loaded: Some(loaded), batcher, .. }) = &mut self.fit else {
            return out_of_step();
        };
        Batcher::deal(batcher, Rows::new(&self.data, job, loaded), machine, batch)
    }
}

fn count(data: &Dataset, job: &Job) -> Result<Counts> {
    const AHEAD: usize = 48;
    let (encoding, blocks) = (data.encoding(), data.blocks());
    let ids = encoding.encoder.fields().last().map_or(0, |field| field.ids.end);
    let entries: usize = blocks.iter().map(|block| block.ids.ids.len()).sum();
    // A thread's own counts must be worth their memory.
    let shares = (entries / (8 * ids).max(1)).clamp(1, rayon::current_num_threads());
    let _reserved = data.memory().reserve(shares * ids * size_of::<u32>(), "counting the ids")?;
    let of_blocks = |blocks: &[Block]| {
        let (labels, residuals) =
            ([(); 2].map(|()| LabelSums::new(encoding.target.class_count())), LabelSums::new(None));
        let mut counts = Counts { labels, residuals, rows: Packed(roomy_filled(0u32, ids)) };
        for block in blocks {
            for_each_chunk(block, job.holdout, |rows, weights| {
                let mut labels = block.labels[rows.clone()].to_vec();
                counts.labels.iter_mut().zip(weights).for_each(|(sums, weights)| sums.add(&labels, weights));
                let margins = block.margins.get(rows.clone()).filter(|_| job.is_regression());
                labels
                    .iter_mut()
                    .zip(margins.unwrap_or_default())
                    .for_each(|(label, margin)| *label -= margin);
                counts.residuals.add(&labels, weights[0]);
                let (ids, by_id) = (&block.ids.ids[..], &mut counts.rows.0[..]);
                for (row, _) in rows.zip(weights[0]).filter(|(_, weight)| **weight > 0.0) {
                    for entry in block.ids.span(row..row + 1) {
                        fetch(by_id, ids.get(entry + AHEAD).map_or(0, |&id| id as usize));
                        by_id[ids[entry] as usize] = by_id[ids[entry] as usize].saturating_add(1);
                    }
                }
            });
        }
        counts
    };
    let counts = blocks.par_chunks(blocks.len().div_ceil(shares).max(1)).map(of_blocks);
    let add = |mut counts: Counts, other| {
        counts.merge(&other);
        counts
    };
    Ok(counts.reduce_with(add).unwrap_or_else(|| of_blocks(&[])))
}

fn measure(Rows { data, job, .. }: Rows, machine: &Machine) -> Measured {
    let (objective, center) = (job.loss.objective, data.encoding().target.center);
    let empty = || Measured { tallies: vec![Default::default(); job.metrics.len()], loss: Tally::default() };
    let of_block = |block: &Block| {
        let (mut sums, mut scores) = (empty(), [Vec::new()]);
        machine.scores(&block.ids, &block.margins, &mut scores[0], &mut Scratch::default());
        for_each_chunk(block, job.holdout, |rows, weights| {
            let rows =
                Scored { labels: &block.labels[rows.clone()], scores: &scores, first: rows.start, center };
            for (&metric, tallies) in job.metrics.iter().zip(&mut sums.tallies) {
                let mut tallies = Vec::from_iter(tallies.iter_mut().zip(weights.iter().copied()));
                Tally::add(metric, objective, rows, Resolution::Coarse, &mut tallies);
            }
            let boost = |label: f32| if label == 1.0 { job.loss.positive_weight } else { 1.0 };
            let weights = Vec::from_iter(
                weights[0].iter().zip(rows.labels).map(|(weight, &label)| weight * boost(label)),
            );
            Tally::add(
                job.own_metric(),
                objective,
                rows,
                Resolution::Coarse,
                &mut [(&mut sums.loss, &weights)],
            );
        });
        sums
    };
    data.blocks().par_iter().map(of_block).reduce(empty, |mut sums, other| {
        sums.merge(&other);
        sums
    })
}
