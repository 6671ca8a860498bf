//! A finished survey, and the encoding that follows from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::features::InputSummary;
use super::keys::KeyPart;
use super::sample::RowSample;
use super::sparse_bins::SparseFindings;
use super::{LabelSummary, Roles};
use crate::dataset::{Listing, Rarity};
use crate::encode::{Binning, Cuts, Encoder, Kind, MAX_FEATURES, MAX_IDS, Target, digest_value};
use crate::error::refuse;
use crate::random::scramble;
use crate::{DataParams, Result};

/// The count and a checksum of some rows, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// How many rows there are.
    pub rows: u64,
    /// Of the sparse columns.
    pub(crate) entries: u64,
    checksum: u64,
}

impl Census {
    pub(crate) fn count(&mut self, hashes: &[u64], entries: u64) {
        let checksum = hashes.iter().fold(0u64, |sum, &hash| sum.wrapping_add(scramble(hash)));
        self.merge(Self { rows: hashes.len() as u64, entries, checksum });
    }

    fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.entries += other.entries;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

/// What a [`Survey`](super::Survey) found. Summaries of parts merge into that of the whole.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub(super) roles: Roles,
    pub(super) inputs: Vec<InputSummary>,
    /// By input; empty unless it is sparse.
    pub(super) keys: Vec<Vec<KeyPart>>,
    pub(super) labels: LabelSummary,
    pub(super) sample: RowSample,
    pub(super) census: Census,
    /// The rows that are not marked for validation.
    pub(super) training_rows: u64,
}

