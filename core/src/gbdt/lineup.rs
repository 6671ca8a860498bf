//! The gradients of some nodes' rows, as words that are ready to be added to any column's cells.

use std::ops::Range;

use super::fixed_point::{Plane, Scale, Sum};
use super::node_rows::NodeRows;
use crate::dataset::Lists;
use crate::kernels::{Bins, Rows, vectorized};
use crate::objective::Gradient;

/// Rows are gathered in runs that stay in the nearest cache.
const RUN: usize = 512;

/// A block as the growing tree sees it.
pub(super) struct Source<'a> {
    pub columns: &'a [Bins],
    pub lists: &'a Lists,
    pub gradients: &'a [Gradient],
    pub nodes: &'a NodeRows,
}

/// Of one or a few blocks. It goes by node, so that a node's cells stay in cache across the blocks.
pub(super) struct Lineup<'a> {
    pub words: Vec<i64>,
    pub pieces: Vec<Piece<'a>>,
}

/// Rows of one node and block that can be added without overflow.
pub(super) struct Piece<'a> {
    /// Its place among the nodes that are summed.
    pub node: usize,
    pub columns: &'a [Bins],
    pub rows: Rows<'a>,
    pub words: Range<usize>,
    pub load: Sum,
}

impl Source<'_> {
    pub fn count(sources: &[Self], nodes: &[u32]) -> usize {
        sources.iter().flat_map(|source| nodes.iter().map(|&node| source.nodes.count(node))).sum()
    }
}

impl<'a> Lineup<'a> {
    /// `words` is a buffer to use.
    pub fn new(
        plane: Plane,
        scale: Scale,
        sources: &[Source<'a>],
        nodes: &[u32],
        mut words: Vec<i64>,
    ) -> Self {
        words.resize(words.len().max(Source::count(sources, nodes)), 0);
        let mut lineup = Self { words, pieces: Vec::with_capacity(nodes.len() * sources.len()) };
        let (mut buffer, mut first) = ([[0.0; 2]; RUN], 0);
        for (place, &node) in nodes.iter().enumerate() {
            for source in sources {
                let (rows, mut load) = (source.nodes.rows(node), Sum::default());
                let words = first..first + rows.ids().len();
                for (number, run) in lineup.words[words.clone()].chunks_mut(RUN).enumerate() {
                    let gradients =
                        rows.slice(number * RUN..number * RUN + run.len()).of(source.gradients, &mut buffer);
                    load += vectorized(
                        #[inline(always)]
                        || plane.encode(scale, gradients, run),
                    );
                }
                first = words.end;
                lineup.push(plane, Piece { node: place, columns: source.columns, rows, words, load });
            }
        }
        lineup
    }

    /// Halves `piece` until its parts fit a cell.
    fn push(&mut self, plane: Plane, piece: Piece<'a>) {
        let count = piece.words.len();
        if count <= 1 || Plane::can_hold(piece.load) {
            return self.pieces.extend((count > 0).then_some(piece));
        }
        for half in [0..count / 2, count / 2..count] {
            let words = piece.words.start + half.start..piece.words.start + half.end;
            let load = vectorized(
                #[inline(always)]
                || plane.load(&self.words[words.clone()]),
            );
            self.push(plane, Piece { rows: piece.rows.slice(half), words, load, ..piece });
        }
    }
}
