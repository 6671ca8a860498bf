//! Finding each row's leaf in one tree, by whichever of two walks is cheaper.

use std::ops::Range;

use super::bins::{Bins, STRIP, Test};
use super::rows::RowOrder;
use super::simd::VectorPath;
use super::strips::{self, Strips};

/// An inner node. Leaves are numbered from left to right.
#[derive(Debug)]
struct Step {
    column: u32,
    bins: u32,
    first_leaf: u32,
    /// The first leaf under the right child.
    right_leaf: u32,
    test: Test,
}

/// A tree, ready to run on binned columns.
#[derive(Debug, Default)]
pub(crate) struct Walk {
    /// In pre-order.
    steps: Vec<Step>,
    values: Vec<f32>,
    /// Steps whose right child has yet to be added.
    open: Vec<usize>,
    leaves: usize,
    strips: Strips,
    /// For each path, whether testing every node on every row beats following each row's own path.
    suits_strips: [bool; 3],
}

/// The leaves that some rows reach, and the space to find them in.
#[derive(Default)]
pub(crate) struct Leaves {
    by_strips: bool,
    small: Vec<u8>,
    large: Vec<u32>,
    order: RowOrder,
    spare: Vec<u16>,
    codes: Vec<[u8; STRIP]>,
}

impl Leaves {
    /// Visits the leaf of each row from `first` on, with that row's entry of `values`.
    #[inline(always)]
    pub fn for_each<T>(&self, first: usize, values: &[T], mut visit: impl FnMut(usize, &T)) {
        if self.by_strips {
            self.small[first..].iter().zip(values).for_each(|(&leaf, value)| visit(leaf.into(), value));
        } else {
            self.large[first..].iter().zip(values).for_each(|(&leaf, value)| visit(leaf as usize, value));
        }
    }

    /// Frees the space that was needed only for finding them.
    pub fn shrink(&mut self) {
        (self.order, self.spare, self.codes) = Default::default();
    }

    pub fn bytes(&self) -> usize {
        self.small.len() + size_of_val(&self.large[..])
    }
}

impl Walk {
    /// Adds the next node in pre-order, which tests a column of `bins` bins.
    pub fn push_split(&mut self, column: usize, bins: usize, test: Test) {
        self.open.push(self.steps.len());
        self.steps.push(Step {
            column: column as u32,
            bins: bins as u32,
            first_leaf: self.leaves as u32,
            right_leaf: 0,
            test,
        });
    }

    /// Adds the next node in pre-order, which is a leaf.
    pub fn push_leaf(&mut self, value: f32) {
        self.values.resize((self.leaves + 1).next_power_of_two().max(32), 0.0);
        self.values[self.leaves] = value;
        self.leaves += 1;
        if let Some(parent) = self.open.pop() {
            self.steps[parent].right_leaf = self.leaves as u32;
        } else if self.leaves <= 256 {
            for Step { column, bins, first_leaf, right_leaf, test } in &self.steps {
                self.strips.push(
                    *column as usize,
                    *bins as usize,
                    test,
                    [*first_leaf as u8, *right_leaf as u8],
                );
            }
            self.suits_strips =
                VectorPath::ALL.map(|path| self.strips.cost(path) <= 2.0 * (self.leaves.ilog2() + 2) as f32);
        }
    }

    pub fn suits_strips(&self, path: VectorPath) -> bool {
        self.suits_strips[path as usize]
    }

    /// Finds the leaves of `rows`, which start at a multiple of [`STRIP`].
    pub fn find(&self, columns: &[&Bins], rows: Range<usize>, leaves: &mut Leaves) {
        let path = VectorPath::current();
        leaves.by_strips = rows.len() >= 16 && self.suits_strips(path);
        if leaves.by_strips {
            leaves.small.resize(rows.len().next_multiple_of(STRIP), 0);
            self.strips.find_leaves(path, columns, rows.start, &mut leaves.small, &mut leaves.codes);
        } else {
            self.find_by_partitions(columns, rows, leaves);
        }
    }

    pub fn leaf_count(&self) -> usize {
        self.leaves
    }

    /// Adds the value of each found leaf to its row's score.
    pub fn add_values(&self, leaves: &Leaves, scores: &mut [f32]) {
        if leaves.by_strips {
            return strips::add_values(VectorPath::current(), &self.values, &leaves.small, scores);
        }
        for (score, &leaf) in scores.iter_mut().zip(&leaves.large) {
            *score += self.values[leaf as usize];
        }
    }

