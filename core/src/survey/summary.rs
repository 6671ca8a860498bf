//! A finished survey, and the encoding that follows from it.

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::features::InputSummary;
use super::sample::RowSample;
use super::{LabelSummary, Roles};
use crate::encode::{Binning, Cuts, Encoder, Kind, MAX_FEATURES, Target};
use crate::error::refuse;
use crate::random::scramble;
use crate::{DataParams, Result};

/// The count and a checksum of some rows, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// How many rows there are.
    pub rows: u64,
    checksum: u64,
}

impl Census {
    pub(crate) fn count(&mut self, hashes: &[u64]) {
        let checksum = hashes.iter().fold(0u64, |sum, &hash| sum.wrapping_add(scramble(hash)));
        self.merge(Self { rows: hashes.len() as u64, checksum });
    }

    fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

/// What a [`Survey`](super::Survey) found. Summaries of parts merge into that of the whole.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub(super) roles: Roles,
    pub(super) inputs: Vec<InputSummary>,
    pub(super) labels: LabelSummary,
    pub(super) sample: RowSample,
    pub(super) census: Census,
}

/// How rows become bins and labels. Every shard of one dataset has the same encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoding {
    pub(crate) roles: Arc<Roles>,
    pub(crate) encoder: Arc<Encoder>,
    pub(crate) target: Arc<Target>,
    pub(crate) census: Census,
}

impl Encoding {
    /// The options that the rows were read with.
    pub fn params(&self) -> &DataParams {
        &self.roles.params
    }

    /// The rows of all shards together.
    pub fn census(&self) -> Census {
        self.census
    }
}

impl Summary {
    /// The rows that were surveyed.
    pub fn census(&self) -> Census {
        self.census
    }

    /// Takes in the summary of other rows of the same input.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        for ((summary, other), input) in self.inputs.iter_mut().zip(other.inputs).zip(&self.roles.inputs) {
            summary.merge(other, input, self.roles.params.max_bin())?;
        }
        self.labels.merge(&other.labels);
        self.sample.merge(other.sample);
        self.census.merge(other.census);
        Ok(())
    }

    /// Checks labels and weights, and chooses bins and vocabularies.
    pub fn into_encoding(self) -> Result<Encoding> {
        if self.census.rows == 0 {
            refuse!(Data, "the input has no rows to train on");
        }
        let target = self.labels.target(&self.roles)?;
        let mut inputs = self.roles.inputs.clone();
        for (input, summary) in inputs.iter_mut().zip(&self.inputs) {
            if let (Kind::Vector { width, .. }, InputSummary::Numbers(features)) = (&mut input.kind, summary)
            {
                *width = features.as_ref().map_or(0, Vec::len);
            }
        }
        let places = inputs
            .iter()
            .enumerate()
            .flat_map(|(number, input)| (0..input.width()).map(move |element| (number, element)));
        let places = Vec::from_iter(places);
        if places.is_empty() {
            refuse!(Data, "the input has no features: its lists are all NULL or empty");
        } else if places.len() > MAX_FEATURES {
            refuse!(Data, "the input has {} features, and the limit is {MAX_FEATURES}", places.len());
        }
        let features = places.into_par_iter().map(|(input, element)| self.binning(input, element)).collect();
        let encoder = Arc::new(Encoder { inputs, features });
        Ok(Encoding { roles: Arc::new(self.roles), encoder, target: Arc::new(target), census: self.census })
    }

    fn binning(&self, input: usize, element: usize) -> Binning {
        let params = &self.roles.params;
        match &self.inputs[input] {
            InputSummary::Categories(counts) => {
                Binning::Categories(counts.most_common(params.max_categories()))
            }
            InputSummary::Numbers(features) => {
                let all_values = features.as_ref().and_then(|features| features[element].sorted());
                let values = all_values.unwrap_or_else(|| self.sample.sorted(input, element));
                Binning::Numbers(Cuts::choose(&values, self.roles.scale(input), params.max_bin()))
            }
        }
    }
}
