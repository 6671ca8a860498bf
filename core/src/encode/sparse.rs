//! Maps from keys to numbers, and lists of tags. Each key is a numeric feature.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};

use super::numbers::value_type;
use super::{Categories, Numbers, Target, vectors};
use crate::Result;
use crate::error::refuse;
use crate::names::quoted;

/// The most distinct keys in one column.
pub(crate) const MAX_KEYS: usize = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum KeyKind {
    Integers,
    Strings,
    /// Strings in a list, each with the value 1.
    Tags,
}

impl KeyKind {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let DataType::Map(entries, _) = data_type else {
            let element = vectors::element_field(data_type)?;
            return Categories::is_text(element.data_type()).then_some(Self::Tags);
        };
        let DataType::Struct(fields) = entries.data_type() else { return None };
        let [key, value] = &fields[..] else { return None };
        match value_type(key.data_type()) {
            _ if !Target::can_be_weight(value.data_type()) => None,
            key if key.is_integer() => Some(Self::Integers),
            key => Categories::is_text(key).then_some(Self::Strings),
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Integers => "a map from integers to numbers",
            Self::Strings => "a map from strings to numbers",
            Self::Tags => "a list of strings",
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// An integer key itself, or the hash of a string.
    pub key: i64,
    /// NaN stands for NULL too.
    pub value: f64,
    pub row: u32,
    /// A string key's code among the batch's.
    pub(super) code: u32,
}

/// A sparse column's entries in one batch, by row. No key stands twice in a row.
#[derive(Default)]
pub(crate) struct Entries {
    pub all: Vec<Entry>,
    pub(super) names: Option<Categories>,
}

impl Entries {
    /// A NULL map or list has no entries, and a NULL tag is none.
    pub fn read(column: &str, array: &ArrayRef) -> Result<Self> {
        let Some(kind) = KeyKind::of(array.data_type()) else { return Ok(Self::default()) };
        let (offsets, keys, values) = match (array.as_map_opt(), vectors::element_field(array.data_type())) {
            (Some(map), _) => {
                let offsets = Vec::from_iter(map.value_offsets().iter().map(|&offset| offset as usize));
                (offsets, map.keys().clone(), Some(map.values()))
            }
            (None, Some(field)) => {
                let lists = cast(array, &DataType::LargeList(field.clone()))?;
                let lists = lists.as_list::<i64>();
                (
                    lists.value_offsets().iter().map(|&offset| offset as usize).collect(),
                    lists.values().clone(),
                    None,
                )
            }
            (None, None) => return Ok(Self::default()),
        };
        let (first, count) = (offsets[0], offsets[array.len()] - offsets[0]);
        let values = values.map(|values| Numbers::read(&values.slice(first, count))).transpose()?;
        let values = values.map_or_else(|| vec![1.0; count], |values| values.to_floats());
        let (mut digests, mut names) = (Vec::new(), None);
        if kind == KeyKind::Integers {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let keys = cast_with_options(&keys.slice(first, count), &DataType::Int64, &strict)?;
            digests.extend_from_slice(keys.as_primitive::<Int64Type>().values());
        } else {
            names.insert(Categories::read(&keys.slice(first, count))?).digests(&mut digests);
        }

        let mut all: Vec<Entry> = Vec::with_capacity(count);
        for row in (0..array.len()).filter(|&row| array.is_valid(row)) {
            let start = all.len();
            let entry = |at: usize| Entry {
                key: digests[at],
                value: values[at] + 0.0,
                row: row as u32,
                code: names.as_ref().map_or(1, |names| names.codes[at]),
            };
            all.extend(
                (offsets[row] - first..offsets[row + 1] - first).map(entry).filter(|entry| entry.code > 0),
            );
            if !all[start..].is_sorted_by(|a, b| a.key < b.key) {
                let mut entries = all.split_off(start);
                entries.sort_unstable_by_key(|entry| entry.key);
                entries.dedup_by_key(|entry| (entry.key, entry.value.to_bits()));
                if let Some(pair) = entries.windows(2).find(|pair| pair[0].key == pair[1].key) {
                    let key = Self { all: Vec::new(), names }.text(&pair[0]);
                    refuse!(Data, "a map in {} has two values for the key {key}", quoted(column));
                }
                all.extend(entries);
            }
        }
        Ok(Self { all, names })
    }

    /// The entry's key, if it is a string.
    pub fn name(&self, entry: &Entry) -> Option<&[u8]> {
        Some(self.names.as_ref()?.value(entry.code))
    }

    fn text(&self, entry: &Entry) -> String {
        self.name(entry).map_or(entry.key.to_string(), |name| format!("'{}'", String::from_utf8_lossy(name)))
    }
}
