//! Trees and splits, in terms of the columns that a shard stores.

use crate::Dataset;
use crate::dataset::{Block, Listed};
use crate::kernels::{Bins, Leaves, Test, Walk};
use crate::model::Tree;

/// Where a feature's bins are found.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Column(usize),
    Listed(Listed),
}

/// Where `feature` is, and `test` on its bins as a test on what is stored there.
pub(super) fn locate(data: &Dataset, feature: usize, test: Test) -> (Origin, Test) {
    if let Some(&listed) = data.encoding().listing.get(feature) {
        return (Origin::Listed(listed), test);
    }
    let (column, test) = data.layout().locate(feature, test);
    (Origin::Column(column), test)
}

/// A tree that is ready to run on a shard's blocks.
pub(super) struct Placed {
    pub walk: Walk,
    pub output: usize,
    /// The listed features that it tests. Their columns are numbered on from the block's own.
    listed: Vec<Listed>,
}

impl Placed {
    pub fn new(tree: &Tree, data: &Dataset) -> Self {
        let (columns, mut listed) = (&data.layout().columns, Vec::<Listed>::new());
        let mut known = hashbrown::HashMap::new();
        let walk = tree.walk(|feature, test| match locate(data, feature, test) {
            (Origin::Column(column), test) => (column, columns[column].codes, test),
            (Origin::Listed(origin), test) => {
                let place = *known.entry(feature).or_insert_with(|| {
                    listed.push(origin);
                    listed.len() - 1
                });
                (columns.len() + place, origin.bins as usize, test)
            }
        });
        Self { walk, output: tree.output as usize, listed }
    }

    /// Finds the leaf of each row. `spare` is space for writing out listed features.
    pub fn find(&self, block: &Block, spare: &mut Vec<Bins>, leaves: &mut Leaves) {
        spare.resize_with(spare.len().max(self.listed.len()), Bins::default);
        for (listed, column) in self.listed.iter().zip(&mut *spare) {
            block.lists.expand(listed, block.rows(), column);
        }
        self.walk.find(&Vec::from_iter(block.columns.iter().chain(&*spare)), 0..block.rows(), leaves);
    }
}
