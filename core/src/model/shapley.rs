//! Exact Shapley values of one tree, for a block of rows at a time.
//!
//! For each feature on a leaf's path, let `z` be the share of the cover that follows the path at
//! that feature's splits, and `o` be 1 if the row does too, and otherwise 0. Shapley's weights are
//! Beta integrals, so the leaf gives feature `i` its value times the integral from 0 to 1 of
//!
//! ```text
//! (o[i] - z[i]) * product over j != i of (z[j] + t * (o[j] - z[j]))
//! ```
//!
//! That is a polynomial in `t`, which Gauss-Legendre quadrature integrates exactly. At one `t`,
//! products pass down the tree and their sums pass up, so the cost is nodes times points.

use hashbrown::HashMap;

use super::Tree;
use crate::kernels::{Bins, Test, vectorized};

/// A set of a block's rows is one `u64`.
pub(super) const BLOCK: usize = 64;
pub(super) type Lanes = [f64; BLOCK];

/// A node, and the edge that leads to it. The root stands for "no edge".
#[derive(Default)]
struct Edge {
    parent: u32,
    depth: u32,
    is_right: bool,
    /// The column that the parent tests.
    column: u32,
    /// The nearest edge above that tests the same column.
    earlier: u32,
    /// The child's share of its parent's cover, and the product of those of this column so far.
    share: f64,
    z: f64,
    /// The column and test of an inner node.
    split: Option<(u32, Test)>,
    value: f64,
}

pub(super) struct Explainer {
    /// In pre-order.
    edges: Vec<Edge>,
    /// The quadrature's points and weights.
    points: Vec<(f64, f64)>,
    depth: usize,
    /// The tree's value for a row of which nothing is known.
    pub mean: f64,
}

/// By node, the rows that follow all splits on its edge's column so far, and that edge's terms.
#[derive(Default)]
pub(super) struct Scratch {
    followers: Vec<u64>,
    turns: Vec<u64>,
    terms: Vec<Terms>,
    /// By depth.
    products: Vec<Lanes>,
    left_sums: Vec<Lanes>,
}

#[derive(Clone, Copy)]
struct Terms {
    /// One over the column's factor, for rows that follow.
    inverse: f64,
    /// What turns the product of all factors into the integrand, for those rows.
    credit: f64,
}

impl Explainer {
    pub fn new(tree: &Tree, column_of: impl Fn(u32) -> u32) -> Self {
        let mut edges = Vec::from_iter(tree.nodes.iter().map(|_| Edge { z: 1.0, ..Edge::default() }));
        let (mut reach, mut distinct) = (vec![1.0; edges.len()], vec![0; edges.len()]);
        let (mut path, mut latest, mut mean) = (Vec::<usize>::new(), HashMap::new(), 0.0);
        for (position, node) in tree.nodes.iter().enumerate() {
            if position > 0 {
                for left in path.drain(edges[position].depth as usize - 1..).rev() {
                    latest.insert(edges[left].column, edges[left].earlier);
                }
                path.push(position);
                let earlier = latest.insert(edges[position].column, position as u32).unwrap_or(0);
                let Edge { parent, share, .. } = edges[position];
                edges[position].earlier = earlier;
                edges[position].z = edges[earlier as usize].z * share;
                reach[position] = reach[parent as usize] * share;
                distinct[position] = distinct[parent as usize] + usize::from(earlier == 0);
            }
            let Some(split) = &node.split else {
                edges[position].value = node.value.into();
                mean += reach[position] * f64::from(node.value);
                continue;
            };
            let (column, depth, right) =
                (column_of(split.feature), edges[position].depth + 1, split.right as usize);
            edges[position].split = Some((column, split.rule.test()));
            let left_share = tree.left_share(position, split);
            for (child, share) in [(position + 1, left_share), (right, 1.0 - left_share)] {
                let (parent, is_right) = (position as u32, child == right);
                edges[child] = Edge { parent, depth, is_right, column, share, ..Edge::default() };
            }
        }
        // With `d` factors, the error of `n` points falls as exp(-4 n^2 / d): 3 sqrt(d) leave only rounding.
        let factors = distinct.into_iter().max().unwrap_or(0);
        let points = gauss_legendre(factors.div_ceil(2).min((9 * factors).isqrt() + 1));
        let depth = edges.iter().map(|edge| edge.depth as usize).max().unwrap_or(0);
        Self { edges, points, depth, mean }
    }

