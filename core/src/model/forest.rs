//! A sum of trees, and scoring rows with it.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

use super::Tree;
use crate::Result;
use crate::dataset::Layout;
use crate::encode::{Binning, Encoder};
use crate::error::refuse;
use crate::kernels::{Bins, Leaves, STRIP, VectorPath, Walk};

/// A row's score for an output is its base plus that output's trees, added in order as `f32`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Forest {
    pub base: Vec<f32>,
    pub trees: Vec<Tree>,
}

impl Forest {
    pub fn validate(&self, encoder: &Encoder, outputs: usize) -> Result<()> {
        let fits =
            self.base.len() == outputs && self.trees.iter().all(|tree| (tree.output as usize) < outputs);
        if !fits || !self.base.iter().all(|base| base.is_finite()) {
            refuse!(ModelFile, "its scores do not match its classes");
        }
        self.trees.iter().try_for_each(|tree| tree.validate(encoder))
    }
}

/// A forest prepared for prediction.
pub(super) struct Scorer {
    walks: Vec<Walk>,
    /// By feature, whether any tree tests it.
    used: Vec<bool>,
}

impl Scorer {
    pub fn new(forest: &Forest, encoder: &Encoder) -> Self {
        let layout = Layout::plain(encoder.features.iter().map(Binning::bins));
        let mut used = vec![false; encoder.features.len()];
        forest.trees.iter().flat_map(Tree::splits).for_each(|(_, split)| used[split.feature as usize] = true);
        Self { walks: forest.trees.iter().map(|tree| tree.walk(&layout)).collect(), used }
    }

    /// Bins the rows as training would, and walks the trees with training's own kernels.
    pub fn scores(&self, forest: &Forest, encoder: &Encoder, columns: &[ArrayRef]) -> Result<Vec<Vec<f32>>> {
        let rows = columns[0].len();
        let (mut binned, mut buffer) =
            (Vec::from_iter(self.used.iter().map(|_| Bins::default())), vec![0; rows]);
        encoder.read(
            columns,
            |feature| self.used[feature],
            |feature, cells| {
                let binning = &encoder.features[feature];
                binning.write_bins(cells, &mut buffer);
                binned[feature] = Bins::zeros(rows, binning.bins());
                binned[feature].write(0, &buffer);
            },
        )?;

        let mut scores = Vec::from_iter(forest.base.iter().map(|&base| vec![base; rows]));
        // Strips are quickest on rows that stay in the nearest cache; the other walks on many rows.
        let path = VectorPath::current();
        let by_strips = rows > STRIP && self.walks.iter().all(|walk| walk.suits_strips(path));
        let (step, mut leaves) = (if by_strips { 2 * STRIP } else { rows.max(1) }, Leaves::default());
        for start in (0..rows).step_by(step) {
            let part = start..rows.min(start + step);
            for (tree, walk) in forest.trees.iter().zip(&self.walks) {
                walk.find(&binned, part.clone(), &mut leaves);
                walk.add_values(&leaves, &mut scores[tree.output as usize][part.clone()]);
            }
        }
        Ok(scores)
    }
}
