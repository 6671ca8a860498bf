//! The rows' side of boosting: scores, gradients, and the running of commands on all threads.

use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;

use super::command::{Answer, Holdout, Job, Moves, Request, RoundSums, TreeStart, out_of_step};
use super::histograms::{Sink, Source, Summer};
use super::node_rows::{NodeRows, Route};
use super::{Command, Reply, Shards};
use crate::dataset::Block;
use crate::kernels::{Leaves, Walk, vectorized};
use crate::memory::Reservation;
use crate::metric::{LabelSums, Resolution, Tally};
use crate::model::Tree;
use crate::objective::{CHUNK, Gradient, Objective, Scored};
use crate::sync::{lock, unwrap_lock};
use crate::{Dataset, Encoding, Result};

/// The memory that a fit on `rows` rows needs beside the dataset.
pub(crate) fn fit_bytes(encoding: &Encoding, rows: usize) -> usize {
    let classes = encoding.target.class_count();
    let objective = encoding.params().0.objective().unwrap_or(Objective::usual(classes));
    rows * row_bytes(objective.outputs(classes))
}

fn row_bytes(outputs: usize) -> usize {
    outputs * (size_of::<f32>() + size_of::<Gradient>()) + size_of::<u16>()
}

/// Runs a learner's commands on the rows that this process holds.
pub struct Shard {
    data: Dataset,
    fit: Option<Fit>,
}

struct Fit {
    job: Job,
    blocks: Vec<BlockState>,
    /// The output that the growing tree is for.
    output: usize,
    summer: Option<Summer>,
    _reservation: Reservation,
}

/// Scores and gradients go by output, then by row.
struct BlockState {
    scores: Vec<Vec<f32>>,
    gradients: Vec<Vec<Gradient>>,
    nodes: NodeRows,
}

impl Shards for Shard {
    fn ask(&mut self, command: &Command) -> Result<Reply> {
        Ok(Reply(match &command.0 {
            Request::Begin(job) => Answer::Labels(self.begin(job)?),
            Request::Advance { base, trees } => Answer::Round(self.advance(base.as_deref(), trees)?),
            Request::Grow { moves, nodes } => {
                self.move_rows(moves)?;
                let histograms = Mutex::new(vec![Vec::new(); self.data.encoding().encoder.features.len()]);
                self.sum_histograms(nodes, &|feature, sums| lock(&histograms)[feature] = sums)?;
                Answer::Histograms(unwrap_lock(histograms))
            }
        }))
    }

    fn local(&mut self) -> Option<&mut Shard> {
        Some(self)
    }
}

impl Shard {
    /// A shard that waits for a fit to begin.
    pub fn new(data: Dataset) -> Self {
        Self { data, fit: None }
    }

    fn begin(&mut self, job: &Job) -> Result<[LabelSums; 2]> {
        self.fit = None;
        let classes = self.data.encoding().target.class_count();
        let outputs = job.objective.outputs(classes);
        let reservation = self
            .data
            .memory()
            .reserve(self.data.rows() * row_bytes(outputs), "a fit's scores and gradients")?;
        let state = |block: &Block| BlockState {
            scores: (0..outputs).map(|_| vec![0.0; block.rows()]).collect(),
            gradients: (0..outputs).map(|_| vec![[0.0; 2]; block.rows()]).collect(),
            nodes: NodeRows::default(),
        };
        let blocks = self.data.blocks().par_iter().map(state).collect();
        self.fit = Some(Fit { job: job.clone(), blocks, output: 0, summer: None, _reservation: reservation });

        let empty = || [LabelSums::new(classes), LabelSums::new(classes)];
        let sums = self.data.blocks().par_iter().fold(empty, |mut sums, block| {
            for_each_chunk(block, job.holdout, |rows, weights| {
                sums.iter_mut()
                    .zip(weights)
                    .for_each(|(sums, weights)| sums.add(&block.labels[rows.clone()], weights));
            });
            sums
        });
        Ok(sums.reduce(empty, |mut sums, other| {
            sums.iter_mut().zip(&other).for_each(|(sums, other)| sums.merge(other));
            sums
        }))
    }

    fn advance(&mut self, base: Option<&[f32]>, trees: &[Tree]) -> Result<RoundSums> {
        let Some(Fit { job, blocks, .. }) = &mut self.fit else { return out_of_step() };
        let walks: Vec<Walk> = trees.par_iter().map(|tree| tree.walk(self.data.layout())).collect();
        let outputs = job.objective.outputs(self.data.encoding().target.class_count());
        let empty = || RoundSums {
            tallies: vec![Default::default(); job.metrics.len()],
            magnitudes: vec![Default::default(); outputs],
        };
        let work = blocks.par_iter_mut().zip(self.data.blocks());
        let sums = work.fold(
            || (empty(), Leaves::default()),
            |(mut sums, mut leaves), (state, block)| {
                state
                    .scores
                    .iter_mut()
                    .zip(base.unwrap_or_default())
                    .for_each(|(scores, &base)| scores.fill(base));
                for (tree, walk) in trees.iter().zip(&walks) {
                    walk.find(&block.columns, 0..block.rows(), &mut leaves);
                    walk.add_values(&leaves, &mut state.scores[tree.output as usize]);
                }
                state.assess(block, job, &mut sums);
                (sums, leaves)
            },
        );
        Ok(sums.map(|(sums, _)| sums).reduce(empty, |mut sums, other| {
            sums.merge(&other);
            sums
        }))
    }

