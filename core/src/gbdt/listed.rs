//! Histograms of listed features, which hold only the cells that rows are in.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::fixed_point::{Scale, Sum};
use super::lineup::Source;
use crate::kernels::{prefetch_all, roomy_filled};
use crate::spread::PerThread;

/// Past this many cells, a thread's table holds only a span of them at a time.
const TABLE_CELLS: usize = 1 << 19;

/// The sums of one node's rows in one cell. Lists of these are in order of cell.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cell {
    pub cell: u64,
    pub sum: Sum,
}

/// Receives a node's place among those asked for, and its cells. It is called from many threads.
pub(super) type CellSink<'a> = dyn Fn(usize, Vec<Cell>) + Sync + 'a;

#[derive(Default)]
pub(super) struct CellSummer(PerThread<Table>);

/// A sum for every cell of a span, and a bit for whether it may have changed. All are zero between uses.
#[derive(Default)]
struct Table {
    sums: Vec<Sum>,
    touched: Vec<u64>,
}

impl CellSummer {
    /// The memory that the tables for `cells` cells take.
    pub fn bytes(cells: usize) -> usize {
        rayon::current_num_threads() * span(cells) * size_of::<Sum>()
    }

    pub fn sum(&self, cells: usize, scale: Scale, sources: &[Source], nodes: &[u32], sink: &CellSink) {
        let rows_in = |node: u32| sources.iter().map(|source| source.nodes.count(node)).sum::<usize>();
        let rows = nodes.iter().map(|&node| rows_in(node)).sum::<usize>().max(1);
        nodes.par_iter().with_max_len(1).enumerate().for_each(|(place, &node)| {
            // A node gets threads by its share of the rows.
            let threads = (rayon::current_num_threads() * rows_in(node)).div_ceil(rows).max(1);
            let sum_span = |first: usize| {
                let parts = sources.par_chunks(sources.len().div_ceil(threads).max(1));
                let parts = parts
                    .map(|sources| self.sum_node(first..first + span(cells), cells, scale, sources, node));
                parts.reduce_with(|own, other| add_cells(&own, &other)).unwrap_or_default()
            };
            let firsts = (0..cells).into_par_iter().step_by(span(cells)).with_max_len(1);
            let mut spans: Vec<_> = firsts.map(sum_span).collect();
            sink(place, if spans.len() == 1 { spans.remove(0) } else { spans.concat() });
        });
    }

    fn sum_node(
        &self,
        span: Range<usize>,
        cells: usize,
        scale: Scale,
        sources: &[Source],
        node: u32,
    ) -> Vec<Cell> {
        let Table { sums, touched } = &mut *self.0.own();
        if sums.len() != span.len() {
            (*sums, *touched) = (roomy_filled(Sum::default(), span.len()), vec![0; span.len() / 64]);
        }
        let expected =
            |source: &Source| source.lists.len() * source.nodes.count(node) / source.gradients.len().max(1);
        // Noting each cell costs more than looking at them all, once each has a few entries.
        let is_thin = sources.iter().map(expected).sum::<usize>() < 2 * cells;
        for Source { lists, gradients, nodes, .. } in sources {
            let rows = nodes.rows(node).ids();
            for (place, &row) in rows.iter().enumerate() {
                rows.get(place + 4).into_iter().for_each(|&later| prefetch_all(lists.of_row(later)));
                let sum = scale.round(gradients[usize::from(row)]);
                let mut own = lists.of_row(row);
                if span.len() < cells {
                    let before = |bound: usize| own.partition_point(|&cell| (cell as usize) < bound);
                    own = &own[before(span.start)..before(span.end)];
                }
                for cell in own.iter().map(|&cell| cell as usize - span.start) {
                    sums[cell] += sum;
                    if is_thin {
                        touched[cell / 64] |= 1 << (cell % 64);
                    }
                }
            }
        }
        if !is_thin {
            for (bits, sums) in touched.iter_mut().zip(sums.as_chunks::<64>().0) {
                *bits =
                    sums.iter().rfold(0, |bits, sum| bits << 1 | u64::from(sum.gradient | sum.hessian != 0));
            }
        }
        let mut found = Vec::with_capacity(touched.iter().map(|bits| bits.count_ones() as usize).sum());
        for (word, bits) in touched.iter_mut().enumerate() {
            while *bits != 0 {
                found.push(Cell {
                    cell: (span.start + 64 * word) as u64 + u64::from(bits.trailing_zeros()),
                    sum: Sum::default(),
                });
                *bits &= *bits - 1;
            }
        }
        // In a loop of its own, many reads of the table are under way at once.
        found
            .iter_mut()
            .for_each(|cell| cell.sum = std::mem::take(&mut sums[cell.cell as usize - span.start]));
        // A cell of rows without weight may be gone from the parent's list, where its sibling looks for it.
        found.retain(|cell| cell.sum != Sum::default());
        found
    }
}

/// Each span takes a pass over the rows, so there are only enough for all tables together to be as large as one.
fn span(cells: usize) -> usize {
    let spans = cells.div_ceil(TABLE_CELLS).clamp(1, rayon::current_num_threads());
    cells.div_ceil(spans).next_multiple_of(64)
}

pub(super) fn add_cells(own: &[Cell], other: &[Cell]) -> Vec<Cell> {
    let (mut all, mut first, mut second) = (Vec::with_capacity(own.len() + other.len()), 0, 0);
    while let (Some(a), Some(b)) = (own.get(first), other.get(second)) {
        let (takes_a, takes_b) = (a.cell <= b.cell, b.cell <= a.cell);
        all.push(Cell { cell: a.cell.min(b.cell), sum: a.sum.only_if(takes_a) + b.sum.only_if(takes_b) });
        (first, second) = (first + usize::from(takes_a), second + usize::from(takes_b));
    }
    all.extend(own[first..].iter().chain(&other[second..]));
    all.shrink_to_fit();
    all
}

/// Takes the cells of some of a node's rows off the node's.
pub(super) fn subtract_cells(whole: &mut Vec<Cell>, part: &[Cell]) {
    let (mut next, mut kept) = (0, 0);
    for position in 0..whole.len() {
        let Cell { cell, mut sum } = whole[position];
        if let Some(taken) = part.get(next) {
            sum = sum - taken.sum.only_if(taken.cell == cell);
            next += usize::from(taken.cell == cell);
        }
        whole[kept] = Cell { cell, sum };
        kept += usize::from(sum.gradient | sum.hessian != 0);
    }
    whole.truncate(kept);
    whole.shrink_to_fit();
}
