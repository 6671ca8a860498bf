//! Histograms of listed features, which hold only the cells that rows are in.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::fixed_point::{Scale, Sum};
use super::lineup::Source;
use crate::sync::lock;

/// The sums of one node's rows in one cell. Lists of these are in order of cell.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cell {
    pub cell: u64,
    pub sum: Sum,
}

/// Receives a node's place among those asked for, and its cells. It is called from many threads.
pub(super) type CellSink<'a> = dyn Fn(usize, Vec<Cell>) + Sync + 'a;

/// Tables with a sum for every cell, all zero between uses.
#[derive(Default)]
pub(super) struct CellSummer(Mutex<Vec<Vec<Sum>>>);

impl CellSummer {
    pub fn sum(&self, cells: usize, scale: Scale, sources: &[Source], nodes: &[u32], sink: &CellSink) {
        let rows_in = |node: u32| sources.iter().map(|source| source.nodes.count(node)).sum::<usize>();
        let rows = nodes.iter().map(|&node| rows_in(node)).sum::<usize>().max(1);
        nodes.par_iter().with_max_len(1).enumerate().for_each(|(place, &node)| {
            // A node gets threads by its share of the rows.
            let threads = (rayon::current_num_threads() * rows_in(node)).div_ceil(rows).max(1);
            let parts = sources.par_chunks(sources.len().div_ceil(threads).max(1));
            let parts = parts.map(|sources| self.sum_node(cells, scale, sources, node));
            sink(place, parts.reduce_with(|own, other| add_cells(&own, &other)).unwrap_or_default());
        });
    }

    fn sum_node(&self, cells: usize, scale: Scale, sources: &[Source], node: u32) -> Vec<Cell> {
        let (mut sums, mut entries) = (lock(&self.0).pop().unwrap_or_else(|| bytemuck::zeroed_vec(cells)), 0);
        for source in sources {
            for &row in source.nodes.rows(node).ids() {
                let (sum, cells) =
                    (scale.round(source.gradients[usize::from(row)]), source.lists.of_row(row));
                cells.iter().for_each(|&cell| sums[cell as usize] += sum);
                entries += cells.len();
            }
        }
        let (mut found, mut count) = (bytemuck::zeroed_vec::<Cell>(cells.min(entries) + 1), 0);
        let mut collect = |cell: usize| {
            let sum = std::mem::take(&mut sums[cell]);
            found[count] = Cell { cell: cell as u64, sum };
            count += usize::from(sum.gradient | sum.hessian != 0);
        };
        let is_thin = 16 * entries < cells;
        if is_thin {
            for source in sources {
                let rows = source.nodes.rows(node).ids().iter();
                rows.flat_map(|&row| source.lists.of_row(row)).for_each(|&cell| collect(cell as usize));
            }
        } else {
            (0..cells).for_each(collect);
        }
        lock(&self.0).push(sums);
        found.truncate(count);
        if is_thin {
            found.sort_unstable_by_key(|cell| cell.cell);
        }
        found
    }
}

pub(super) fn add_cells(own: &[Cell], other: &[Cell]) -> Vec<Cell> {
    let (mut all, mut first, mut second) = (Vec::with_capacity(own.len() + other.len()), 0, 0);
    while let (Some(a), Some(b)) = (own.get(first), other.get(second)) {
        let (takes_a, takes_b) = (a.cell <= b.cell, b.cell <= a.cell);
        all.push(Cell { cell: a.cell.min(b.cell), sum: a.sum.only_if(takes_a) + b.sum.only_if(takes_b) });
        (first, second) = (first + usize::from(takes_a), second + usize::from(takes_b));
    }
    all.extend(own[first..].iter().chain(&other[second..]));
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
}
