//! Summing the histograms of some nodes over a shard's blocks, on all threads.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::fixed_point::{Plane, Scale, Sum};
use super::node_rows::NodeRows;
use crate::Dataset;
use crate::dataset::{Layout, Lists};
use crate::kernels::histogram::{Ahead, PANEL, accumulate};
use crate::kernels::{Bins, Rows, vectorized};
use crate::objective::Gradient;
use crate::sync::lock;

/// The most cells that a thread sums into at once, unless a single panel has more.
const MAX_CELLS: usize = 1 << 17;

/// The most rows whose words are lined up for all threads at once.
const SHARED_ROWS: usize = 1 << 18;
/// Clearing and joining a node's cells for one more thread costs as much as adding this many rows.
const ROWS_PER_JOIN: usize = 600;

/// Receives a feature's sums by node and bin. It is called from many threads.
pub(super) type Sink<'a> = dyn Fn(usize, &mut [Sum]) + Sync + 'a;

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
    /// By node, a bound on its cells.
    loads: Vec<Sum>,
    words: Vec<i64>,
}

/// The words of some nodes' rows in one block, lined up once for all panels.
struct Lineup<'a> {
    columns: &'a [Bins],
    words: Vec<i64>,
    pieces: Vec<Piece<'a>>,
}

/// Rows of one node that can be added without overflow.
struct Piece<'a> {
    node: usize,
    rows: Rows<'a>,
    words: Range<usize>,
    load: Sum,
}

impl Summer {
    pub fn new(data: &Dataset, scale: Scale, wanted: Vec<bool>, previous: Option<Self>) -> Self {
        let layout = data.layout();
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
        // With few rows, threads take whole panels, so each should get as many.
        let threads = if data.rows() <= SHARED_ROWS / 4 { rayon::current_num_threads() } else { 1 };
        let count = narrow.len().div_ceil(PANEL).next_multiple_of(threads).min(narrow.len());
        let panels = even_parts(&narrow, count).chain(wide.chunks(PANEL / 2)).map(panel).collect();
        Self { scale, wanted, panels, idle: previous.map(|previous| previous.idle).unwrap_or_default() }
    }

    /// The stored columns that the tree needs.
    pub fn columns(&self) -> Vec<usize> {
        self.panels.iter().flat_map(|panel| &panel.columns).copied().collect()
    }

    pub fn sum(&self, layout: &Layout, sources: &[Source], nodes: &[u32], sink: &Sink) {
        if self.panels.is_empty() {
            return;
        }
        let threads = rayon::current_num_threads();
        let rows: usize = sources
            .iter()
            .map(|source| nodes.iter().map(|&node| source.nodes.count(node)).sum::<usize>())
            .sum();
        let (panels, cells) =
            (self.panels.len(), nodes.len() * self.panels.iter().map(Panel::cells).sum::<usize>());
        // Threads that share a panel each need cells of their own, but none of them is left idle.
        let idle_rows = rows * (panels.next_multiple_of(threads) - panels) / panels;
        if rows <= SHARED_ROWS && idle_rows <= ROWS_PER_JOIN * nodes.len() * threads {
            let runs = (4 * cells).div_ceil(MAX_CELLS).max(4 * threads);
            self.sum_by_panels(layout, sources, nodes, runs.min(panels), sink);
        } else {
            self.sum_by_blocks(layout, sources, nodes, cells.div_ceil(MAX_CELLS).min(panels), sink);
        }
    }

