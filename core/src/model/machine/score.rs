//! Scoring rows with a machine, in training and in prediction.

use std::ops::Range;

use super::Machine;
use crate::encode::IdRows;
use crate::kernels::{Lanes, fetch, vectorized};

/// The vectors of this many rows are asked for before the first is used.
const ROWS_AHEAD: usize = 32;

#[derive(Default)]
pub(crate) struct Scratch {
    /// Whether `slopes` is to hold every row's, and not just the last.
    pub keeps_slopes: bool,
    /// By row, block of lanes and view: the derivative of the table's score by the vector of an id
    /// with the value 1. In an open view, that id's own vector has yet to be taken off.
    pub slopes: Vec<Lanes>,
    terms: Vec<Term>,
    suffixes: Vec<Lanes>,
}

#[derive(Clone, Copy)]
struct Term {
    id: u32,
    place: u32,
    weight: f32,
    value: f32,
}

impl Machine {
    /// The scores of all `rows`. `margins` may be empty.
    pub fn scores(&self, rows: &IdRows, margins: &[f32], scores: &mut Vec<f32>, scratch: &mut Scratch) {
        let (count, width) = (rows.ends.len(), self.shape.blocks() * self.shape.views);
        let stride = if scratch.keeps_slopes { width } else { 0 };
        scores.resize(count, 0.0);
        scratch.slopes.resize(width.max(count * stride), Lanes::ZERO);
        scratch.suffixes.resize(self.shape.views, Lanes::ZERO);
        let Scratch { slopes, terms, suffixes, .. } = scratch;
        vectorized(
            #[inline(always)]
            || {
                for first in (0..count).step_by(ROWS_AHEAD) {
                    let some = first..count.min(first + ROWS_AHEAD);
                    let entries = rows.span(some.clone());
                    self.look_up(rows, entries.clone(), terms);
                    for row in some {
                        let own = rows.span(row..row + 1);
                        let own = &terms[own.start - entries.start..own.end - entries.start];
                        let score = self.score(own, &mut slopes[row * stride..][..width], suffixes);
                        let start = self.base + margins.get(row).copied().unwrap_or(0.0);
                        scores[row] = start + self.scale * score;
                    }
                }
            },
        );
    }

    /// By view and block of lanes, the slopes of a row without ids. In a multi-view machine an id's
    /// vector moves every score by its product with these, as its weight does. Otherwise they are zero.
    pub fn idle_slopes(&self) -> Vec<Lanes> {
        let (views, blocks) = (self.shape.views, self.shape.blocks());
        let mut slopes = vec![Lanes::ZERO; views * blocks];
        self.score(&[], &mut slopes, &mut vec![Lanes::ZERO; views]);
        (0..views * blocks).map(|at| slopes[at % blocks * views + at / blocks]).collect()
    }

    #[inline(always)]
    fn look_up(&self, rows: &IdRows, entries: Range<usize>, terms: &mut Vec<Term>) {
        let (heads, vectors, blocks) =
            (&self.table.heads.0[..], &self.table.vectors.0[..], self.shape.blocks());
        let blank = Term { id: 0, place: 0, weight: 0.0, value: 1.0 };
        terms.resize(terms.len().max(entries.len()), blank);
        for (term, &id) in terms.iter_mut().zip(&rows.ids[entries.clone()]) {
            let head = heads[id as usize];
            *term = Term { id, place: head.place, weight: head.weight, ..blank };
            fetch(vectors, head.place as usize);
        }
        for block in (2..blocks).step_by(2) {
            terms[..entries.len()].iter().for_each(|term| fetch(vectors, term.place as usize + block));
        }
        for (term, &value) in terms.iter_mut().zip(rows.values.get(entries).unwrap_or_default()) {
            (term.weight, term.value) = (term.weight * value, value);
        }
    }

    /// What the table gives one row.
    #[inline(always)]
    fn score(&self, terms: &[Term], slopes: &mut [Lanes], suffixes: &mut [Lanes]) -> f32 {
        let (shape, heads) = (&self.shape, &self.table.heads.0[..]);
        let (mut linear, mut products) = (heads[shape.bias()].weight, Lanes::ZERO);
        for block in 0..shape.blocks() {
            let (vectors, sums) =
                (&self.table.vectors.0[block..], &mut slopes[block * shape.views..][..shape.views]);
            for (view, sum) in sums.iter_mut().enumerate() {
                let offset = if shape.multiplies { heads[shape.bias() + 1 + view].place } else { 0 };
                *sum = vectors[offset as usize];
            }
            let (mut next, mut weights) = (0, 0.0);
            for run in &shape.runs {
                // Each id meets the sum of those before it, so no square has to be taken off again.
                let (mut sum, mut pairs) = (sums[run.view as usize], Lanes::ZERO);
                while next < terms.len() && terms[next].id < run.end {
                    let term = terms[next];
                    let vector = vectors[term.place as usize] * term.value;
                    pairs += vector * sum;
                    sum += vector;
                    weights += term.weight;
                    next += 1;
                }
                sums[run.view as usize] = sum;
                if shape.is_open(run.view as usize) {
                    products += pairs;
                }
            }
            if block == 0 {
                linear += weights;
            }
            products += if shape.multiplies { multiply(sums, suffixes) } else { pair(sums) };
        }
        linear + products.total()
    }
}

/// The sum over the pairs of views. Each view's sum becomes its slope.
#[inline(always)]
fn pair(sums: &mut [Lanes]) -> Lanes {
    let (mut all, mut pairs) = (sums[0], Lanes::ZERO);
    for &sum in &sums[1..] {
        pairs += sum * all;
        all += sum;
    }
    sums[0] = all;
    for sum in &mut sums[1..] {
        *sum = all - *sum;
    }
    pairs
}

/// The product of the views. Each view's sum becomes the product of the others, without a division.
#[inline(always)]
fn multiply(sums: &mut [Lanes], suffixes: &mut [Lanes]) -> Lanes {
    let (mut prefix, mut suffix) = (Lanes::ONE, Lanes::ONE);
    for (&sum, after) in sums.iter().zip(suffixes.iter_mut()).rev() {
        (*after, suffix) = (suffix, suffix * sum);
    }
    for (sum, &after) in sums.iter_mut().zip(suffixes.iter()) {
        (*sum, prefix) = (prefix * after, prefix * *sum);
    }
    prefix
}