/// How rows become bins and labels. Every shard of one dataset has the same encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoding {
    pub(crate) roles: Arc<Roles>,
    pub(crate) encoder: Arc<Encoder>,
    pub(crate) listing: Arc<Listing>,
    pub(crate) target: Arc<Target>,
    pub(crate) labels: Arc<LabelSummary>,
    pub(crate) census: Census,
    pub(crate) hints: Vec<String>,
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
        let max_bin = self.roles.params.max_bin();
        for ((summary, other), input) in self.inputs.iter_mut().zip(other.inputs).zip(&self.roles.inputs) {
            summary.merge(other, input, max_bin)?;
        }
        for (parts, others) in self.keys.iter_mut().zip(other.keys).filter(|(parts, _)| !parts.is_empty()) {
            parts.par_iter_mut().zip(others).for_each(|(part, other)| part.merge(other, max_bin));
        }
        self.labels.merge(&other.labels);
        self.sample.merge(other.sample);
        self.census.merge(other.census);
        self.training_rows += other.training_rows;
        Ok(())
    }

    /// Checks labels and weights, and chooses bins and vocabularies.
    pub fn into_encoding(self) -> Result<Encoding> {
        if self.census.rows == 0 {
            refuse!(Data, "the input has no rows to train on");
        }
        let target = self.labels.target(&self.roles)?;
        let (mut encoder, rarities) = self.encoder(&target)?;
        if let Some(model) = &self.roles.params.init {
            model.widen(&mut encoder, self.roles.params.max_bin(), self.roles.params.max_categories())?;
        }
        let ids = || encoder.fields().last().map_or(0, |field| field.ids.end);
        if self.roles.params.is_for_factors() && ids() > MAX_IDS {
            refuse!(Data, "the features have {} values in all, and the limit is {MAX_IDS}", ids());
        }
        Ok(Encoding {
            hints: self.hints(),
            listing: Arc::new(Listing::new(&encoder, &rarities, self.training_rows)?),
            roles: Arc::new(self.roles),
            encoder: Arc::new(encoder),
            target: Arc::new(target),
            labels: Arc::new(self.labels),
            census: self.census,
        })
    }

    /// Also returns the features that may be worth listing.
    fn encoder(&self, target: &Target) -> Result<(Encoder, Vec<Rarity>)> {
        let earlier = self.roles.params.init.as_ref().map(|model| &model.contents().encoder);
        let mut encoder =
            Encoder { inputs: self.roles.inputs.clone(), keys: BTreeMap::new(), features: Vec::new() };
        let mut findings = BTreeMap::new();
        for (number, input) in encoder.inputs.iter_mut().enumerate() {
            match (&mut input.kind, &self.inputs[number]) {
                (Kind::Vector { width, .. }, InputSummary::Numbers(Some(features))) => {
                    *width = features.len()
                }
                (Kind::Category { numbers: None }, InputSummary::Categories(counts)) if earlier.is_none() => {
                    input.never_null = counts.rows() == self.training_rows
                }
                (Kind::Margins { classes }, _) => match target.class_count() {
                    Some(count) => *classes = count,
                    None => refuse!(
                        Column,
                        "a list as base_margin needs a label of classes: give one number a row"
                    ),
                },
                (Kind::Sparse { keys: kind, width, .. }, _) => {
                    let (sampled_rows, sample) = self.sample.entries(number);
                    let parts = &self.keys[number];
                    let found =
                        SparseFindings { kind: *kind, parts, rows: self.training_rows, sampled_rows, sample };
                    let known = earlier.and_then(|earlier| earlier.keys.get(&number));
                    if self.roles.params.is_for_factors() {
                        encoder.keys.insert(number, found.scaled_keys(known));
                        continue;
                    }
                    let keys = found.keys(known);
                    *width = keys.len();
                    encoder.keys.insert(number, keys);
                    findings.insert(number, found);
                }
                _ => {}
            }
        }
        let places = encoder.inputs.iter().enumerate();
        let places = Vec::from_iter(
            places.flat_map(|(number, input)| (0..input.width()).map(move |element| (number, element))),
        );
        let dense = places.len() - findings.keys().map(|input| encoder.keys[input].len()).sum::<usize>();
        if places.is_empty() && encoder.keys.values().all(|keys| keys.len() == 0) {
            refuse!(Data, "the input has no features: its lists and maps are all NULL or empty");
        } else if dense > MAX_FEATURES {
            refuse!(Data, "the input has {dense} dense features, and the limit is {MAX_FEATURES}");
        }
        let key = |&(input, element): &(usize, usize)| {
            Some((findings.get(&input)?, encoder.keys[&input].key(element)))
        };
        // Most rare keys have the same few cuts, and sharing those keeps them in cache.
        let binning = |known: &mut HashMap<Vec<u64>, Arc<Cuts>>, place| {
            let Some((found, key)) = key(place) else { return self.binning(place.0, place.1) };
            let cuts = found.cuts(key, self.roles.params.max_bin());
            let bits = cuts.floats().iter().map(|cut| cut.to_bits()).chain([cuts.needs_doubles.into()]);
            Binning::Numbers(known.entry(bits.collect()).or_insert_with(|| cuts.into()).clone())
        };
        let rarity = |(feature, place)| match key(place) {
            Some((found, key)) => {
                Some(Rarity { feature: feature as u32, rows: found.rows_with(key), usual: None })
            }
            None => self.dense_rarity(feature as u32, place.0, place.1),
        };
        let rarities = places.par_iter().enumerate().filter_map(rarity).collect();
        encoder.features = places.par_iter().map_init(HashMap::new, binning).collect();
        Ok((encoder, rarities))
    }

    fn dense_rarity(&self, feature: u32, input: usize, element: usize) -> Option<Rarity> {
        let is_numeric =
            matches!(self.inputs[input], InputSummary::Numbers(_)) && !self.roles.params.is_for_factors();
        let is_worth_a_look = is_numeric && self.training_rows >= Rarity::DENSE_LEAST_ROWS;
        let (digest, others) = is_worth_a_look.then(|| self.sample.majority(input, element))??;
        let usual = digest_value(digest, self.roles.scale(input))?;
        Some(Rarity { feature, rows: (others * self.training_rows as f64) as u64, usual: Some(usual) })
    }

    fn binning(&self, input: usize, element: usize) -> Binning {
        let params = &self.roles.params;
        match &self.inputs[input] {
            InputSummary::Categories(counts) => {
                // A machine is quicker if its common ids share cache lines.
                Binning::Categories(
                    counts.most_common(params.max_categories(), !params.is_for_factors()).into(),
                )
            }
            InputSummary::Numbers(features) => {
                let all_values = features.as_ref().and_then(|features| features[element].sorted());
                let values = all_values.unwrap_or_else(|| self.sample.sorted(input, element));
                Binning::Numbers(Cuts::choose(&values, self.roles.scale(input), params.max_bin()).into())
            }
        }
    }
}
