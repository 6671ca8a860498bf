//! Summing the histograms of some nodes over a shard's blocks, on all threads.

use rayon::prelude::*;

use super::bin_sums::{BinSums, View};
use super::fixed_point::{Plane, Scale, Sum};
use super::lineup::{Lineup, Source};
use crate::Dataset;
use crate::dataset::Layout;
use crate::kernels::histogram::{Ahead, PANEL, accumulate};
use crate::kernels::{Bins, MAX_BLOCK_ROWS, vectorized};
use crate::spread::{PerThread, spread, spread_over};

/// The most cells that a thread sums into at once, unless a single panel has more.
const MAX_CELLS: usize = 1 << 17;

/// The most rows whose words are lined up for all threads at once.
const SHARED_ROWS: usize = 1 << 18;
/// Clearing and joining a node's cells for one more thread costs as much as adding this many rows.
const ROWS_PER_JOIN: usize = 300;
/// Reading a word that another thread has written costs as much as adding it to this many columns.
const COLUMNS_PER_READ: usize = 3;

/// Writes one feature's sums in the node at this place among those asked for.
pub(super) type Fill<'a> = dyn Fn(usize, &mut BinSums) + 'a;
/// Receives a feature. It is called from many threads.
pub(super) type Sink<'a> = dyn Fn(usize, &Fill) + Sync + 'a;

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

    fn bytes_in<'a>(&self, sources: &[Source<'a>]) -> impl Iterator<Item = &'a [u8]> {
        sources.iter().flat_map(|source| self.columns.iter().map(|&column| source.columns[column].narrow()))
    }
}

/// Sums the histograms of one tree at a time.
pub(super) struct Summer {
    scale: Scale,
    /// By feature.
    wanted: Vec<bool>,
    panels: Vec<Panel>,
    /// Buffers between uses, since fresh pages cost more than the sums of a small node.
    idle_cells: Idle,
    idle_words: Idle,
}

/// A buffer goes back to the thread that took it, in whose cache it is.
#[derive(Default)]
struct Idle(PerThread<Vec<Vec<i64>>>);

type Owner = Option<usize>;