    /// One thread sums each run of panels.
    fn sum_by_panels(&self, layout: &Layout, sources: &[Source], nodes: &[u32], runs: usize, sink: &Sink) {
        let line_up = |&plane: &Plane| {
            let lineups = sources.par_iter().map(|source| self.line_up(plane, source, nodes, Vec::new()));
            (plane, lineups.collect::<Vec<_>>())
        };
        let planes = Vec::from_iter(self.scale.planes().iter().map(line_up));
        Vec::from_iter(even_parts(&self.panels, runs)).into_par_iter().with_max_len(1).for_each(|panels| {
            let partials = Vec::from_iter(planes.iter().map(|(plane, lineups)| {
                let mut partial = self.partial(panels, nodes.len());
                for (number, lineup) in lineups.iter().enumerate() {
                    partial.add(*plane, panels, lineup, lineups.get(number + 1));
                }
                (*plane, partial)
            }));
            column_starts(panels).for_each(|column| self.deliver(layout, column, &partials, sink));
            lock(&self.idle).extend(partials.into_iter().map(|(_, partial)| partial));
        });
    }

    /// Several threads may sum each run of panels, each taking the next block when it is free.
    fn sum_by_blocks(&self, layout: &Layout, sources: &[Source], nodes: &[u32], runs: usize, sink: &Sink) {
        let threads = rayon::current_num_threads();
        let helpers = (4 * threads / runs).min(threads).min(sources.len()).max(1);
        Vec::from_iter(even_parts(&self.panels, runs)).into_par_iter().with_max_len(1).for_each(|panels| {
            let mut partials = Vec::new();
            for &plane in self.scale.planes() {
                let next_source = AtomicUsize::new(0);
                let help = |_| {
                    let mut partial = None;
                    while let Some(source) = sources.get(next_source.fetch_add(1, Ordering::Relaxed)) {
                        let partial = partial.get_or_insert_with(|| self.partial(panels, nodes.len()));
                        let lineup = self.line_up(plane, source, nodes, std::mem::take(&mut partial.words));
                        partial.add(plane, panels, &lineup, None);
                        partial.words = lineup.words;
                    }
                    Some((plane, partial?))
                };
                partials.par_extend((0..helpers).into_par_iter().with_max_len(1).filter_map(help));
            }
            let columns = Vec::from_iter(column_starts(panels));
            columns.into_par_iter().for_each(|column| self.deliver(layout, column, &partials, sink));
            lock(&self.idle).extend(partials.into_iter().map(|(_, partial)| partial));
        });
    }

    fn partial(&self, panels: &[Panel], nodes: usize) -> Partial {
        let mut partial = lock(&self.idle).pop().unwrap_or_default();
        partial.cells.clear();
        partial.cells.resize(nodes * panels.iter().map(Panel::cells).sum::<usize>(), 0);
        partial.spilled.resize(nodes, Vec::new());
        partial.spilled.iter_mut().for_each(Vec::clear);
        partial.loads.clear();
        partial.loads.resize(nodes, Sum::default());
        partial
    }

