//! Taking one row down a whole forest, many trees in step, so that their loads overlap.

use std::hint::select_unpredictable;

use super::bins::Test;

const IN_STEP: usize = 16;

/// A leaf is its own left child, and no row turns right at it.
#[derive(Clone, Copy, Default)]
struct Node {
    column: u32,
    /// The right child follows it.
    left: u32,
    /// As in [`Test::Above`], unless there is a set: then `limit` is the place of its last word.
    shift: u16,
    limit: u16,
    /// Where its bits start in `words`, or 0. They end with an empty word.
    set: u32,
}

pub(crate) struct Descent {
    nodes: Vec<Node>,
    values: Vec<f32>,
    words: Vec<u32>,
    roots: Vec<u32>,
    /// The places kept for nodes that have yet to be added.
    awaited: Vec<u32>,
}

impl Descent {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), values: Vec::new(), words: vec![0], roots: Vec::new(), awaited: Vec::new() }
    }

    /// Adds the next node of the forest, whose trees come in pre-order. An inner one tests a column.
    pub fn push(&mut self, value: f32, split: Option<(usize, Test)>) {
        let place = self.awaited.pop().unwrap_or_else(|| {
            let root = self.make_room(1);
            self.roots.push(root);
            root
        });
        let mut node = Node { left: place, limit: u16::MAX, ..Node::default() };
        if let Some((column, test)) = split {
            (node.column, node.left) = (column as u32, self.make_room(2));
            self.awaited.extend([node.left + 1, node.left]);
            match test {
                Test::Above { shift, limit } => (node.shift, node.limit) = (shift, limit),
                Test::Among(words) => {
                    (node.set, node.limit) = (self.words.len() as u32, words.len() as u16);
                    self.words.extend(words.iter().chain([&0]));
                }
            }
        }
        (self.nodes[place as usize], self.values[place as usize]) = (node, value);
    }

    fn make_room(&mut self, nodes: usize) -> u32 {
        let first = self.nodes.len();
        self.nodes.resize(first + nodes, Node::default());
        self.values.resize(first + nodes, 0.0);
        first as u32
    }

    /// Visits each tree in turn, with the value of the leaf that a row with these `bins` reaches.
    #[inline]
    pub fn for_each_value(&self, bins: &[u16], mut visit: impl FnMut(usize, f32)) {
        for (group, roots) in self.roots.chunks(IN_STEP).enumerate() {
            let mut places = [0; IN_STEP];
            let places = &mut places[..roots.len()];
            places.copy_from_slice(roots);
            while if self.words.len() > 1 {
                self.step::<true>(bins, places)
            } else {
                self.step::<false>(bins, places)
            } {}
            for (tree, &place) in places.iter().enumerate() {
                visit(group * IN_STEP + tree, self.values[place as usize]);
            }
        }
    }

    /// Returns whether any of `places` moved.
    #[inline(always)]
    fn step<const HAS_SETS: bool>(&self, bins: &[u16], places: &mut [u32]) -> bool {
        let mut moved = 0;
        for place in places {
            let node = self.nodes[*place as usize];
            let bin = bins.get(node.column as usize).copied().unwrap_or_default();
            let mut turn = u32::from(bin.wrapping_sub(node.shift) > node.limit);
            if HAS_SETS {
                let word =
                    select_unpredictable(node.set > 0, node.set + u32::from(node.limit.min(bin / 32)), 0);
                turn = select_unpredictable(node.set > 0, self.words[word as usize] >> (bin % 32) & 1, turn);
            }
            moved |= std::mem::replace(place, node.left + turn) ^ node.left;
        }
        moved != 0
    }
}
