//! A sum of trees.

use serde::{Deserialize, Serialize};

use super::{Split, Tree};
use crate::Result;
use crate::encode::Encoder;
use crate::error::refuse;

/// A row's score for an output is its base, its base margin and that output's trees, added in order as `f32`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Forest {
    pub base: Vec<f32>,
    pub trees: Vec<Tree>,
}

impl Forest {
    /// Sets each output's `scores` to where they stand before any tree. `margins` go by row and output, or are empty.
    pub fn start_scores(base: &[f32], margins: &[f32], scores: &mut [Vec<f32>]) {
        for (output, (scores, &start)) in scores.iter_mut().zip(base).enumerate() {
            scores.fill(start);
            let margins = margins.iter().skip(output).step_by(base.len());
            scores.iter_mut().zip(margins).for_each(|(score, margin)| *score += margin);
        }
    }

    pub fn splits_mut(&mut self) -> impl Iterator<Item = &mut Split> {
        self.trees.iter_mut().flat_map(|tree| &mut tree.nodes).filter_map(|node| node.split.as_mut())
    }

    /// By feature, whether any tree tests it.
    pub fn used_features(&self, encoder: &Encoder) -> Vec<bool> {
        let mut used = vec![false; encoder.features.len()];
        self.trees.iter().flat_map(Tree::splits).for_each(|(_, split)| used[split.feature as usize] = true);
        used
    }

    pub fn validate(&self, encoder: &Encoder, outputs: usize) -> Result<()> {
        let fits =
            self.base.len() == outputs && self.trees.iter().all(|tree| (tree.output as usize) < outputs);
        if !fits || !self.base.iter().all(|base| base.is_finite()) {
            refuse!(ModelFile, "its scores do not match its classes");
        }
        self.trees.iter().try_for_each(|tree| tree.validate(encoder))
    }
}