    fn find_by_partitions(&self, columns: &[&Bins], rows: Range<usize>, leaves: &mut Leaves) {
        let Leaves { large, order, spare, .. } = leaves;
        large.resize(rows.len(), 0);
        order.reset(rows.clone());
        let mut pending = vec![(0, 0..self.leaves as u32, 0..rows.len())];
        while let Some((index, reachable, listed)) = pending.pop() {
            if reachable.len() == 1 || listed.is_empty() {
                for &row in order.rows(listed).ids() {
                    large[usize::from(row) - rows.start] = reachable.start;
                }
                continue;
            }
            let step: &Step = &self.steps[index];
            let middle = order.partition(listed.clone(), columns[step.column as usize], &step.test, spare);
            let right_index = index + (step.right_leaf - reachable.start) as usize;
            pending.push((right_index, step.right_leaf..reachable.end, middle..listed.end));
            pending.push((index + 1, reachable.start..step.right_leaf, listed.start..middle));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Descent;
    use crate::random::derive;

    const BINS: [usize; 4] = [256, 7, 300, 5000];
    const ROWS: usize = 2 * STRIP;

    /// Adds a random subtree, and sends `rows` down it in the plainest way.
    fn grow(
        both: &mut (Walk, Descent),
        leaves: usize,
        seed: u64,
        columns: &[&Bins],
        rows: Vec<usize>,
        expected: &mut [u32],
    ) {
        let (walk, descent) = both;
        if leaves == 1 {
            rows.into_iter().for_each(|row| expected[row] = walk.leaves as u32);
            descent.push(walk.leaves as f32, None);
            return walk.push_leaf(walk.leaves as f32);
        }
        let pick = |branch: u64, bound: usize| derive(seed, branch) as usize % bound;
        let column = pick(0, BINS.len());
        let (limit, missing_right, by_set) = (pick(1, BINS[column] - 1), pick(2, 2) == 1, pick(3, 2) == 1);
        let right = |bin: usize| match (by_set, missing_right) {
            (true, _) => pick(10 + bin as u64, 2) == 1,
            (false, true) => bin == 0 || bin > limit + 1,
            (false, false) => bin > limit,
        };
        let test = match by_set {
            true => Test::among((0..BINS[column]).filter(|&bin| right(bin))),
            false => Test::Above { shift: missing_right.into(), limit: limit as u16 },
        };
        descent.push(0.0, Some((column, test.clone())));
        walk.push_split(column, BINS[column], test);
        let (rights, lefts) = rows.into_iter().partition(|&row| right(columns[column].get(row).into()));
        let left_leaves = 1 + pick(4, leaves - 1);
        grow(both, left_leaves, derive(seed, 5), columns, lefts, expected);
        grow(both, leaves - left_leaves, derive(seed, 6), columns, rights, expected);
    }

    #[test]
    fn every_walk_finds_the_same_leaves() {
        let columns = BINS.map(|bins| {
            let mut column = Bins::zeros(ROWS, bins);
            column.write(
                0,
                &Vec::from_iter((0..ROWS).map(|row| (derive(bins as u64, row as u64) % bins as u64) as u16)),
            );
            column
        });
        let columns = columns.each_ref();
        for (seed, leaves) in [1, 2, 5, 32, 33, 64, 100, 129, 256, 700].into_iter().enumerate() {
            let (mut both, mut expected) = ((Walk::default(), Descent::new()), vec![0; ROWS]);
            grow(&mut both, leaves, seed as u64, &columns, (0..ROWS).collect(), &mut expected);
            let ((walk, descent), mut reached) = (both, Vec::new());
            for row in 0..ROWS {
                descent.for_each_value(&columns.map(|column| column.get(row)), |_, leaf| {
                    reached.push(leaf as u32)
                });
            }
            assert_eq!(reached, expected);
            let mut found = Leaves::default();
            walk.find_by_partitions(&columns, STRIP..ROWS, &mut found);
            assert_eq!(found.large, expected[STRIP..]);
            for path in VectorPath::ALL.into_iter().filter(|_| leaves <= 256) {
                let (mut found, mut scores) = (vec![0; ROWS], vec![0.5; ROWS - 3]);
                walk.strips.find_leaves(path, &columns, 0, &mut found, &mut Vec::new());
                strips::add_values(path, &walk.values, &found, &mut scores);
                assert!(
                    scores.iter().zip(&expected).all(|(&score, &leaf)| score == leaf as f32 + 0.5),
                    "{path:?}"
                );
            }
        }
    }
}
