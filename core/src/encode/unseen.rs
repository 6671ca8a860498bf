//! Counting the values that prediction meets and a model does not know.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::{Encoder, Vocabulary};
use crate::names::quoted;
use crate::sync::lock;

/// From this share of a column's values on, unseen ones are worth a hint.
const MANY_PERCENT: u64 = 10;

#[derive(Debug, Default)]
pub(crate) struct Unseen(Mutex<UnseenCounts>);

/// The unseen values and all values, by the number of a [field](Encoder::fields). That of a dense
/// feature is its own number, for trees too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UnseenCounts(BTreeMap<usize, (u64, u64)>);

impl Unseen {
    pub fn add(&self, field: usize, unseen: usize, values: usize) {
        let mut counts = lock(&self.0);
        let sums = counts.0.entry(field).or_default();
        *sums = (sums.0 + unseen as u64, sums.1 + values as u64);
    }

    /// Counts the bins of a category feature.
    pub fn add_bins(&self, feature: usize, bins: &[u16]) {
        // Narrow sums fill the vector registers.
        let in_chunk = |chunk: &[u16], wanted| {
            chunk.iter().map(|&bin| u16::from(bin == wanted)).fold(0, u16::wrapping_add)
        };
        let count =
            |wanted| bins.chunks(u16::MAX.into()).map(|chunk| usize::from(in_chunk(chunk, wanted))).sum();
        self.add(feature, count(Vocabulary::OTHER), bins.len() - count(0));
    }

    pub fn merge(&self, other: &UnseenCounts) {
        other
            .0
            .iter()
            .for_each(|(&field, &(unseen, values))| self.add(field, unseen as usize, values as usize));
    }

    /// The counts so far, which start again from nothing.
    pub fn take(&self) -> UnseenCounts {
        std::mem::take(&mut lock(&self.0))
    }
}

impl UnseenCounts {
    pub fn hints(&self, encoder: &Encoder) -> Vec<String> {
        let hint = |(&field, &(unseen, values)): (&usize, &(u64, u64))| {
            let percent = (unseen * 100).checked_div(values).filter(|&percent| percent >= MANY_PERCENT)?;
            let name = quoted(encoder.inputs[encoder.fields().get(field)?.input].name());
            Some(format!(
                "{percent}% of the values of {name} were unseen in training, or too rare to be kept"
            ))
        };
        self.0.iter().filter_map(hint).collect()
    }
}
