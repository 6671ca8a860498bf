//! Findings about the keys of a sparse column.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::encode::{Entries, Entry};
use crate::random::scramble;

/// Keys are dealt into this many parts, so that threads can count at once.
pub(super) const PARTS: usize = 16;
/// The most distinct values that one part remembers, over all its keys.
const VALUES_PER_PART: usize = 1 << 18;

pub(super) fn part_of(key: i64) -> usize {
    scramble(key as u64) as usize % PARTS
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct KeyPart {
    pub keys: HashMap<i64, KeyValues>,
    /// In place of `keys`, for a factorization machine: the size of each one's largest finite value.
    pub sizes: HashMap<i64, f32>,
    /// Whether any of their values is not 1.
    pub has_values: bool,
    pub names: HashMap<i64, ByteBuf>,
    /// The most values that a key was allowed at the last sweep.
    allowance: usize,
    name_bytes: usize,
}

/// A key's values other than zero.
#[derive(Serialize, Deserialize)]
pub(super) struct KeyValues {
    pub rows: u64,
    least: f64,
    greatest: f64,
    /// The distinct values between those two, ascending, until there are too many.
    between: Option<Vec<f64>>,
}

impl Default for KeyValues {
    fn default() -> Self {
        Self { rows: 0, least: f64::NAN, greatest: f64::NAN, between: Some(Vec::new()) }
    }
}

impl KeyValues {
    #[inline]
    fn note(&mut self, value: f64, allowance: usize) {
        if value == self.least || value == self.greatest || value.is_nan() {
            return;
        }
        let inner = value.min(self.greatest).max(self.least);
        (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
        let Some(between) = self.between.as_mut().filter(|_| inner > self.least && inner < self.greatest)
        else {
            return;
        };
        if let Err(place) = between.binary_search_by(|known| known.total_cmp(&inner)) {
            between.insert(place, inner);
            self.limit(allowance);
        }
    }

    fn limit(&mut self, allowance: usize) {
        self.between.take_if(|between| between.len() + 2 > allowance);
    }

    /// The values that are remembered: all of them if [`is_complete`](Self::is_complete).
    pub fn values(&self) -> impl Iterator<Item = f64> {
        let between = self.between.iter().flatten().copied();
        between.chain([self.least, self.greatest]).filter(|value| !value.is_nan())
    }

    pub fn is_complete(&self) -> bool {
        self.between.is_some()
    }
}

impl KeyPart {
    /// It only falls as keys arrive, so the order of the rows cannot decide which values are kept.
    fn allowance(&self, max_bin: usize) -> usize {
        (VALUES_PER_PART / self.keys.len().max(1)).clamp(2, max_bin)
    }

    pub fn len(&self) -> usize {
        self.keys.len() + self.sizes.len()
    }

    /// Like [`add`](Self::add), for a factorization machine.
    pub fn add_sizes(&mut self, entries: &Entries, mine: &[Entry]) {
        for entry in mine.iter().filter(|entry| !entry.value.is_nan()) {
            let size = self.sizes.entry(entry.key).or_insert_with(|| {
                if let Some(name) = entries.name(entry) {
                    self.name_bytes += name.len();
                    self.names.insert(entry.key, ByteBuf::from(name));
                }
                0.0
            });
            let own = entry.value.abs() as f32;
            *size = if own > *size && own.is_finite() { own } else { *size };
            self.has_values |= entry.value != 1.0;
        }
    }

    /// Takes in `mine`, which are this part's among `entries`.
    pub fn add(&mut self, entries: &Entries, mine: &[Entry], max_bin: usize) {
        let allowance = self.allowance(max_bin);
        for entry in mine {
            let values = self.keys.entry(entry.key).or_insert_with(|| {
                if let Some(name) = entries.name(entry) {
                    self.name_bytes += name.len();
                    self.names.insert(entry.key, ByteBuf::from(name));
                }
                KeyValues::default()
            });
            values.rows += 1;
            values.note(entry.value, allowance);
        }
        self.sweep(max_bin);
    }

    pub fn merge(&mut self, other: Self, max_bin: usize) {
        let allowance = self.allowance(max_bin);
        for (key, other) in other.keys {
            let values = self.keys.entry(key).or_default();
            values.rows += other.rows;
            values.between.take_if(|_| !other.is_complete());
            other.values().for_each(|value| values.note(value, allowance));
        }
        for (key, other) in other.sizes {
            let size = self.sizes.entry(key).or_default();
            *size = size.max(other);
        }
        self.has_values |= other.has_values;
        self.names.extend(other.names);
        self.sweep(max_bin);
    }

    fn sweep(&mut self, max_bin: usize) {
        let allowance = self.allowance(max_bin);
        if std::mem::replace(&mut self.allowance, allowance) != allowance {
            self.keys.values_mut().for_each(|values| values.limit(allowance));
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.keys.allocation_size()
            + self.sizes.allocation_size()
            + self.names.allocation_size()
            + self.name_bytes
    }
}
