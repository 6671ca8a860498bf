//! Summing the histograms of some nodes over a shard's blocks, on all threads.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::fixed_point::{Histogram, Plane, Scale, Sum};
use super::node_rows::NodeRows;
use crate::dataset::{Layout, Lists};
use crate::kernels::histogram::{Ahead, PANEL, accumulate};
use crate::kernels::{Bins, Rows, vectorized};
use crate::objective::Gradient;
use crate::sync::lock;

/// The most cells that a thread sums into at once, unless a single panel has more.
const MAX_CELLS: usize = 1 << 17;

/// Receives a feature's histogram for each node. It is called from many threads.
pub(super) type Sink<'a> = dyn Fn(usize, Vec<Histogram>) + Sync + 'a;

/// A block as the growing tree sees it.
pub(super) struct Source<'a> {
    pub columns: &'a [Bins],
    pub lists: &'a Lists,
    pub gradients: &'a [Gradient],
    pub nodes: &'a NodeRows,
}

/// Columns that are summed in one pass over the rows.
struct Panel {
    columns: Vec<usize>,
    /// Cells per column.
    stride: usize,
}

impl Panel {
    fn cells(&self) -> usize {
        self.columns.len() * self.stride
    }
}

/// Sums the histograms of one tree at a time.
pub(super) struct Summer {
    scale: Scale,
    /// By feature.
    wanted: Vec<bool>,
    panels: Vec<Panel>,
    /// Buffers between uses, since fresh pages cost more than the sums of a small node.
    idle: Mutex<Vec<Partial>>,
}

/// One thread's sums for a run of panels. Both arrays go by node, panel, column and code.
#[derive(Default)]
struct Partial {
    cells: Vec<i64>,
    /// Where a node's cells are emptied before they could overflow. Empty until then.
    spilled: Vec<Vec<Sum>>,
    words: Vec<i64>,
}

/// Rows of one node that can be added without overflow.
struct Piece<'a> {
    node: usize,
    rows: Rows<'a>,
    words: Range<usize>,
    spill_first: bool,
}

impl Summer {
    pub fn new(layout: &Layout, scale: Scale, wanted: Vec<bool>, previous: Option<Self>) -> Self {
        let codes = |column: &usize| layout.columns[*column].codes;
        let used = (0..layout.columns.len())
            .filter(|&column| layout.columns[column].members.iter().any(|m| wanted[m.feature]));
        let (narrow, mut wide): (Vec<usize>, Vec<usize>) =
            used.partition(|column| Bins::width(codes(column)) == 1);
        wide.sort_by_key(codes);
        let panel = |columns: &[usize]| Panel {
            columns: columns.to_vec(),
            stride: columns.iter().map(codes).fold(256, usize::max),
        };
        let panels = narrow.chunks(PANEL).chain(wide.chunks(PANEL / 2)).map(panel).collect();
        Self { scale, wanted, panels, idle: previous.map(|previous| previous.idle).unwrap_or_default() }
    }

    /// The stored columns that the tree needs.
    pub fn columns(&self) -> Vec<usize> {
        self.panels.iter().flat_map(|panel| &panel.columns).copied().collect()
    }

    pub fn sum(&self, layout: &Layout, sources: &[Source], nodes: &[u32], sink: &Sink) {
        let threads = rayon::current_num_threads();
        let rows: usize = sources
            .iter()
            .map(|source| nodes.iter().map(|&node| source.nodes.count(node)).sum::<usize>())
            .sum();
        // Threads that share a panel each need cells of their own, which pays only for many rows.
        let is_short = rows < 1024 * nodes.len() * threads;
        let cells = self.panels.iter().map(Panel::cells).sum::<usize>() * nodes.len();
        let runs = cells.div_ceil(MAX_CELLS).max(if is_short { threads } else { 1 });
        let runs = Vec::from_iter(self.panels.chunks(self.panels.len().div_ceil(runs).max(1)));
        let shares_runs = !is_short && runs.len() < 4 * threads;
        let helpers = if shares_runs { 4 * threads / runs.len().max(1) } else { threads / runs.len().max(1) };
        let helpers = helpers.min(threads).min(sources.len()).max(1);
        runs.par_iter().with_max_len(1).for_each(|panels| {
            let mut partials = Vec::new();
            for &plane in self.scale.planes() {
                let next_source = AtomicUsize::new(0);
                let claimed =
                    || std::iter::from_fn(|| sources.get(next_source.fetch_add(1, Ordering::Relaxed)));
                let help = |_| Some((plane, self.sum_sources(plane, panels, nodes, claimed())?));
                partials.par_extend((0..helpers).into_par_iter().with_max_len(1).filter_map(help));
            }
            self.deliver(layout, panels, nodes.len(), &partials, sink);
            lock(&self.idle).extend(partials.into_iter().map(|(_, partial)| partial));
        });
    }

