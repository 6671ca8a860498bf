//! Moving a strip of rows through trees of at most 256 leaves, with one bit a row.
//!
//! Each distinct test is answered once, however many nodes have it. A node then costs two bitwise
//! operations for the whole strip. A row's leaf is that at which it last turned right, or 0.

use hashbrown::HashMap;

use super::bins::{Bins, STRIP, Test};
use super::questions::{Marks, Questions, transpose};
use super::simd::{VectorPath, on_path};
use super::walk::Step;

pub(super) const MOST_LEAVES: usize = 256;
/// Trees share tests until their answers would outgrow the second-level cache.
const MOST_ANSWERS: usize = 16_384;
/// Each gate keeps the rows that turn right in the slot of its number. Those that go on left are here.
const LEFT: u8 = u8::MAX;

/// An inner node.
#[derive(Debug)]
struct Gate {
    /// The slot that holds its rows.
    rows: u8,
    answer: u16,
}

/// A tree.
#[derive(Debug)]
struct Circuit {
    /// In pre-order.
    gates: Vec<Gate>,
    /// For each bit of a leaf's number, the gates at which turning right flips it.
    flips: Vec<u8>,
    flip_ends: [u16; 8],
}

/// Some trees, and the tests that they have between them.
#[derive(Debug)]
pub(super) struct Strips {
    questions: Questions,
    trees: Vec<Circuit>,
}

/// Room for the answers and slots of one strip.
#[derive(Default)]
pub(super) struct Room(Vec<Marks>);

impl Strips {
    /// Takes as many of `trees` as suit one another. That is none if the first has too many leaves.
    pub fn new<'a>(trees: impl Iterator<Item = &'a [Step]>) -> Self {
        let (mut questions, mut circuits) = (Questions::default(), Vec::new());
        let mut known = HashMap::<(u32, &Test), u16>::new();
        for steps in trees {
            if steps.len() >= MOST_LEAVES || questions.len() >= MOST_ANSWERS {
                break;
            }
            // By leaf, the gate whose right child is the highest node that has it as its first.
            let (mut slots, mut gates) = ([LEFT; MOST_LEAVES], Vec::with_capacity(steps.len()));
            for (number, Step { column, bins, first_leaf, right_leaf, test }) in steps.iter().enumerate() {
                let ask = || questions.add(*column, *bins as usize, test) as u16;
                let rows = std::mem::replace(&mut slots[*first_leaf as usize], LEFT);
                gates.push(Gate { rows, answer: *known.entry((*column, test)).or_insert_with(ask) });
                slots[*right_leaf as usize] = number as u8;
            }
            let mut flips = Vec::new();
            let flip_ends = std::array::from_fn(|bit| {
                let is_flipped = |step: &Step| (step.first_leaf ^ step.right_leaf) >> bit & 1 == 1;
                flips
                    .extend((0..steps.len() as u8).filter(|&number| is_flipped(&steps[usize::from(number)])));
                flips.len() as u16
            });
            circuits.push(Circuit { gates, flips, flip_ends });
        }
        Self { questions, trees: circuits }
    }

    pub fn len(&self) -> usize {
        self.trees.len()
    }

    /// Visits each tree, with the leaves of the strip from `first_row` on.
    pub fn find_leaves(
        &self,
        path: VectorPath,
        columns: &[&Bins],
        first_row: usize,
        Room(room): &mut Room,
        mut visit: impl FnMut(usize, &[u8; STRIP]),
    ) {
        room.resize(room.len().max(MOST_LEAVES + self.questions.len()), Marks::NONE);
        let Some((slots, answers)) = room.split_first_chunk_mut() else { unreachable!("it was resized") };
        self.questions.answer(path, columns, first_row, answers);
        let mut leaves = [Marks::NONE; 8];
        for (number, tree) in self.trees.iter().enumerate() {
            tree.run(path, answers, slots, &mut leaves);
            visit(number, bytemuck::must_cast_ref(&leaves));
        }
    }
}

impl Circuit {
    fn run(
        &self,
        path: VectorPath,
        answers: &[Marks],
        slots: &mut [Marks; MOST_LEAVES],
        leaves: &mut [Marks; 8],
    ) {
        on_path(
            path,
            #[inline(always)]
            |_| {
                let (answers, slots) = ({ answers }, { slots });
                slots[usize::from(LEFT)] = Marks::ALL;
                for (number, gate) in self.gates.iter().enumerate() {
                    let (rows, turns) = (slots[usize::from(gate.rows)], answers[usize::from(gate.answer)]);
                    slots[usize::from(number as u8)] = rows.with(turns, |rows, turns| rows & turns);
                    slots[usize::from(LEFT)] = rows.with(turns, |rows, turns| rows & !turns);
                }
                let mut start = 0;
                for (plane, &end) in leaves.iter_mut().zip(&self.flip_ends) {
                    let mut bits = Marks::NONE;
                    for gate in &self.flips[std::mem::replace(&mut start, end.into())..end.into()] {
                        // SAFETY: it is a reference. The read is volatile to keep the compiler from gathering
                        // words of several gates.
                        let gate = unsafe { std::ptr::from_ref(gate).read_volatile() };
                        bits = bits.with(slots[usize::from(gate)], |bits, turned| bits ^ turned);
                    }
                    *plane = bits;
                }
                *leaves = transpose(*leaves);
            },
        );
    }
}
