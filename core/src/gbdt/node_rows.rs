//! Which of a block's rows are in which node of the growing tree.

use std::ops::Range;

use super::command::Division;
use crate::kernels::{Bins, RowOrder, Rows, Test};

#[derive(Default)]
pub(super) struct NodeRows {
    order: RowOrder,
    /// By node, its rows' place in `order`.
    places: Vec<Range<u32>>,
}

impl NodeRows {
    /// Puts the marked rows, or else all `rows`, in node 0.
    pub fn start(&mut self, rows: usize, marked: Option<&[bool]>) {
        match marked {
            Some(marked) => self.order.select(marked, &mut Vec::new()),
            None => self.order.reset(0..rows),
        }
        self.places.clear();
        self.places.push(0..self.order.len() as u32);
    }

    pub fn divide(&mut self, division: &Division, column: &Bins, test: &Test, spare: &mut Vec<u16>) {
        let place = self.place(division.node);
        let middle = self.order.partition(place.clone(), column, test, spare) as u32;
        let left = division.left as usize;
        self.places.resize(self.places.len().max(left + 2), 0..0);
        self.places[left] = place.start as u32..middle;
        self.places[left + 1] = middle..place.end as u32;
    }

    fn place(&self, node: u32) -> Range<usize> {
        self.places.get(node as usize).map_or(0..0, |place| place.start as usize..place.end as usize)
    }

    pub fn count(&self, node: u32) -> usize {
        self.place(node).len()
    }

    pub fn rows(&self, node: u32) -> Rows<'_> {
        self.order.rows(self.place(node))
    }
}