    pub(super) fn move_rows(&mut self, moves: &Moves) -> Result<()> {
        let Some(fit) = &mut self.fit else { return out_of_step() };
        let (layout, work) = (self.data.layout(), fit.blocks.par_iter_mut().zip(self.data.blocks()));
        match moves {
            Moves::Start(start) => {
                work.for_each(|(state, block)| state.start_tree(block, fit.job.holdout, start));
                let mut wanted = vec![start.features.is_none(); self.data.encoding().encoder.features.len()];
                start.features.iter().flatten().for_each(|&feature| wanted[feature as usize] = true);
                fit.output = start.output;
                fit.summer = Some(Summer::new(layout, start.scale, wanted, fit.summer.take()));
            }
            Moves::Divide(divisions) => {
                let routes = Vec::from_iter(divisions.iter().map(|division| {
                    let (column, test) = layout.locate(division.feature as usize, division.rule.test());
                    Route { node: division.node, left: division.left, column, test }
                }));
                work.for_each_init(Vec::new, |spare, (state, block)| {
                    routes.iter().for_each(|route| state.nodes.divide(route, &block.columns, spare));
                });
            }
        }
        Ok(())
    }

    pub(super) fn rows_in(&self, node: u32) -> usize {
        self.fit.iter().flat_map(|fit| &fit.blocks).map(|state| state.nodes.count(node)).sum()
    }

    pub(super) fn sum_histograms(&self, nodes: &[u32], sink: &Sink) -> Result<()> {
        let Some(Fit { blocks, output, summer: Some(summer), .. }) = &self.fit else { return out_of_step() };
        let sources = blocks.iter().zip(self.data.blocks()).map(|(state, block)| Source {
            columns: &block.columns,
            gradients: &state.gradients[*output],
            nodes: &state.nodes,
        });
        summer.sum(self.data.layout(), &Vec::from_iter(sources), nodes, sink);
        Ok(())
    }

    pub(super) fn data(&self) -> &Dataset {
        &self.data
    }
}

impl BlockState {
    /// Measures the scores, and computes the gradients for the next round.
    fn assess(&mut self, block: &Block, job: &Job, sums: &mut RoundSums) {
        for_each_chunk(block, job.holdout, |rows, weights| {
            let scored =
                Scored { labels: &block.labels[rows.clone()], scores: &self.scores, first: rows.start };
            for (&metric, tallies) in job.metrics.iter().zip(&mut sums.tallies) {
                let mut tallies = Vec::from_iter(tallies.iter_mut().zip(weights.iter().copied()));
                Tally::add(metric, job.objective, scored, Resolution::Coarse, &mut tallies);
            }
            job.objective.gradients(scored, weights[0], &mut self.gradients);
            for (magnitudes, gradients) in sums.magnitudes.iter_mut().zip(&self.gradients) {
                magnitudes.add(&gradients[rows.clone()], weights[0], job.objective.negligible());
            }
        });
    }

    fn start_tree(&mut self, block: &Block, holdout: Holdout, start: &TreeStart) {
        if holdout == Holdout::Nothing && start.subsample.is_none() {
            return self.nodes.start(block.rows(), None);
        }
        let mut trains = vec![false; block.rows()];
        vectorized(
            #[inline(always)]
            || {
                mark_held_out(block, holdout, 0..block.rows(), &mut trains);
                for (trains, &key) in trains.iter_mut().zip(&block.keys) {
                    *trains = !*trains & start.subsample.is_none_or(|lottery| lottery.picks(key));
                }
            },
        );
        self.nodes.start(block.rows(), Some(&trains));
    }
}

#[inline(always)]
fn mark_held_out(block: &Block, holdout: Holdout, rows: Range<usize>, held: &mut [bool]) {
    match holdout {
        Holdout::Nothing => held.fill(false),
        Holdout::Marked => held.copy_from_slice(&block.for_validation[rows]),
        Holdout::Drawn(lottery) => {
            for (held, &key) in held.iter_mut().zip(&block.keys[rows]) {
                *held = lottery.picks(key);
            }
        }
    }
}

/// Visits chunks of rows with their weights in training and, if there is a holdout, in validation.
/// A row's weight is 0 in the one that it is not part of.
fn for_each_chunk(block: &Block, holdout: Holdout, mut visit: impl FnMut(Range<usize>, &[&[f32]])) {
    let (ones, mut training, mut validation, mut held) =
        ([1.0; CHUNK], [0.0; CHUNK], [0.0; CHUNK], [false; CHUNK]);
    for start in (0..block.rows()).step_by(CHUNK) {
        let rows = start..block.rows().min(start + CHUNK);
        let weights = block.weights.get(rows.clone()).unwrap_or(&ones[..rows.len()]);
        if holdout == Holdout::Nothing {
            visit(rows, &[weights]);
            continue;
        }
        vectorized(
            #[inline(always)]
            || {
                mark_held_out(block, holdout, rows.clone(), &mut held[..rows.len()]);
                for (((training, validation), &weight), &held) in
                    training.iter_mut().zip(&mut validation).zip(weights).zip(&held)
                {
                    (*training, *validation) = if held { (0.0, weight) } else { (weight, 0.0) };
                }
            },
        );
        visit(rows.clone(), &[&training[..rows.len()], &validation[..rows.len()]]);
    }
}
