//! Histograms of listed features: only the cells that rows are in, a stripe of features at a time.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::fixed_point::{Scale, Sum};
use super::histograms::Source;
use crate::dataset::Listing;

/// The sums of one node's rows in one cell.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cell {
    /// The node's place among those asked for.
    pub node: u32,
    pub cell: u32,
    pub sum: Sum,
}

/// Receives a stripe's number and its cells, by node and cell. It is called from many threads.
pub(super) type CellSink<'a> = dyn Fn(usize, &[Cell]) + Sync + 'a;

pub(super) fn sum_cells(listing: &Listing, scale: Scale, sources: &[Source], nodes: &[u32], sink: &CellSink) {
    // Rows of other nodes go to one more place, which is cheaper than a branch on each entry.
    let places_of = |source: &Source| {
        let mut places = vec![nodes.len() as u16; source.gradients.len()];
        for (place, &node) in nodes.iter().enumerate() {
            source.nodes.rows(node).ids().iter().for_each(|&row| places[usize::from(row)] = place as u16);
        }
        places
    };
    let places: Vec<Vec<u16>> = sources.par_iter().map(places_of).collect();
    let stripes = (0..listing.stripes.len()).into_par_iter();
    stripes.for_each_init(<(Vec<Sum>, Vec<Cell>)>::default, |(sums, found), stripe| {
        let cells = listing.cells(stripe);
        // Each use leaves the sums at zero.
        sums.resize(sums.len().max((nodes.len() + 1) * cells.len()), Sum::default());
        for (source, places) in sources.iter().zip(&places) {
            for (cell, row) in source.lists.within(cells.clone()) {
                let row = usize::from(row);
                sums[usize::from(places[row]) * cells.len() + (cell - cells.start) as usize] +=
                    scale.round(source.gradients[row]);
            }
        }
        found.clear();
        for (node, sums) in sums.chunks_mut(cells.len()).take(nodes.len()).enumerate() {
            let (mut count, mut kept) = (0, [Cell::zeroed(); 65]);
            for (first, sums) in cells.clone().step_by(64).zip(sums.chunks_mut(64)) {
                for (cell, sum) in (first..).zip(sums) {
                    kept[count % 65] = Cell { node: node as u32, cell, sum: std::mem::take(sum) };
                    count += usize::from(kept[count % 65].sum != Sum::default());
                }
                found.extend_from_slice(&kept[..std::mem::take(&mut count)]);
            }
        }
        sums[nodes.len() * cells.len()..][..cells.len()].fill(Sum::default());
        sink(stripe, found);
    });
}

/// Adds two lists of cells that are in order.
pub(super) fn merge_cells(own: &[Cell], other: &[Cell]) -> Vec<Cell> {
    let mut all = [own, other].concat();
    all.sort_by_key(|cell| (cell.node, cell.cell));
    all.dedup_by(|later, first| {
        let is_same = (later.node, later.cell) == (first.node, first.cell);
        first.sum += if is_same { later.sum } else { Sum::default() };
        is_same
    });
    all
}