/// One thread's sums for a run of panels. Both arrays go by node, panel, column and code.
struct Partial {
    plane: Plane,
    owner: Owner,
    cells: Vec<i64>,
    /// Where a node's cells are emptied before they could overflow. Empty until then.
    spilled: Vec<Vec<Sum>>,
    /// By node, a bound on its cells.
    loads: Vec<Sum>,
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
        let wide = even_parts(&wide, wide.len().div_ceil(PANEL - 1));
        let panels = even_parts(&narrow, count).chain(wide).map(panel).collect();
        let (idle_cells, idle_words) =
            previous.map(|old| (old.idle_cells, old.idle_words)).unwrap_or_default();
        Self { scale, wanted, panels, idle_cells, idle_words }
    }

    /// The stored columns that the tree needs.
    pub fn columns(&self) -> Vec<usize> {
        self.panels.iter().flat_map(|panel| &panel.columns).copied().collect()
    }

    pub fn sum(&self, layout: &Layout, sources: &[Source], nodes: &[u32], sink: &Sink) {
        if self.panels.is_empty() {
            return;
        }
        let (threads, panels, rows) =
            (rayon::current_num_threads(), self.panels.len(), Source::count(sources, nodes));
        let columns: usize = self.panels.iter().map(|panel| panel.columns.len()).sum();
        // Small blocks, such as samples, are taken several at a time.
        let groups = |most_rows: usize| {
            let held: usize = sources.iter().map(|source| source.gradients.len()).sum();
            let count = held.div_ceil(most_rows).max(1).next_multiple_of(threads);
            Vec::from_iter(even_parts(sources, count.min(sources.len())))
        };
        // Threads that share a panel each need cells of their own, but neither wait nor read others' words.
        let lost_rows = rows * (panels.next_multiple_of(threads) - panels) / panels
            + rows * threads * COLUMNS_PER_READ / columns;
        if rows <= SHARED_ROWS && lost_rows <= ROWS_PER_JOIN * nodes.len() * threads {
            self.sum_by_panels(layout, &groups(2 * MAX_BLOCK_ROWS), nodes, sink);
        } else {
            self.sum_by_blocks(layout, &groups(MAX_BLOCK_ROWS), nodes, sink);
        }
    }

    /// One thread sums each panel.
    fn sum_by_panels(&self, layout: &Layout, groups: &[&[Source]], nodes: &[u32], sink: &Sink) {
        let line_up = |&plane: &Plane| {
            let lineups =
                groups.par_iter().with_max_len(1).map(|sources| self.line_up(plane, sources, nodes));
            (plane, lineups.collect::<Vec<_>>())
        };
        let planes = Vec::from_iter(self.scale.planes().iter().map(line_up));
        let sum_panel = |_: &mut (), panel: &Panel, next: Option<usize>| {
            let panels = std::slice::from_ref(panel);
            let partials = Vec::from_iter(planes.iter().map(|(plane, lineups)| {
                let mut partial = self.partial(*plane, panels, nodes.len());
                for (number, (_, lineup)) in lineups.iter().enumerate() {
                    let coming = groups.get(number + 1).map(|sources| (panel, sources));
                    let coming = coming.or(next.map(|next| (&self.panels[next], &groups[0])));
                    partial.add(panels, lineup, |_| {
                        coming.iter().flat_map(|(panel, sources)| panel.bytes_in(sources)).collect()
                    });
                }
                partial
            }));
            column_starts(panels).for_each(|column| self.deliver(layout, column, &partials, sink));
            partials.into_iter().for_each(|partial| self.idle_cells.put(partial.owner, partial.cells));
        };
        spread_over(rayon::current_num_threads(), &self.panels, || (), sum_panel);
        for (owner, lineup) in planes.into_iter().flat_map(|(_, lineups)| lineups) {
            self.idle_words.put(owner, lineup.words);
        }
    }

    /// Several threads may sum each run of panels, each over some of the blocks.
    fn sum_by_blocks(&self, layout: &Layout, groups: &[&[Source]], nodes: &[u32], sink: &Sink) {
        let cells = nodes.len() * self.panels.iter().map(Panel::cells).sum::<usize>();
        let (threads, runs) =
            (rayon::current_num_threads(), cells.div_ceil(MAX_CELLS).min(self.panels.len()));
        let helpers = (4 * threads / runs).clamp(1, threads);
        Vec::from_iter(even_parts(&self.panels, runs)).into_par_iter().with_max_len(1).for_each(|panels| {
            let add = |partial: &mut Partial, &sources: &&[Source], next: Option<usize>| {
                let (owner, lineup) = self.line_up(partial.plane, sources, nodes);
                let next = next.map_or(&[][..], |next| groups[next]);
                partial.add(panels, &lineup, |number| {
                    let (panel, of) =
                        panels.get(number + 1).map_or((&panels[0], next), |panel| (panel, sources));
                    let gradients =
                        next.iter().flat_map(|source| even_parts(source.gradients, panels.len()).nth(number));
                    panel.bytes_in(of).chain(gradients.map(bytemuck::must_cast_slice)).collect()
                });
                self.idle_words.put(owner, lineup.words);
            };
            let sum_plane = |&plane: &Plane| {
                spread_over(helpers, groups, || self.partial(plane, panels, nodes.len()), add)
            };
            let partials = Vec::from_iter(self.scale.planes().iter().flat_map(sum_plane));
            spread(column_starts(panels), || (), |_, column| self.deliver(layout, column, &partials, sink));
            partials.into_iter().for_each(|partial| self.idle_cells.put(partial.owner, partial.cells));
        });
    }

    fn partial(&self, plane: Plane, panels: &[Panel], nodes: usize) -> Partial {
        let (owner, mut cells) = self.idle_cells.take();
        cells.clear();
        cells.resize(nodes * panels.iter().map(Panel::cells).sum::<usize>(), 0);
        Partial { plane, owner, cells, spilled: vec![Vec::new(); nodes], loads: vec![Sum::default(); nodes] }
    }

    fn line_up<'a>(&self, plane: Plane, sources: &[Source<'a>], nodes: &[u32]) -> (Owner, Lineup<'a>) {
        let (owner, words) = self.idle_words.take();
        (owner, Lineup::new(plane, self.scale, sources, nodes, words))
    }

    /// Hands `sink` each feature of the column whose cells are at `start`.
    fn deliver(&self, layout: &Layout, (column, start): (usize, usize), partials: &[Partial], sink: &Sink) {
        let (column, Some(first)) = (&layout.columns[column], partials.first()) else { return };
        let join = |node: usize, sums: &mut BinSums| join(partials, node, start..start + column.codes, sums);
        if let [member] = &column.members[..] {
            return sink(member.feature, &join);
        }
        let by_code = Vec::from_iter((0..first.loads.len()).map(|node| {
            let mut sums = BinSums::default();
            join(node, &mut sums);
            (sums.total(), sums)
        }));
        for member in column.members.iter().filter(|member| self.wanted[member.feature]) {
            sink(member.feature, &|node, sums| sums.set_member(member, &by_code[node].1, by_code[node].0));
        }
    }
}