    /// Returns `None` if other threads have taken all the sources.
    fn sum_sources<'a>(
        &self,
        plane: Plane,
        panels: &[Panel],
        nodes: &[u32],
        sources: impl Iterator<Item = &'a Source<'a>>,
    ) -> Option<Partial> {
        let mut sources = sources.peekable();
        sources.peek()?;
        let node_cells: usize = panels.iter().map(Panel::cells).sum();
        let mut partial = lock(&self.idle).pop().unwrap_or_default();
        partial.cells.clear();
        partial.cells.resize(nodes.len() * node_cells, 0);
        partial.spilled.resize(nodes.len(), Vec::new());
        partial.spilled.iter_mut().for_each(Vec::clear);
        let mut loads = vec![Sum::default(); nodes.len()];
        for source in sources {
            let pieces = self.gather(plane, source, nodes, &mut loads, &mut partial.words);
            let mut start = 0;
            for (number, panel) in panels.iter().enumerate() {
                let columns = Vec::from_iter(panel.columns.iter().map(|&column| &source.columns[column]));
                let next = panels.get(number + 1).map_or(&[][..], |next| &next.columns);
                let mut ahead = Ahead::new(next.iter().map(|&column| &source.columns[column]));
                for piece in &pieces {
                    let cells = &mut partial.cells[piece.node * node_cells + start..][..panel.cells()];
                    if piece.spill_first {
                        let spilled = &mut partial.spilled[piece.node];
                        spilled.resize(node_cells, Sum::default());
                        vectorized(
                            #[inline(always)]
                            || plane.decode_into(cells, &mut spilled[start..]),
                        );
                        cells.fill(0);
                    }
                    accumulate(piece.rows, &partial.words[piece.words.clone()], &columns, cells, &mut ahead);
                }
                start += panel.cells();
            }
        }
        Some(partial)
    }

    /// Lines up the words of the nodes' rows, once for all panels. `loads` bounds each node's cells.
    fn gather<'a>(
        &self,
        plane: Plane,
        source: &Source<'a>,
        nodes: &[u32],
        loads: &mut [Sum],
        words: &mut Vec<i64>,
    ) -> Vec<Piece<'a>> {
        words.resize(words.len().max(source.gradients.len()), 0);
        let (mut pieces, mut first) = (Vec::with_capacity(nodes.len()), 0);
        for (node, rows) in nodes.iter().map(|&node| source.nodes.rows(node)).enumerate() {
            let count = rows.ids().len();
            let words = &mut words[first..first + count];
            rows.gather(source.gradients, bytemuck::must_cast_slice_mut(words));
            vectorized(
                #[inline(always)]
                || {
                    plane.encode(self.scale, words);
                    let (mut done, mut step) = (0, count);
                    while done < count {
                        let end = count.min(done + step);
                        let load = plane.load(&words[done..end]);
                        if !Plane::can_hold(load) && step > 1 {
                            step = step.div_ceil(2);
                            continue;
                        }
                        let spill_first = !Plane::can_hold(loads[node] + load);
                        loads[node] = if spill_first { load } else { loads[node] + load };
                        pieces.push(Piece {
                            node,
                            rows: rows.slice(done..end),
                            words: first + done..first + end,
                            spill_first,
                        });
                        done = end;
                    }
                },
            );
            first += count;
        }
        pieces
    }

    /// Joins the threads' sums column by column, and hands each feature's to `sink`.
    fn deliver(
        &self,
        layout: &Layout,
        panels: &[Panel],
        nodes: usize,
        partials: &[(Plane, Partial)],
        sink: &Sink,
    ) {
        let (mut starts, mut node_cells) = (Vec::new(), 0);
        for panel in panels {
            starts.extend(
                panel
                    .columns
                    .iter()
                    .enumerate()
                    .map(|(place, &column)| (column, node_cells + place * panel.stride)),
            );
            node_cells += panel.cells();
        }
        starts.into_par_iter().for_each(|(column, start)| {
            let column = &layout.columns[column];
            let join = |node: usize| {
                let mut sums: Histogram = bytemuck::zeroed_vec(column.codes);
                vectorized(
                    #[inline(always)]
                    || {
                        for (plane, partial) in partials {
                            plane.decode_into(&partial.cells[node * node_cells + start..], &mut sums);
                            for (sum, &spilled) in
                                sums.iter_mut().zip(partial.spilled[node].get(start..).unwrap_or_default())
                            {
                                *sum += spilled;
                            }
                        }
                    },
                );
                sums
            };
            let by_code = Vec::from_iter((0..nodes).map(join));
            for member in column.members.iter().filter(|member| self.wanted[member.feature]) {
                let Some(bin_of_code) = &member.bin_of_code else { return sink(member.feature, by_code) };
                let unpack = |by_code: &Histogram| {
                    let mut sums = vec![Sum::default(); member.bins];
                    by_code.iter().zip(bin_of_code).for_each(|(&sum, &bin)| sums[usize::from(bin)] += sum);
                    sums
                };
                sink(member.feature, by_code.iter().map(unpack).collect());
            }
        });
    }
}
