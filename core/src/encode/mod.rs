//! Arrow columns to bin numbers. One encoder serves training and prediction.
//!
//! Bin 0 is always "missing". A number's bin is 1 plus the count of cuts at or below it. A
//! category's is 1 if it is rare or unseen, and otherwise 2 plus its place in the vocabulary.

mod categories;
mod cuts;
mod input;
mod numbers;
mod target;
mod vectors;
mod vocabulary;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

pub(crate) use categories::Categories;
pub(crate) use cuts::Cuts;
pub use input::Input;
pub(crate) use input::{Cells, Kind};
pub(crate) use numbers::{MISSING, NumberType, Numbers};
pub(crate) use target::{Classes, MAX_CLASSES, MAX_LABEL, MAX_WEIGHT, Target};
pub(crate) use vocabulary::Vocabulary;

use crate::Result;
use crate::error::refuse;

/// The most dense features that a model may have.
pub(crate) const MAX_FEATURES: usize = 1_000_000;

/// How one feature's values become bins.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Binning {
    Numbers(Cuts),
    Categories(Vocabulary),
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
    /// Each input's features, one after another.
    pub features: Vec<Binning>,
}

impl Encoder {
    /// Reads `columns`, which stand in the order of the inputs, and visits the cells of each feature.
    /// Inputs with no `wanted` feature are left unread.
    pub fn read(
        &self,
        columns: &[ArrayRef],
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, &Cells),
    ) -> Result<()> {
        let mut next = 0;
        for (input, column) in self.inputs.iter().zip(columns) {
            let features = next..next + input.width();
            next = features.end;
            if features.clone().any(&wanted) {
                for (feature, cells) in features.zip(input.read_all(column)?) {
                    if wanted(feature) {
                        visit(feature, &cells);
                    }
                }
            }
        }
        Ok(())
    }

    /// Each feature's name. A vector's elements are counted from 1, as in SQL.
    pub fn feature_names(&self) -> Vec<String> {
        let names = |input: &Input| match input.kind {
            Kind::Vector { width, .. } => {
                (1..=width).map(|element| format!("{}[{element}]", input.name)).collect()
            }
            _ => vec![input.name.clone()],
        };
        self.inputs.iter().flat_map(names).collect()
    }

    /// Checks what deserializing cannot.
    pub fn validate(&self) -> Result<()> {
        let mut features = self.features.iter();
        let matches = self.inputs.iter().all(|input| {
            let categorical = matches!(input.kind, Kind::Category { .. });
            (0..input.width()).all(|_| {
                features.next().is_some_and(|binning| {
                    categorical == matches!(binning, Binning::Categories(_)) && binning.bins() <= 1 << 16
                })
            })
        });
        if !matches || features.next().is_some() || self.inputs.is_empty() {
            refuse!(ModelFile, "its features do not match its inputs");
        }
        Ok(())
    }
}
