//! The rows' side of boosting: their scores and gradients, and the running of commands on all threads.

use std::ops::AddAssign;
use std::sync::Mutex;

use rayon::prelude::*;

use super::assess::{assess_groups, assess_rows};
use super::bin_sums::BinSums;
use super::command::{
    Advance, Answer, Histograms, Job, Moves, Packed, Request, RoundSums, TreeStart, out_of_step,
};
use super::fixed_point::Sum;
use super::histograms::{Sink, Summer};
use super::lineup::Source;
use super::listed::{CellSink, CellSummer};
use super::node_rows::NodeRows;
use super::placed::{Origin, Placed, locate};
use super::sample::Sample;
use super::{TreeCommand, TreeReply, leaf_sums};
use crate::dataset::Block;
use crate::kernels::{Bins, Leaves, Selection, vectorized};
use crate::learn::{Holdout, for_each_chunk};
use crate::memory::Reservation;
use crate::metric::LabelSums;
use crate::model::{Forest, Tree};
use crate::objective::{Gradient, Objective};
use crate::spread::spread;
use crate::sync::{lock, unwrap_lock};
use crate::{Dataset, Encoding, Result};

/// The memory that a fit on `rows` rows needs beside the dataset.
pub(crate) fn fit_bytes(encoding: &Encoding, rows: usize) -> usize {
    let classes = encoding.target.class_count();
    let objective = encoding.roles.objective().unwrap_or(Objective::usual(classes));
    rows * row_bytes(objective.outputs(classes), false)
}

fn row_bytes(outputs: usize, is_dart: bool) -> usize {
    let scores = size_of::<f32>() * (1 + usize::from(is_dart));
    outputs * (scores + size_of::<Gradient>()) + size_of::<u16>()
}

/// Runs the booster's commands on the rows that this process holds.
pub(crate) struct TreeShard {
    data: Dataset,
    fit: Option<Fit>,
}

struct Fit {
    job: Job,
    outputs: usize,
    blocks: Vec<BlockState>,
    growing: Option<(TreeStart, Summer)>,
    cell_summer: CellSummer,
    /// Under dart: the base scores, and every tree with its present weight.
    base: Vec<f32>,
    trees: Vec<(Tree, f32, Placed)>,
    samples_memory: Reservation,
    _reservation: Reservation,
}

/// Scores and gradients go by output, then by row.
pub(super) struct BlockState {
    pub scores: Vec<Vec<f32>>,
    /// Under dart, the scores without the trees that the next round leaves out.
    pub thinned: Option<Vec<Vec<f32>>>,
    pub gradients: Vec<Vec<Gradient>>,
    nodes: NodeRows,
    sample: Sample,
    /// The rows' leaves in the tree that was last grown, if they have been looked for.
    leaves: Leaves,
    knows_leaves: bool,
}

impl TreeShard {
    pub fn ask(&mut self, command: &TreeCommand) -> Result<TreeReply> {
        let (data, fit) = match (&command.0, &mut self.fit) {
            (Request::Begin(job), _) => return Ok(TreeReply(Answer::Labels(self.begin(job)?))),
            (_, Some(fit)) => (&self.data, fit),
            (_, None) => return out_of_step(),
        };
        Ok(TreeReply(match &command.0 {
            Request::Advance(advance) => Answer::Round(fit.advance(data, advance)),
            Request::Grow { moves, nodes } => Answer::Histograms(self.grow(moves, nodes)?),
            Request::SumLeaves(tree) => {
                let Some(start) = fit.growing.as_ref().map(|growing| growing.0.clone()) else {
                    return out_of_step();
                };
                Answer::Leaves(fit.sum_by_leaf(data, tree, 1, |block, state, sums| {
                    leaf_sums::add_gradients(
                        block,
                        &state.gradients[start.output],
                        state.leaves.found(),
                        &start,
                        sums,
                    );
                }))
            }
            Request::CountResiduals(tree, digits) => {
                let holdout = fit.job.holdout;
                Answer::Counts(fit.sum_by_leaf(data, tree, 1 << digits.bits, |block, state, counts| {
                    let scores = state.thinned.as_ref().unwrap_or(&state.scores);
                    digits.count(block, holdout, &scores[0], state.leaves.found(), counts);
                }))
            }
            Request::Begin(_) => return out_of_step(),
        }))
    }

