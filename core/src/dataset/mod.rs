//! Quantized rows, in blocks of columns.

mod builder;
mod deal;
mod groups;
mod keys;
mod listed;
mod packing;

use std::sync::Arc;

pub use builder::DatasetBuilder;
pub(crate) use groups::Groups;
pub(crate) use listed::{Listed, Listing, Lists, Rarity};
pub(crate) use packing::{Layout, Member};

use crate::encode::IdRows;
use crate::kernels::{Bins, WORTH_RETURNING, return_free_pages};
use crate::memory::Reservation;
use crate::{DataParams, Encoding, Memory, Options, Params, Result};

/// Rows that have been quantized once and can be trained on many times. Clones share the rows.
#[derive(Clone)]
pub struct Dataset(Arc<Stored>);

struct Stored {
    encoding: Encoding,
    layout: Layout,
    blocks: Vec<Block>,
    groups: Groups,
    reservation: Reservation,
}

impl Drop for Stored {
    fn drop(&mut self) {
        if self.bytes() >= WORTH_RETURNING {
            (self.blocks, self.groups) = Default::default();
            return_free_pages();
        }
    }
}

impl Stored {
    fn bytes(&self) -> usize {
        self.blocks.iter().map(Block::bytes).sum::<usize>() + self.groups.bytes()
    }
}

/// At most [`MAX_BLOCK_ROWS`](crate::kernels::MAX_BLOCK_ROWS) rows.
#[derive(Default)]
pub(crate) struct Block {
    /// As the dataset's [`Layout`] describes them.
    pub columns: Vec<Bins>,
    pub lists: Lists,
    /// For a factorization machine, in place of those two.
    pub ids: IdRows,
    pub labels: Vec<f32>,
    /// Empty without a weight column.
    pub weights: Vec<f32>,
    /// By row and output. Empty without a `base_margin` column.
    pub margins: Vec<f32>,
    /// Empty without a validation column.
    pub for_validation: Vec<bool>,
    /// A hash of each row's content and of its number among identical rows.
    pub keys: Vec<u32>,
    /// A hash of each row's group. Empty without a group column.
    pub group_keys: Vec<u32>,
}

impl Block {
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    fn bytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(Bins::bytes).sum();
        let words = self.labels.len() + self.weights.len() + self.margins.len() + self.keys.len();
        columns + self.lists.bytes() + self.ids.bytes() + 4 * words + self.for_validation.len()
    }
}

impl Dataset {
    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.blocks().iter().map(Block::rows).sum()
    }

    /// The memory that the rows take.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// The options that the rows were read with.
    pub fn params(&self) -> &DataParams {
        self.encoding().params()
    }

    /// Checks `options` for a fit on these rows. Column roles and binning are inherited.
    pub fn params_for(&self, options: &Options) -> Result<Params> {
        self.params().params_for(options)
    }

    /// How the rows were quantized.
    pub fn encoding(&self) -> &Encoding {
        &self.0.encoding
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        &self.0.blocks
    }

    pub(crate) fn groups(&self) -> &Groups {
        &self.0.groups
    }

    pub(crate) fn memory(&self) -> &Memory {
        self.0.reservation.memory()
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let features = self.encoding().encoder.features.len();
        f.debug_struct("Dataset").field("rows", &self.rows()).field("features", &features).finish()
    }
}