    /// Adds `scale` times the values of the block that starts at `first_row` to `values`, by column.
    pub fn add(
        &self,
        columns: &[&Bins],
        first_row: usize,
        scale: f64,
        values: &mut [Lanes],
        scratch: &mut Scratch,
    ) {
        scratch.followers.resize(self.edges.len(), u64::MAX);
        scratch.turns.resize(self.edges.len(), 0);
        scratch.terms.resize(self.edges.len(), Terms { inverse: 1.0, credit: 0.0 });
        if scratch.products.len() <= self.depth {
            scratch.products.resize(self.depth + 1, [1.0; BLOCK]);
            scratch.left_sums.resize(self.depth + 1, [0.0; BLOCK]);
        }
        vectorized(
            #[inline(always)]
            || {
                for (position, edge) in self.edges.iter().enumerate() {
                    if let Some((column, test)) = &edge.split {
                        scratch.turns[position] = columns[*column as usize].turns_right(test, first_row);
                    }
                    if position > 0 {
                        let turns = scratch.turns[edge.parent as usize];
                        scratch.followers[position] = scratch.followers[edge.earlier as usize]
                            & if edge.is_right { turns } else { !turns };
                    }
                }
                for &(t, weight) in &self.points {
                    self.add_point(t, weight * scale, values, scratch);
                }
            },
        );
    }

    /// An edge replaces the factor and the credit of the earlier edge on its column.
    #[inline(always)]
    fn add_point(&self, t: f64, weight: f64, values: &mut [Lanes], scratch: &mut Scratch) {
        let Scratch { followers, terms, products, left_sums, .. } = scratch;
        let stray_credit = -1.0 / (1.0 - t);
        for (position, edge) in self.edges.iter().enumerate().skip(1) {
            let (earlier, depth) = (edge.earlier as usize, edge.depth as usize);
            let (factor, inverse) = (edge.z + t * (1.0 - edge.z), terms[earlier].inverse);
            terms[position] = Terms { inverse: 1.0 / factor, credit: (1.0 - edge.z) * (1.0 / factor) };
            let ratios = [factor * inverse, edge.z * (1.0 - t) * inverse, edge.share];
            let mut lanes = by_state(followers[position], followers[earlier], ratios);
            lanes.iter_mut().zip(&products[depth - 1]).for_each(|(lane, product)| *lane *= product);
            if edge.split.is_some() {
                products[depth] = lanes;
                continue;
            }

            // From here on, `lanes` is the sum over the leaves under `node`.
            lanes.iter_mut().for_each(|lane| *lane *= edge.value * weight);
            let mut node = position;
            while node > 0 {
                let edge = &self.edges[node];
                let (earlier, left_sum) = (edge.earlier as usize, &mut left_sums[edge.depth as usize]);
                let before = terms[earlier].credit;
                let credits = [terms[node].credit - before, stray_credit - before, 0.0];
                let credits = by_state(followers[node], followers[earlier], credits);
                for ((value, credit), lane) in
                    values[edge.column as usize].iter_mut().zip(&credits).zip(&lanes)
                {
                    *value += credit * lane;
                }
                if !edge.is_right {
                    *left_sum = lanes;
                    break;
                }
                lanes.iter_mut().zip(left_sum).for_each(|(lane, left)| *lane += *left);
                node = edge.parent as usize;
            }
        }
    }
}

/// For each row, the first choice if it follows, the second if it strays here, the third if it did earlier.
#[inline(always)]
fn by_state(follows: u64, followed: u64, [following, straying, strayed]: [f64; 3]) -> Lanes {
    let mut lanes = [0.0; BLOCK];
    for (row, lane) in lanes.iter_mut().enumerate() {
        let other = std::hint::select_unpredictable(followed & (1 << row) != 0, straying, strayed);
        *lane = std::hint::select_unpredictable(follows & (1 << row) != 0, following, other);
    }
    lanes
}

/// The points and weights on 0..1 that integrate polynomials of degree below `2 * count`.
pub(super) fn gauss_legendre(count: usize) -> Vec<(f64, f64)> {
    let n = count as f64;
    let point = |root: usize| {
        let (mut x, mut slope) = (libm::cos(std::f64::consts::PI * (root as f64 + 0.75) / (n + 0.5)), 0.0);
        // Newton's method on the Legendre polynomial doubles the digits with each step.
        for _ in 0..6 {
            let (value, lower) = (1..=count).map(|k| k as f64).fold((1.0, 0.0), |(value, lower), k| {
                (((2.0 * k - 1.0) * x * value - (k - 1.0) * lower) / k, value)
            });
            slope = n * (x * value - lower) / (x * x - 1.0);
            x -= value / slope;
        }
        ((1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * slope * slope))
    };
    (0..count).map(point).collect()
}