/// Adds up the threads' sums in some of a node's cells.
fn join(partials: &[Partial], node: usize, cells: std::ops::Range<usize>, sums: &mut BinSums) {
    let own = |partial: &'_ Partial| node * (partial.cells.len() / partial.loads.len());
    let words = |number: usize| &partials[number].cells[own(&partials[number])..][cells.clone()];
    if partials.iter().all(|partial| partial.plane == Plane::Both && partial.spilled[node].is_empty())
        && Plane::can_hold(partials.iter().map(|partial| partial.loads[node]).sum())
    {
        sums.set(View::Packed(words(0)));
        return (1..partials.len()).for_each(|number| sums.add_packed(words(number)));
    }
    let sums = sums.set_zeros(cells.len());
    vectorized(
        #[inline(always)]
        || {
            for (number, partial) in partials.iter().enumerate() {
                partial.plane.decode_into(words(number), sums);
                let spilled = partial.spilled[node].get(cells.start..).unwrap_or_default();
                let sums = bytemuck::must_cast_slice_mut::<_, i64>(sums).iter_mut();
                sums.zip(bytemuck::must_cast_slice::<_, i64>(spilled))
                    .for_each(|(sum, spilled)| *sum += spilled);
            }
        },
    );
}

impl Idle {
    fn take(&self) -> (Owner, Vec<i64>) {
        (rayon::current_thread_index(), self.0.own().pop().unwrap_or_default())
    }

    fn put(&self, owner: Owner, buffer: Vec<i64>) {
        self.0.of(owner).push(buffer);
    }
}

impl Partial {
    /// While it is at each panel, it fetches what `coming` says is needed after that one.
    fn add<'a>(&mut self, panels: &[Panel], lineup: &Lineup, coming: impl Fn(usize) -> Vec<&'a [u8]>) {
        let node_cells = self.cells.len() / self.loads.len();
        let must_spill = Vec::from_iter(lineup.pieces.iter().map(|piece| {
            let load = &mut self.loads[piece.node];
            let is_full = !Plane::can_hold(*load + piece.load);
            *load = load.only_if(!is_full) + piece.load;
            is_full
        }));
        let mut start = 0;
        for (number, panel) in panels.iter().enumerate() {
            let mut ahead =
                Ahead::new(coming(number), lineup.pieces.last().map_or(0, |piece| piece.words.end));
            for (piece, &must_spill) in lineup.pieces.iter().zip(&must_spill) {
                let cells = &mut self.cells[piece.node * node_cells + start..][..panel.cells()];
                if must_spill {
                    let spilled = &mut self.spilled[piece.node];
                    spilled.resize(node_cells, Sum::default());
                    vectorized(
                        #[inline(always)]
                        || self.plane.decode_into(cells, &mut spilled[start..]),
                    );
                    cells.fill(0);
                }
                let words = &lineup.words[piece.words.clone()];
                accumulate(piece.rows, words, piece.columns, &panel.columns, cells, &mut ahead);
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