    /// A shard that waits for a fit to begin.
    pub fn new(data: Dataset) -> Self {
        Self { data, fit: None }
    }

    fn begin(&mut self, job: &Job) -> Result<[LabelSums; 2]> {
        self.fit = None;
        let (data, classes) = (&self.data, self.data.encoding().target.class_count());
        let outputs = job.loss.objective.outputs(classes);
        let tables = CellSummer::bytes(data.encoding().listing.cells as usize);
        let bytes = data.rows() * row_bytes(outputs, job.is_dart) + tables;
        let reservation = data.memory().reserve(bytes, "a fit's scores and gradients")?;
        let state = |block: &Block| BlockState {
            scores: vec![vec![0.0; block.rows()]; outputs],
            thinned: None,
            gradients: vec![vec![[0.0; 2]; block.rows()]; outputs],
            nodes: NodeRows::default(),
            sample: Sample::default(),
            leaves: Leaves::default(),
            knows_leaves: false,
        };
        self.fit = Some(Fit {
            job: job.clone(),
            outputs,
            blocks: data.blocks().par_iter().map(state).collect(),
            growing: None,
            cell_summer: CellSummer::default(),
            base: Vec::new(),
            trees: Vec::new(),
            samples_memory: data.memory().nothing(),
            _reservation: reservation,
        });

        let empty = || [LabelSums::new(classes), LabelSums::new(classes)];
        let sums = data.blocks().par_iter().fold(empty, |mut sums, block| {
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

    /// What a far learner gets in place of the sinks of a local one.
    fn grow(&mut self, moves: &Moves, nodes: &[u32]) -> Result<Histograms> {
        let root = self.move_rows(moves)?;
        let (dense, listed) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        self.sum_histograms(nodes, &|feature, fill| {
            let (mut all, mut sums) = (Vec::new(), BinSums::default());
            for place in 0..nodes.len() {
                fill(place, &mut sums);
                sums.append_to(&mut all);
            }
            lock(&dense).push((feature as u32, Packed(all)))
        });
        self.sum_cells(nodes, &|place, cells| lock(&listed).push((place, Packed(cells))));
        let (mut dense, mut listed) = (unwrap_lock(dense), unwrap_lock(listed));
        dense.sort_unstable_by_key(|entry| entry.0);
        listed.sort_unstable_by_key(|entry| entry.0);
        Ok(Histograms { root, dense, listed: listed.into_iter().map(|entry| entry.1).collect() })
    }

    /// At a tree's start, returns the root's sums if listed features will need them.
    pub(super) fn move_rows(&mut self, moves: &Moves) -> Result<Option<Sum>> {
        let (data, Some(fit)) = (&self.data, &mut self.fit) else { return out_of_step() };
        let divisions = match moves {
            Moves::Start(start) => return fit.start_tree(data, start),
            Moves::Divide(divisions) => divisions,
        };
        let is_sampled = fit.growing.as_ref().is_some_and(|growing| growing.0.importance.is_some());
        let routes = Vec::from_iter(
            divisions.iter().map(|division| locate(data, division.feature as usize, division.rule.test())),
        );
        let work = fit.blocks.iter_mut().zip(data.blocks());
        spread(work, <(Bins, Vec<u16>)>::default, |(expanded, spare), (state, block)| {
            let (columns, lists) = if is_sampled {
                (&state.sample.columns, &state.sample.lists)
            } else {
                (&block.columns, &block.lists)
            };
            for (division, (origin, test)) in divisions.iter().zip(&routes) {
                let column = match origin {
                    Origin::Column(column) => &columns[*column],
                    Origin::Listed(listed) => {
                        lists.expand_for(
                            state.nodes.rows(division.node).ids(),
                            listed,
                            block.rows(),
                            expanded,
                        );
                        &*expanded
                    }
                };
                state.nodes.divide(division, column, test, spare);
            }
        });
        Ok(None)
    }

    pub(super) fn rows_in(&self, node: u32) -> usize {
        self.fit.iter().flat_map(|fit| &fit.blocks).map(|state| state.nodes.count(node)).sum()
    }

    pub(super) fn sum_histograms(&self, nodes: &[u32], sink: &Sink) {
        if let Some(fit @ Fit { growing: Some((_, summer)), .. }) = &self.fit {
            summer.sum(self.data.layout(), &fit.sources(&self.data), nodes, sink);
        }
    }

    pub(super) fn sum_cells(&self, nodes: &[u32], sink: &CellSink) {
        let listing = &self.data.encoding().listing;
        if let Some(fit @ Fit { growing: Some((start, _)), .. }) =
            self.fit.as_ref().filter(|_| listing.cells > 0)
        {
            fit.cell_summer.sum(listing.cells as usize, start.scale, &fit.sources(&self.data), nodes, sink);
        }
    }

    pub(super) fn data(&self) -> &Dataset {
        &self.data
    }
}

impl Fit {
    fn advance(&mut self, data: &Dataset, Advance { base, trees, mix }: &Advance) -> RoundSums {
        if let Some(base) = base {
            (self.base, self.trees) = (base.clone(), Vec::new());
        }
        let mut first = self.trees.len();
        self.trees.par_extend(trees.par_iter().map(|tree| (tree.clone(), 1.0, Placed::new(tree, data))));
        let mut dropped = vec![false; self.trees.len()];
        for (number, &(weight, is_dropped)) in
            (0..self.trees.len()).rev().zip(mix.iter().flat_map(|mix| mix.trees.iter().rev()))
        {
            let (tree, old_weight, placed) = &mut self.trees[number];
            let is_reweighted = std::mem::replace(old_weight, weight) != weight;
            if is_reweighted {
                *placed = Placed::new(&tree.scaled(weight), data);
            }
            dropped[number] = is_dropped;
            // Float sums cannot be corrected exactly, so they are made again.
            if (is_reweighted || is_dropped) && number < first {
                first = 0;
            }
        }
        let restarts = base.is_some() || self.job.is_dart && first == 0;
        let Self { job, outputs, blocks, base, trees, .. } = self;
        let add_trees = |block: &Block, state: &mut BlockState, (spare, leaves): &mut (Vec<Bins>, Leaves)| {
            if restarts {
                Forest::start_scores(base, &block.margins, &mut state.scores);
            }
            state.thinned = dropped.contains(&true).then(|| state.scores.clone());
            let knows_last = std::mem::take(&mut state.knows_leaves) && !restarts;
            for (number, (_, _, placed)) in trees.iter().enumerate().skip(first) {
                let leaves = if knows_last && number + 1 == trees.len() {
                    state.leaves.found()
                } else {
                    placed.find(block, spare, leaves);
                    leaves.found()
                };
                placed.walk.add_values(leaves, &mut state.scores[placed.output]);
                if let Some(thinned) = state.thinned.as_mut().filter(|_| !dropped[number]) {
                    placed.walk.add_values(leaves, &mut thinned[placed.output]);
                }
            }
        };
        let (center, empty) = (data.encoding().target.center, || RoundSums::new(job, *outputs));
        let mut group_sums = empty();
        if job.uses_groups() {
            let work = blocks.iter_mut().zip(data.blocks());
            spread(work, Default::default, |scratch, (state, block)| add_trees(block, state, scratch));
            group_sums = assess_groups(job, data, blocks);
        }
        let work = blocks.iter_mut().zip(data.blocks());
        let sums = spread(
            work,
            || (empty(), Default::default()),
            |(sums, scratch), (state, block)| {
                if !job.uses_groups() {
                    add_trees(block, state, scratch);
                }
                assess_rows(job, center, block, state, sums);
            },
        );
        let sums = sums.into_iter().map(|(sums, _)| sums).fold(group_sums, RoundSums::merged);
        if !self.job.is_dart {
            self.trees.clear();
        }
        sums
    }

    fn start_tree(&mut self, data: &Dataset, start: &TreeStart) -> Result<Option<Sum>> {
        let mut wanted = vec![start.features.is_none(); data.encoding().encoder.features.len()];
        start.features.iter().flatten().for_each(|&feature| wanted[feature as usize] = true);
        let summer = Summer::new(data, start.scale, wanted, self.growing.take().map(|growing| growing.1));
        let (columns, holdout) = (summer.columns(), self.job.holdout);
        let work = self.blocks.iter_mut().zip(data.blocks());
        spread(work, Default::default, |scratch, (state, block)| {
            state.start_tree(block, holdout, start, &columns, scratch)
        });
        self.growing = Some((start.clone(), summer));
        let bytes = self.blocks.iter().map(|state| state.sample.bytes() + state.leaves.bytes()).sum();
        self.samples_memory.resize(bytes, "the sample that splits are chosen from")?;

        let total = |source: Source| -> Sum {
            source
                .nodes
                .rows(0)
                .ids()
                .iter()
                .map(|&row| start.scale.round(source.gradients[usize::from(row)]))
                .sum()
        };
        let has_lists = data.encoding().listing.cells > 0;
        Ok(has_lists.then(|| self.sources(data).into_par_iter().map(total).sum()))
    }

    fn sources<'a>(&'a self, data: &'a Dataset) -> Vec<Source<'a>> {
        let Some((start, _)) = &self.growing else { return Vec::new() };
        let source = |(state, block): (&'a BlockState, &'a Block)| {
            let (nodes, Sample { columns, lists, gradients }) = (&state.nodes, &state.sample);
            match start.importance {
                Some(_) => Source { columns, lists, gradients, nodes },
                None => Source {
                    columns: &block.columns,
                    lists: &block.lists,
                    gradients: &state.gradients[start.output],
                    nodes,
                },
            }
        };
        self.blocks.iter().zip(data.blocks()).map(source).collect()
    }

    /// Has `add` fill `width` sums for each leaf of the tree that was last grown.
    fn sum_by_leaf<T: Copy + Default + Send + AddAssign>(
        &mut self,
        data: &Dataset,
        tree: &Tree,
        width: usize,
        add: impl Fn(&Block, &BlockState, &mut [T]) + Sync,
    ) -> Packed<T> {
        let placed = Placed::new(tree, data);
        let empty = || vec![T::default(); placed.walk.leaf_count() * width];
        let work = self.blocks.iter_mut().zip(data.blocks());
        let sums = spread(
            work,
            || (Packed(empty()), <(Vec<Bins>, Leaves)>::default()),
            |(sums, (spare, leaves)), (state, block)| {
                if !std::mem::replace(&mut state.knows_leaves, true) {
                    placed.find(block, spare, leaves);
                    state.leaves.trade(leaves);
                }
                add(block, state, &mut sums.0);
            },
        );
        let add_up = |mut sums: Packed<T>, other| {
            sums.add(&other);
            sums
        };
        sums.into_par_iter().map(|(sums, _)| sums).reduce_with(add_up).unwrap_or_else(|| Packed(empty()))
    }
}

impl BlockState {
    fn start_tree(
        &mut self,
        block: &Block,
        holdout: Holdout,
        start: &TreeStart,
        columns: &[usize],
        (marks, selection): &mut (Vec<bool>, Selection),
    ) {
        self.knows_leaves = false;
        if holdout == Holdout::Nothing && start.subsample.is_none() && start.importance.is_none() {
            return self.nodes.start(block.rows(), None);
        }
        let gradients = &self.gradients[start.output];
        marks.resize(block.rows(), false);
        vectorized(
            #[inline(always)]
            || {
                if let Some(importance) = start.importance {
                    // Rows that are held out have no gradient, and so no chance.
                    for ((mark, &key), &gradient) in marks.iter_mut().zip(&block.keys).zip(gradients) {
                        *mark = importance.picks(key, gradient);
                    }
                } else {
                    holdout.mark(block, 0..block.rows(), marks);
                    marks.iter_mut().for_each(|mark| *mark = !*mark);
                }
                if let Some(lottery) = start.subsample {
                    marks.iter_mut().zip(&block.keys).for_each(|(mark, &key)| *mark &= lottery.picks(key));
                }
            },
        );
        let Some(importance) = start.importance else { return self.nodes.start(block.rows(), Some(marks)) };
        selection.mark(marks);
        self.sample.take(block, gradients, selection, importance, columns);
        self.nodes.start(self.sample.gradients.len(), None);
    }
}
