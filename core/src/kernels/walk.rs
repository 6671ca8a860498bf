//! Finding each row's leaf in a tree: by strips, or by partitions if it has too many leaves for those.

use std::ops::Range;
use std::sync::OnceLock;

use super::bins::{Bins, STRIP, Test};
use super::leaf_values::add_values;
use super::rows::RowOrder;
use super::simd::VectorPath;
use super::strips::{MOST_LEAVES, Room, Strips};

/// An inner node. Leaves are numbered from left to right.
#[derive(Debug)]
pub(super) struct Step {
    pub column: u32,
    pub bins: u32,
    pub first_leaf: u32,
    /// The first leaf under the right child.
    pub right_leaf: u32,
    pub test: Test,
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
    strips: OnceLock<Strips>,
}

/// A forest's trees, in runs that share their tests.
pub(crate) struct Grove {
    /// A run of none stands for one tree that is too large.
    runs: Vec<Strips>,
}

/// The leaves that some rows reach, and the space to find them in.
#[derive(Default)]
pub(crate) struct Leaves {
    by_strips: bool,
    small: Vec<u8>,
    large: Vec<u32>,
    order: RowOrder,
    spare: Vec<u16>,
    room: Room,
}

/// The leaf of each of some rows. It may go on past the last.
#[derive(Clone, Copy)]
pub(crate) enum Found<'a> {
    Small(&'a [u8]),
    Large(&'a [u32]),
}

impl Found<'_> {
    /// Visits the leaf of each row from `first` on, with that row's entry of `values`.
    #[inline(always)]
    pub fn for_each<T>(self, first: usize, values: &[T], mut visit: impl FnMut(usize, &T)) {
        match self {
            Self::Small(leaves) => {
                leaves[first..].iter().zip(values).for_each(|(&leaf, value)| visit(leaf.into(), value))
            }
            Self::Large(leaves) => {
                leaves[first..].iter().zip(values).for_each(|(&leaf, value)| visit(leaf as usize, value))
            }
        }
    }
}

impl Leaves {
    #[inline(always)]
    pub fn found(&self) -> Found<'_> {
        if self.by_strips { Found::Small(&self.small) } else { Found::Large(&self.large) }
    }

    /// Swaps the found leaves with those of `other`, and not the space that was needed only for finding them.
    pub fn trade(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.by_strips, &mut other.by_strips);
        std::mem::swap(&mut self.small, &mut other.small);
        std::mem::swap(&mut self.large, &mut other.large);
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
        }
    }

    /// Finds the leaves of `rows`, which start at a multiple of [`STRIP`].
    pub fn find(&self, columns: &[&Bins], rows: Range<usize>, leaves: &mut Leaves) {
        leaves.by_strips = self.leaves <= MOST_LEAVES;
        if leaves.by_strips {
            self.find_by_strips(VectorPath::current(), columns, rows, leaves);
        } else {
            self.find_by_partitions(columns, rows, leaves);
        }
    }

    pub fn leaf_count(&self) -> usize {
        self.leaves
    }

    /// Adds the value of each found leaf to its row's score.
    pub fn add_values(&self, found: Found, scores: &mut [f32]) {
        match found {
            Found::Small(leaves) => add_values(VectorPath::current(), &self.values, leaves, scores),
            Found::Large(leaves) => {
                scores.iter_mut().zip(leaves).for_each(|(score, &leaf)| *score += self.values[leaf as usize])
            }
        }
    }

    fn find_by_strips(&self, path: VectorPath, columns: &[&Bins], rows: Range<usize>, leaves: &mut Leaves) {
        let strips = self.strips.get_or_init(|| Strips::new([&self.steps[..]].into_iter()));
        leaves.small.resize(rows.len().next_multiple_of(STRIP), 0);
        for (start, found) in rows.step_by(STRIP).zip(leaves.small.as_chunks_mut().0) {
            strips.find_leaves(path, columns, start, &mut leaves.room, |_, strip| *found = *strip);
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

impl Grove {
    pub fn new(walks: &[Walk]) -> Self {
        let (mut runs, mut rest) = (Vec::new(), walks);
        while !rest.is_empty() {
            let run = Strips::new(rest.iter().map(|walk| &walk.steps[..]));
            rest = &rest[run.len().max(1)..];
            runs.push(run);
        }
        Self { runs }
    }

    /// Visits each of `walks`, which it was made of, with some of `rows` rows and their leaves. Each row
    /// meets the trees in order.
    pub fn find(
        &self,
        walks: &[Walk],
        columns: &[&Bins],
        rows: usize,
        mut visit: impl FnMut(usize, Range<usize>, Found),
    ) {
        let (path, mut first, mut leaves) = (VectorPath::current(), 0, Leaves::default());
        for run in &self.runs {
            if run.len() == 0 {
                walks[first].find(columns, 0..rows, &mut leaves);
                visit(first, 0..rows, leaves.found());
                first += 1;
                continue;
            }
            for start in (0..rows).step_by(STRIP) {
                run.find_leaves(path, columns, start, &mut leaves.room, |tree, found| {
                    visit(first + tree, start..rows.min(start + STRIP), Found::Small(found))
                });
            }
            first += run.len();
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

    fn random_columns() -> [Bins; 4] {
        BINS.map(|bins| {
            let mut column = Bins::zeros(ROWS, bins);
            column.write(
                0,
                &Vec::from_iter((0..ROWS).map(|row| (derive(bins as u64, row as u64) % bins as u64) as u16)),
            );
            column
        })
    }

    #[test]
    fn every_walk_finds_the_same_leaves() {
        let columns = random_columns();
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
                let mut scores = vec![0.5; ROWS - 3];
                walk.find_by_strips(path, &columns, 0..ROWS, &mut found);
                add_values(path, &walk.values, &found.small, &mut scores);
                assert!(
                    scores.iter().zip(&expected).all(|(&score, &leaf)| score == leaf as f32 + 0.5),
                    "{path:?}"
                );
            }
        }
    }

    #[test]
    fn trees_that_share_tests_add_up_to_their_own_leaves() {
        let columns = random_columns();
        let (columns, mut expected) = (columns.each_ref(), [vec![0.0; ROWS - 5], vec![0.0; ROWS - 5]]);
        // Enough tests for several runs, with repeated trees and one that is too large among them.
        let walks = Vec::from_iter((0..300).map(|number: usize| {
            let (mut both, mut reached) = ((Walk::default(), Descent::new()), vec![0; ROWS]);
            let leaves = [256, 200, 1, 256, 31][number % 5] + 100 * usize::from(number == 3);
            grow(&mut both, leaves, number as u64 % 295, &columns, (0..ROWS).collect(), &mut reached);
            expected[number % 2].iter_mut().zip(reached).for_each(|(score, leaf)| *score += leaf as f32);
            both.0
        }));
        let (grove, mut scores) = (Grove::new(&walks), [vec![0.0; ROWS - 5], vec![0.0; ROWS - 5]]);
        grove.find(&walks, &columns, ROWS - 5, |tree, rows, found| {
            walks[tree].add_values(found, &mut scores[tree % 2][rows])
        });
        assert!(grove.runs.len() > 3);
        assert_eq!(scores, expected);
    }
}
