//! Arrow columns to bin numbers. One encoder serves training and prediction.
//!
//! Bin 0 is always "missing". A number's bin is 1 plus the count of cuts at or below it. A
//! category's is 1 if it is rare or unseen, and otherwise 2 plus its place in the vocabulary.

mod categories;
mod cuts;
mod folding;
mod ids;
mod input;
mod keys;
mod literal;
mod margins;
mod numbers;
mod retype;
mod sparse;
mod spellings;
mod target;
mod times;
mod unseen;
mod vectors;
mod vocabulary;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use categories::Categories;
pub(crate) use cuts::Cuts;
pub(crate) use ids::{Field, IdRows, MAX_IDS};
pub use input::Input;
pub(crate) use input::{Cells, Kind};
pub(crate) use keys::{KeyList, Keys};
pub use literal::MARKERS;
pub(crate) use margins::{margin_columns, margin_kind, read_margins};
pub(crate) use numbers::{Family, MISSING, NumberType, Numbers, digest_value, float_digest};
pub(crate) use sparse::{Entries, Entry, KeyKind, MAX_KEYS};
pub(crate) use target::{Classes, MAX_CLASSES, MAX_LABEL, MAX_WEIGHT, Target};
pub(crate) use times::TimeKind;
pub(crate) use unseen::{Unseen, UnseenCounts};
pub(crate) use vocabulary::Vocabulary;

use crate::Result;
use crate::error::refuse;

/// The most dense features that a model may have.
pub(crate) const MAX_FEATURES: usize = 1_000_000;

/// How one feature's values become bins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Binning {
    Numbers(Arc<Cuts>),
    Categories(Box<Vocabulary>),
}

impl Binning {
    /// How many bins there are, the missing one included.
    pub fn bins(&self) -> usize {
        match self {
            Self::Numbers(cuts) => cuts.len() + 2,
            Self::Categories(vocabulary) => vocabulary.len() + 2,
        }
    }

    pub fn write_bins(&self, cells: &Cells, bins: &mut [u16]) {
        match (self, cells) {
            (Self::Numbers(cuts), Cells::Numbers(numbers)) => cuts.write_bins(numbers, bins),
            (Self::Categories(vocabulary), Cells::Categories(categories)) => {
                vocabulary.write_bins(categories, bins)
            }
            _ => unreachable!("an input's kind decides both its binning and its cells"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Encoder {
    pub inputs: Vec<Input>,
    /// By the number of each sparse input. A factorization machine does not bin keys: there they
    /// are no features, and their input has the width 0.
    pub keys: BTreeMap<usize, Keys>,
    /// Each input's features, one after another.
    pub features: Vec<Binning>,
}

impl Encoder {
    /// Each input, with its number and its features.
    pub fn spans(&self) -> impl Iterator<Item = (usize, &Input, Range<usize>)> {
        self.inputs.iter().enumerate().scan(0, |end, (number, input)| {
            let start = std::mem::replace(end, *end + input.width());
            Some((number, input, start..*end))
        })
    }

    /// The (feature, row, bin) of each known key among the entries of a sparse input.
    pub fn bin_entries(
        &self,
        input: usize,
        first_feature: usize,
        entries: &Entries,
    ) -> impl Iterator<Item = (usize, usize, u16)> {
        let keys = &self.keys[&input];
        entries.all.iter().filter_map(move |entry| {
            let feature = first_feature + keys.find(entry.key)?;
            let Binning::Numbers(cuts) = &self.features[feature] else { return None };
            Some((feature, entry.row as usize, cuts.bin_of(entry.value)))
        })
    }

    /// Gives the entries of a sparse input the known spellings of their keys.
    pub fn respell(&self, input: usize, mut entries: Entries) -> Entries {
        if self.inputs[input].any_spelling {
            self.keys[&input].respell(&mut entries);
        }
        entries
    }

    /// Marks the keys that are other spellings of `used` ones. A model that forgot them would take
    /// them for those.
    pub fn with_other_spellings(&self, mut used: Vec<bool>) -> Vec<bool> {
        for (number, _, features) in self.spans().filter(|(_, input, _)| input.any_spelling) {
            if let Some(keys) = self.keys.get(&number) {
                keys.mark_other_spellings(&mut used[features]);
            }
        }
        used
    }

    /// For each feature of a sparse input, the bin of a row that lacks it.
    pub fn absent_bins(&self) -> Vec<Option<u16>> {
        let bin = |kind: Kind, feature: usize| match (kind, &self.features[feature]) {
            (Kind::Sparse { absent_is_missing: true, .. }, _) => Some(0),
            (Kind::Sparse { .. }, Binning::Numbers(cuts)) => Some(cuts.bin_of(0.0)),
            _ => None,
        };
        self.spans()
            .flat_map(|(_, input, features)| features.map(|feature| bin(input.kind, feature)))
            .collect()
    }

    /// Each feature's name. A vector's elements are counted from 1, as in SQL.
    pub fn feature_names(&self) -> Vec<String> {
        let name = |number: usize, input: &Input, element: usize| match input.kind {
            Kind::Vector { .. } => format!("{}[{}]", input.name, element + 1),
            Kind::Sparse { .. } => format!("{}[{}]", input.name, self.keys[&number].text(element)),
            _ => input.name.clone(),
        };
        let names =
            |(number, input, _)| (0..Input::width(input)).map(move |element| name(number, input, element));
        self.spans().flat_map(names).collect()
    }

    /// Checks what deserializing cannot.
    pub fn validate(&self, for_factors: bool) -> Result<()> {
        let mut features = self.features.iter();
        let matches = self.inputs.iter().enumerate().all(|(number, input)| {
            let width = self.keys.get(&number).map(|keys| if for_factors { 0 } else { keys.len() });
            let has_keys = width == matches!(input.kind, Kind::Sparse { .. }).then(|| input.width());
            let categorical = matches!(input.kind, Kind::Category { .. });
            has_keys
                && (0..input.width()).all(|_| {
                    features.next().is_some_and(|binning| {
                        categorical == matches!(binning, Binning::Categories(_))
                            && (binning.bins() <= 1 << 16 || categorical && for_factors)
                    })
                })
        });
        let has_stray_keys = self.keys.keys().any(|&input| input >= self.inputs.len());
        if !matches || features.next().is_some() || self.inputs.is_empty() || has_stray_keys {
            refuse!(ModelFile, "its features do not match its inputs");
        }
        Ok(())
    }
}
