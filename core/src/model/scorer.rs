//! Scoring rows with a forest, by training's own bins and kernels.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::ArrayRef;

use super::{Forest, SLICE, Tree};
use crate::Result;
use crate::encode::{Cells, Encoder, Entries, Kind, Unseen};
use crate::kernels::{Bins, Descent, Found, Grove, Walk};

/// Fewer rows than this are quicker one at a time.
const FEW_ROWS: usize = 16;

/// A forest prepared for prediction.
pub(super) struct Scorer {
    /// Their columns are the features.
    walks: Vec<Walk>,
    grove: OnceLock<Grove>,
    leaf_nodes: OnceLock<Vec<Vec<i32>>>,
    /// By feature, whether any tree tests it.
    used: Vec<bool>,
    /// For each feature of a sparse input, the bin of a row that lacks it.
    absent_bins: Vec<Option<u16>>,
    /// By feature, which of `blanks` stands for it when a slice has nothing to write for it.
    blank_of: Vec<u32>,
    blanks: Vec<Bins>,
    /// Its columns are the features that any tree tests, which stand beside it.
    descent: OnceLock<(Descent, Vec<usize>)>,
}

impl Scorer {
    pub fn new(forest: &Forest, encoder: &Encoder) -> Self {
        let (absent_bins, mut blanks, mut known) =
            (encoder.absent_bins(), vec![Bins::default()], BTreeMap::new());
        let blank_of = absent_bins.iter().zip(&encoder.features).map(|(absent, binning)| {
            let Some(bin) = *absent else { return 0 };
            *known.entry((bin, Bins::width(binning.bins()))).or_insert_with(|| {
                blanks.push(Bins::filled(SLICE, binning.bins(), bin));
                blanks.len() as u32 - 1
            })
        });
        let blank_of = blank_of.collect();
        let walk = |tree: &Tree| tree.walk(|feature, test| (feature, encoder.features[feature].bins(), test));
        Self {
            walks: forest.trees.iter().map(walk).collect(),
            grove: OnceLock::new(),
            leaf_nodes: OnceLock::new(),
            used: forest.used_features(encoder),
            absent_bins,
            blank_of,
            blanks,
            descent: OnceLock::new(),
        }
    }

    /// Bins at most a slice of rows, and calls `work` with a column for each feature. Those of
    /// features that no tree tests may be empty.
    pub fn with_bins<R>(
        &self,
        encoder: &Encoder,
        columns: &[ArrayRef],
        unseen: Option<&Unseen>,
        work: impl FnOnce(&[&Bins]) -> R,
    ) -> Result<R> {
        let rows = columns[0].len();
        let (mut written, mut buffer) = (Vec::new(), vec![0; rows]);
        let mut place_of = vec![u32::MAX; self.used.len()];
        for ((number, input, features), column) in encoder.spans().zip(columns) {
            if !self.used[features.clone()].contains(&true) {
                continue;
            }
            let by_position = match encoder.keys.get(&number) {
                Some(keys) => input.read_by_position(keys, column)?,
                None => None,
            };
            if let (Kind::Sparse { .. }, None) = (input.kind, &by_position) {
                let entries = encoder.respell(number, Entries::read(input.name(), column)?);
                for (feature, row, bin) in encoder.bin_entries(number, features.start, &entries) {
                    if place_of[feature] == u32::MAX {
                        place_of[feature] = written.len() as u32;
                        let absent = self.absent_bins[feature].unwrap_or_default();
                        written.push(Bins::filled(rows, encoder.features[feature].bins(), absent));
                    }
                    written[place_of[feature] as usize].set(row, bin);
                }
                continue;
            }
            let cells = by_position.map_or_else(|| input.read_all(column), Ok)?;
            for (feature, cells) in features.zip(cells).filter(|&(feature, _)| self.used[feature]) {
                let binning = &encoder.features[feature];
                binning.write_bins(&cells, &mut buffer);
                if let (Some(unseen), Cells::Categories(_)) = (unseen, &cells) {
                    unseen.add_bins(feature, &buffer);
                }
                let mut bins = Bins::zeros(rows, binning.bins());
                bins.write(0, &buffer);
                place_of[feature] = written.len() as u32;
                written.push(bins);
            }
        }
        let column = |(&place, &blank): (&u32, &u32)| {
            written.get(place as usize).unwrap_or(&self.blanks[blank as usize])
        };
        Ok(work(&Vec::from_iter(place_of.iter().zip(&self.blank_of).map(column))))
    }

    /// Visits each tree with some of at most a slice of rows, and their leaves.
    pub fn find_leaves(
        &self,
        encoder: &Encoder,
        columns: &[ArrayRef],
        unseen: Option<&Unseen>,
        visit: impl FnMut(usize, Range<usize>, Found),
    ) -> Result<()> {
        let grove = self.grove.get_or_init(|| Grove::new(&self.walks));
        self.with_bins(encoder, columns, unseen, |bins| {
            grove.find(&self.walks, bins, columns[0].len(), visit)
        })
    }

    /// By tree and leaf, the leaf's place among the tree's nodes.
    pub fn leaf_nodes(&self, forest: &Forest) -> &[Vec<i32>] {
        let places = |tree: &Tree| {
            (0..).zip(&tree.nodes).filter(|(_, node)| node.split.is_none()).map(|(place, _)| place).collect()
        };
        self.leaf_nodes.get_or_init(|| forest.trees.iter().map(places).collect())
    }

    fn descent(&self, forest: &Forest) -> (Descent, Vec<usize>) {
        let features = Vec::from_iter((0..self.used.len()).filter(|&feature| self.used[feature]));
        let column = |feature: u32| features.partition_point(|&other| other < feature as usize);
        let mut descent = Descent::new();
        for node in forest.trees.iter().flat_map(|tree| &tree.nodes) {
            descent.push(
                node.value,
                node.split.as_ref().map(|split| (column(split.feature), split.rule.test())),
            );
        }
        (descent, features)
    }

    /// The scores of at most a slice of rows, by output.
    pub fn scores(
        &self,
        forest: &Forest,
        encoder: &Encoder,
        columns: &[ArrayRef],
        unseen: Option<&Unseen>,
    ) -> Result<Vec<Vec<f32>>> {
        let (rows, margins) = (columns[0].len(), encoder.margins(columns)?);
        let mut scores = vec![vec![0.0; rows]; forest.base.len()];
        Forest::start_scores(&forest.base, margins.as_deref().unwrap_or_default(), &mut scores);
        if rows < FEW_ROWS {
            let (descent, features) = self.descent.get_or_init(|| self.descent(forest));
            self.with_bins(encoder, columns, unseen, |columns| {
                for row in 0..rows {
                    let bins = Vec::from_iter(features.iter().map(|&feature| columns[feature].get(row)));
                    match &mut scores[..] {
                        [only] => {
                            // In a register, the sum does not wait for a store at each tree.
                            let mut score = only[row];
                            descent.for_each_value(&bins, |_, value| score += value);
                            only[row] = score;
                        }
                        _ => descent.for_each_value(&bins, |tree, value| {
                            scores[forest.trees[tree].output as usize][row] += value
                        }),
                    }
                }
            })?;
            return Ok(scores);
        }
        self.find_leaves(encoder, columns, unseen, |tree, rows, found| {
            self.walks[tree].add_values(found, &mut scores[forest.trees[tree].output as usize][rows])
        })?;
        Ok(scores)
    }
}
