//! Choosing the features of a sparse column, and their bins.

use arrow::datatypes::i256;
use rayon::prelude::*;

use super::keys::{KeyPart, KeyValues, part_of};
use crate::encode::{Cuts, KeyKind, KeyList, Keys, float_digest};

/// What the survey knows of one sparse column.
pub(super) struct SparseFindings<'a> {
    pub kind: KeyKind,
    pub parts: &'a [KeyPart],
    /// The training rows, and those of them that the sample stands for.
    pub rows: u64,
    pub sampled_rows: u64,
    /// The sample's (key, value, rows), by key.
    pub sample: Vec<(i64, f64, u64)>,
}

impl SparseFindings<'_> {
    /// The keys that were seen and those of `known`, ascending.
    pub fn keys(&self, known: Option<&Keys>) -> Keys {
        let known = known.iter().flat_map(|&keys| (0..keys.len()).map(move |position| (keys, position)));
        Keys::from(if self.kind == KeyKind::Integers {
            let seen = self.parts.iter().flat_map(|part| part.keys.keys().chain(part.sizes.keys()).copied());
            let mut keys = Vec::from_iter(seen.chain(known.map(|(keys, position)| keys.key(position))));
            keys.par_sort_unstable();
            keys.dedup();
            KeyList::Integers(keys)
        } else {
            let seen = self.parts.iter().flat_map(|part| part.names.values().map(|name| &name[..]));
            let mut names =
                Vec::from_iter(seen.chain(known.filter_map(|(keys, position)| keys.name(position))));
            names.par_sort_unstable();
            KeyList::Strings(names.into_iter().collect())
        })
    }

    /// [`keys`](Self::keys) for a factorization machine. Those of `known` keep their scales.
    pub fn scaled_keys(&self, known: Option<&Keys>) -> Keys {
        let keys = self.keys(known);
        if !self.parts.iter().any(|part| part.has_values) && !known.is_some_and(Keys::has_scales) {
            return keys;
        }
        let scale = |position: usize| {
            let key = keys.key(position);
            let seen = || self.parts[part_of(key)].sizes.get(&key).copied().filter(|&size| size > 0.0);
            known.and_then(|known| Some(known.scale(known.find(key)?))).or_else(seen).unwrap_or(1.0)
        };
        let scales = (0..keys.len()).into_par_iter().map(scale).collect();
        keys.with_scales(scales)
    }

    fn values_of(&self, key: i64) -> Option<&KeyValues> {
        self.parts[part_of(key)].keys.get(&key)
    }

    /// How many training rows have a value other than zero.
    pub fn rows_with(&self, key: i64) -> u64 {
        self.values_of(key).map_or(0, |values| values.rows)
    }

    /// The cuts that the key would get as a dense column with zeros, as far as its values are known.
    pub fn cuts(&self, key: i64, max_bin: usize) -> Cuts {
        let Some(known) = self.values_of(key) else { return Cuts::from_floats(Vec::new()) };
        let mut values = Vec::from_iter(known.values().map(|value| (float_digest(value), 1)));
        let mut zeros = 1;
        if !known.is_complete() {
            let sample = &self.sample[self.sample.partition_point(|entry| entry.0 < key)..];
            let sample = sample.iter().take_while(|entry| entry.0 == key);
            zeros += self.sampled_rows - sample.clone().map(|entry| entry.2).sum::<u64>();
            values.extend(
                sample.filter(|entry| !entry.1.is_nan()).map(|entry| (float_digest(entry.1), entry.2)),
            );
        }
        values.extend((known.rows < self.rows).then_some((float_digest(0.0), zeros)));
        values.sort_unstable();
        let distinct = values.chunk_by(|a, b| a.0 == b.0);
        let distinct = distinct.map(|run| (i256::from(run[0].0), run.iter().map(|value| value.1).sum()));
        Cuts::choose(&Vec::from_iter(distinct), None, max_bin)
    }
}
