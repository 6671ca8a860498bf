//! Exact findings about each input: its categories' counts, or its values while they are few.

use std::cmp::Reverse;

use arrow::datatypes::i256;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::encode::{Categories, Cells, Input, Kind, MISSING, Numbers, Vocabulary};

#[derive(Serialize, Deserialize)]
pub(super) enum InputSummary {
    /// One per feature, once a vector's width is known.
    Numbers(Option<Vec<FewValues>>),
    Categories(CategoryCounts),
}

impl InputSummary {
    pub fn new(input: &Input) -> Self {
        match input.kind {
            Kind::Number(_) => Self::Numbers(Some(vec![FewValues::default()])),
            Kind::Vector { .. } => Self::Numbers(None),
            Kind::Sparse { .. } | Kind::Margin | Kind::Margins { .. } => Self::Numbers(Some(Vec::new())),
            Kind::Category { .. } => Self::Categories(CategoryCounts::default()),
        }
    }

    pub fn set_width(&mut self, input: &Input, width: usize) -> Result<()> {
        let Self::Numbers(features) = self else { return Ok(()) };
        input.check_width(features.get_or_insert_with(|| vec![FewValues::default(); width]).len(), width)
    }

    /// Returns by how many bytes the category counts have grown.
    pub fn add(&mut self, cells: &[Cells], max_bin: usize) -> usize {
        let mut grown = 0;
        for (element, cells) in cells.iter().enumerate() {
            match (&mut *self, cells) {
                (Self::Numbers(Some(features)), Cells::Numbers(numbers)) => {
                    features[element].add(numbers, max_bin)
                }
                (Self::Categories(counts), Cells::Categories(categories)) => {
                    let before = counts.heap_bytes();
                    counts.add(categories);
                    grown += counts.heap_bytes() - before;
                }
                _ => unreachable!("an input's kind decides both its summary and its cells"),
            }
        }
        grown
    }

    pub fn merge(&mut self, other: Self, input: &Input, max_bin: usize) -> Result<()> {
        if let Self::Numbers(Some(others)) = &other {
            self.set_width(input, others.len())?;
        }
        match (self, other) {
            (Self::Numbers(Some(features)), Self::Numbers(Some(others))) => {
                features.iter_mut().zip(others).for_each(|(feature, other)| feature.merge(other, max_bin));
            }
            (Self::Categories(counts), Self::Categories(other)) => counts.merge(&other),
            _ => {}
        }
        Ok(())
    }
}

/// The integers behind digests that are only hashes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LargeValues(HashMap<i64, [u8; 32]>);

impl LargeValues {
    pub fn note(&mut self, numbers: &Numbers, row: usize) {
        if let Some(large) = numbers.large(row) {
            self.0.insert(numbers.digest(row), large.to_le_bytes());
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Sorts digests with their counts by value, and joins equal ones. Missing values are dropped.
    pub fn sorted(&self, digests: impl Iterator<Item = (i64, u64)>) -> Vec<(i256, u64)> {
        let mut present = Vec::new();
        digests.filter(|&(digest, _)| digest != MISSING).for_each(|entry| present.push(entry));

        present.sort_unstable_by_key(|&(digest, _)| digest);
        let value =
            |digest: i64| self.0.get(&digest).map_or(digest.into(), |&bytes| i256::from_le_bytes(bytes));
        let runs = present.chunk_by(|a, b| a.0 == b.0);
        let mut values = Vec::with_capacity(present.len());
        values.extend(runs.map(|run| (value(run[0].0), run.iter().map(|entry| entry.1).sum())));
        if !self.0.is_empty() {
            values.sort_unstable();
        }
        values
    }
}

/// A feature's distinct values, until there are too many for each to have a bin.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FewValues {
    digests: HashSet<i64>,
    large: LargeValues,
    too_many: bool,
    /// Rows without a value, while there are not too many values.
    pub missing: u64,
}

impl FewValues {
    fn add(&mut self, numbers: &Numbers, max_bin: usize) {
        if self.too_many {
            return;
        }
        // A small cache of recent values answers nearly every row without touching the set.
        let mut recent = [MISSING; 1024];
        let mut buffer = Vec::new();
        let digests = numbers.digests(&mut buffer);
        self.missing += digests.iter().filter(|&&digest| digest == MISSING).count() as u64;
        for (row, &digest) in digests.iter().enumerate() {
            let slot = &mut recent[((digest as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize];
            if (*slot != digest) & (digest != MISSING) {
                *slot = digest;
                self.digests.insert(digest);
                self.large.note(numbers, row);
                if self.digests.len() > max_bin {
                    return self.give_up();
                }
            }
        }
    }

    fn merge(&mut self, other: Self, max_bin: usize) {
        self.digests.extend(other.digests);
        self.missing += other.missing;
        self.large.merge(other.large);
        if self.too_many || other.too_many || self.digests.len() > max_bin {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        *self = Self { too_many: true, ..Self::default() };
    }

    pub fn sorted(&self) -> Option<Vec<(i256, u64)>> {
        (!self.too_many).then(|| self.large.sorted(self.digests.iter().map(|&digest| (digest, 1))))
    }
}

/// How many rows have each value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CategoryCounts {
    pub values: Vocabulary,
    counts: Vec<u64>,
}

impl CategoryCounts {
    pub fn add(&mut self, categories: &Categories) {
        categories
            .values()
            .zip(&categories.counts()[1..])
            .for_each(|(value, &count)| self.count(value, count));
    }

    pub fn merge(&mut self, other: &Self) {
        other.values.values().zip(&other.counts).for_each(|(value, &count)| self.count(value, count));
    }

    pub fn rows(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn rarest(&self) -> Option<u64> {
        self.counts.iter().copied().min()
    }

    fn count(&mut self, value: &[u8], count: u64) {
        let position = self.values.insert(value);
        self.counts.resize(self.values.len(), 0);
        self.counts[position] += count;
    }

    fn heap_bytes(&self) -> usize {
        self.values.heap_bytes() + self.counts.capacity() * size_of::<u64>()
    }

    /// The `limit` most common values, in byte order or else the most common first. Ties go by hash,
    /// which favours no part of the alphabet.
    pub fn most_common(&self, limit: usize, in_byte_order: bool) -> Vocabulary {
        let ranked = self.values.values().zip(&self.counts);
        let mut kept = Vec::from_iter(ranked.map(|(value, &count)| (Reverse(count), xxh3_64(value), value)));
        if kept.len() > limit {
            kept.select_nth_unstable(limit);
            kept.truncate(limit);
        }
        match in_byte_order {
            true => kept.sort_unstable_by_key(|entry| entry.2),
            false => kept.sort_unstable(),
        }
        kept.into_iter().map(|entry| entry.2).collect()
    }
}