    fn line_up<'a>(
        &self,
        plane: Plane,
        source: &Source<'a>,
        nodes: &[u32],
        mut all_words: Vec<i64>,
    ) -> Lineup<'a> {
        let rows = nodes.iter().map(|&node| source.nodes.count(node)).sum();
        all_words.resize(all_words.len().max(rows), 0);
        let (mut pieces, mut first) = (Vec::with_capacity(nodes.len()), 0);
        for (node, rows) in nodes.iter().map(|&node| source.nodes.rows(node)).enumerate() {
            let count = rows.ids().len();
            let words = &mut all_words[first..first + count];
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
                        pieces.push(Piece {
                            node,
                            rows: rows.slice(done..end),
                            words: first + done..first + end,
                            load,
                        });
                        done = end;
                    }
                },
            );
            first += count;
        }
        Lineup { columns: source.columns, words: all_words, pieces }
    }

    /// Joins the threads' sums of the column whose cells are at `start`, and hands each feature's to `sink`.
    fn deliver(
        &self,
        layout: &Layout,
        (column, start): (usize, usize),
        partials: &[(Plane, Partial)],
        sink: &Sink,
    ) {
        let [(first_plane, first), others @ ..] = partials else { return };
        let (column, nodes) = (&layout.columns[column], first.loads.len());
        let mut by_code = Vec::with_capacity(nodes * column.codes);
        vectorized(
            #[inline(always)]
            || {
                for node in 0..nodes {
                    let cells = node * (first.cells.len() / nodes) + start;
                    first_plane.decode_onto(&first.cells[cells..][..column.codes], &mut by_code);
                    let sums = &mut by_code[node * column.codes..];
                    for (plane, partial) in others {
                        plane.decode_into(&partial.cells[cells..], sums);
                    }
                    for (_, partial) in partials {
                        for (sum, &spilled) in
                            sums.iter_mut().zip(partial.spilled[node].get(start..).unwrap_or_default())
                        {
                            *sum += spilled;
                        }
                    }
                }
            },
        );
        if let [member] = &column.members[..] {
            return sink(member.feature, &mut by_code);
        }
        let total = |sums: &[Sum]| sums.iter().fold(Sum::default(), |total, &sum| total + sum);
        let (totals, mut by_bin) = (Vec::from_iter(by_code.chunks(column.codes).map(total)), Vec::new());
        for member in column.members.iter().filter(|member| self.wanted[member.feature]) {
            by_bin.clear();
            by_bin.resize(nodes * member.bins, Sum::default());
            for ((by_bin, by_code), &total) in
                by_bin.chunks_mut(member.bins).zip(by_code.chunks(column.codes)).zip(&totals)
            {
                let mut rest = total;
                for &(code, bin) in &member.unusual_codes {
                    by_bin[usize::from(bin)] += by_code[usize::from(code)];
                    rest = rest - by_code[usize::from(code)];
                }
                by_bin[usize::from(member.usual_bin)] = rest;
            }
            sink(member.feature, &mut by_bin);
        }
    }
}

impl Partial {
    /// Adds a block's rows, and fetches ahead for the `next` block.
    fn add(&mut self, plane: Plane, panels: &[Panel], lineup: &Lineup, next: Option<&Lineup>) {
        let node_cells = self.cells.len() / self.loads.len();
        let must_spill = Vec::from_iter(lineup.pieces.iter().map(|piece| {
            let load = &mut self.loads[piece.node];
            let is_full = !Plane::can_hold(*load + piece.load);
            *load = load.only_if(!is_full) + piece.load;
            is_full
        }));
        let mut start = 0;
        for (number, panel) in panels.iter().enumerate() {
            let column = |place: usize| &lineup.columns[panel.columns[place % panel.columns.len()]];
            let columns: [&Bins; PANEL] = std::array::from_fn(column);
            let coming =
                panels.get(number + 1).map(|panel| (panel, lineup)).or(next.map(|next| (&panels[0], next)));
            let mut ahead = Ahead::new(
                coming
                    .iter()
                    .flat_map(|(panel, lineup)| panel.columns.iter().map(|&column| &lineup.columns[column])),
            );
            for (piece, &must_spill) in lineup.pieces.iter().zip(&must_spill) {
                let cells = &mut self.cells[piece.node * node_cells + start..][..panel.cells()];
                if must_spill {
                    let spilled = &mut self.spilled[piece.node];
                    spilled.resize(node_cells, Sum::default());
                    vectorized(
                        #[inline(always)]
                        || plane.decode_into(cells, &mut spilled[start..]),
                    );
                    cells.fill(0);
                }
                accumulate(
                    piece.rows,
                    &lineup.words[piece.words.clone()],
                    &columns[..panel.columns.len()],
                    cells,
                    &mut ahead,
                );
            }
            start += panel.cells();
        }
    }
}

/// `count` runs of `items`, whose lengths differ by at most one.
fn even_parts<T>(items: &[T], count: usize) -> impl Iterator<Item = &[T]> {
    (0..count).map(move |part| &items[part * items.len() / count..(part + 1) * items.len() / count])
}

/// Each column of `panels`, and where its cells start among a node's.
fn column_starts(panels: &[Panel]) -> impl Iterator<Item = (usize, usize)> {
    let columns = panels.iter().flat_map(|panel| panel.columns.iter().map(|&column| (column, panel.stride)));
    columns.scan(0, |end, (column, stride)| Some((column, std::mem::replace(end, *end + stride))))
}
