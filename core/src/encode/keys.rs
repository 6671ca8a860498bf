//! The known keys of a sparse column.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize, Serializer};

use super::spellings::Match;
use super::{Categories, Entries, Entry, Vocabulary};
use crate::kernels::roomy_filled;
use crate::shards::Packed;

/// The slots of a column's cache of keys, which take a mebibyte.
const SETTLED: usize = 1 << 17;

/// The keys of a sparse column that a model knows, in their order there.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Stored<Vec<i64>, Vocabulary, KeyList, Packed<f32>>")]
pub(crate) struct Keys {
    list: KeyList,
    /// For a factorization machine, each key's largest size in training. Empty if all values were 1.
    scales: Packed<f32>,
    positions: Positions,
    /// A cache of string keys that were found to be no other spelling of a known one.
    settled: OnceLock<Arc<[AtomicI64]>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum KeyList {
    Integers(Vec<i64>),
    Strings(Vocabulary),
}

#[derive(Serialize, Deserialize)]
enum Stored<I, S, L, F> {
    Integers(I),
    Strings(S),
    Scaled(L, F),
}

#[derive(Clone, Debug)]
enum Positions {
    Hashed(HashMap<i64, u32>),
    /// By key, for small integers such as LIBSVM's. `u32::MAX` for an unknown one.
    Direct(Vec<u32>),
}

impl Keys {
    pub fn len(&self) -> usize {
        match &self.list {
            KeyList::Integers(keys) => keys.len(),
            KeyList::Strings(keys) => keys.len(),
        }
    }

    /// The position of the key that an [`Entry`](super::Entry) has.
    #[inline]
    pub fn find(&self, key: i64) -> Option<usize> {
        let position = match &self.positions {
            Positions::Hashed(positions) => positions.get(&key),
            Positions::Direct(positions) => {
                positions.get(usize::try_from(key).ok()?).filter(|&&at| at != u32::MAX)
            }
        };
        position.map(|&position| position as usize)
    }

    /// Replaces each unknown key by the one known key that it is another spelling of. Of several
    /// spellings in one row, the known one counts, or else the first in byte order.
    pub fn respell(&self, entries: &mut Entries) {
        let (KeyList::Strings(known), Some(names)) = (&self.list, &entries.names) else { return };
        let settled = self.settled.get_or_init(|| (0..SETTLED).map(|_| AtomicI64::new(0)).collect());
        let (mut new_keys, mut buffer) = (HashMap::new(), Vec::new());
        for entry in &entries.all {
            // The lowest bit of a string's key is always set.
            let slot = &settled[(entry.key >> 1) as usize % SETTLED];
            if slot.load(Relaxed) != entry.key && !new_keys.contains_key(&entry.key) {
                match known.other_spellings(names.value(entry.code), &mut buffer).position() {
                    Some(position) => _ = new_keys.insert(entry.key, self.key(position)),
                    None => slot.store(entry.key, Relaxed),
                }
            }
        }
        if new_keys.is_empty() {
            return;
        }
        let new_key = |entry: &Entry| new_keys.get(&entry.key).copied();
        for row in entries.all.chunk_by_mut(|a, b| a.row == b.row) {
            row.sort_unstable_by_key(|entry| match new_key(entry) {
                Some(key) => (key, Some(names.value(entry.code))),
                None => (entry.key, None),
            });
            row.iter_mut().for_each(|entry| entry.key = new_key(entry).unwrap_or(entry.key));
        }
        entries.all.dedup_by_key(|entry| (entry.row, entry.key));
    }

    /// Extends `marked`, which goes by position, to the other spellings of its keys.
    pub fn mark_other_spellings(&self, marked: &mut [bool]) {
        let KeyList::Strings(keys) = &self.list else { return };
        let chosen =
            Vocabulary::from_iter((0..marked.len()).filter(|&at| marked[at]).map(|at| keys.value(at)));
        let mut buffer = Vec::new();
        for (is_marked, key) in marked.iter_mut().zip(keys.values()) {
            *is_marked |= chosen.other_spellings(key, &mut buffer) != Match::None;
        }
    }

    /// The key at `position`, as an [`Entry`](super::Entry) has it.
    pub fn key(&self, position: usize) -> i64 {
        match &self.list {
            KeyList::Integers(keys) => keys[position],
            KeyList::Strings(keys) => Categories::digest(keys.value(position)),
        }
    }

    /// The key at `position`, if it is a string.
    pub fn name(&self, position: usize) -> Option<&[u8]> {
        if let KeyList::Strings(keys) = &self.list { Some(keys.value(position)) } else { None }
    }

    pub fn text(&self, position: usize) -> String {
        match &self.list {
            KeyList::Integers(keys) => keys[position].to_string(),
            KeyList::Strings(keys) => keys.text(position),
        }
    }

    /// What a factorization machine divides the values of the key at `position` by.
    #[inline]
    pub fn scale(&self, position: usize) -> f32 {
        self.scales.0.get(position).copied().unwrap_or(1.0)
    }

    pub fn has_scales(&self) -> bool {
        !self.scales.0.is_empty()
    }

    pub fn with_scales(self, scales: Vec<f32>) -> Self {
        Self { scales: Packed(scales), ..self }
    }

    pub fn subset(&self, positions: impl Iterator<Item = usize>) -> Self {
        Self::from(match &self.list {
            KeyList::Integers(keys) => KeyList::Integers(positions.map(|position| keys[position]).collect()),
            KeyList::Strings(keys) => {
                KeyList::Strings(positions.map(|position| keys.value(position)).collect())
            }
        })
    }
}

impl From<KeyList> for Keys {
    fn from(list: KeyList) -> Self {
        let mut keys = Self {
            list,
            scales: Packed::default(),
            positions: Positions::Direct(Vec::new()),
            settled: OnceLock::new(),
        };
        let numbered = (0..keys.len()).map(|position| (keys.key(position), position as u32));
        let greatest = numbered.clone().map(|(key, _)| key as u64).max().unwrap_or(0);
        keys.positions = if greatest < 8 * keys.len() as u64 {
            let mut positions = roomy_filled(u32::MAX, greatest as usize + 1);
            numbered.for_each(|(key, position)| positions[key as usize] = position);
            Positions::Direct(positions)
        } else {
            Positions::Hashed(numbered.collect())
        };
        keys
    }
}

impl TryFrom<Stored<Vec<i64>, Vocabulary, KeyList, Packed<f32>>> for Keys {
    type Error = &'static str;

    fn try_from(stored: Stored<Vec<i64>, Vocabulary, KeyList, Packed<f32>>) -> Result<Self, Self::Error> {
        match stored {
            Stored::Integers(keys) => Ok(KeyList::Integers(keys).into()),
            Stored::Strings(keys) => Ok(KeyList::Strings(keys).into()),
            Stored::Scaled(list, Packed(scales)) => Some(Self::from(list))
                .filter(|keys| {
                    keys.len() == scales.len() && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite())
                })
                .map(|keys| keys.with_scales(scales))
                .ok_or("a sparse column's scales do not match its keys"),
        }
    }
}

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match &self.list {
            list if self.has_scales() => Stored::Scaled(list, &self.scales),
            KeyList::Integers(keys) => Stored::Integers(keys),
            KeyList::Strings(keys) => Stored::Strings(keys),
        };
        stored.serialize(serializer)
    }
}
