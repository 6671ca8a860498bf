//! The distinct rows with the smallest hashes, and how often each occurs: a random sample that is
//! the same in whatever order the rows come. It is drawn in parts, so that threads can share the work.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::datatypes::i256;
use hashbrown::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::features::LargeValues;
use crate::encode::{Cells, Entries, Input, Kind, MISSING, Numbers};
use crate::sync::{lock, unwrap_lock};

const PARTS: usize = 8;

/// A row's keys and values in one sparse column.
type SparseRow = Box<[(i64, f64)]>;

/// A sample that many threads may add to.
pub(super) struct Sampler {
    parts: Vec<Mutex<Part>>,
    /// The parts' own, for reading without their locks.
    ceilings: [AtomicU64; PARTS],
}

/// The rows of a batch that may enter the sample, part after part.
struct Candidates<'a> {
    rows: Vec<usize>,
    /// By numeric feature and candidate. Gathered for all parts at once, while a column is in cache.
    digests: Vec<i64>,
    inputs: &'a [Option<Vec<Cells>>],
    sparse: &'a [Entries],
}

#[derive(Serialize, Deserialize)]
pub(super) struct RowSample {
    parts: Vec<Part>,
    large: LargeValues,
}

/// Of the rows whose hashes agree in a few bits.
#[derive(Serialize, Deserialize)]
struct Part {
    /// Each kept hash's place in `counts` and in the columns.
    places: HashMap<u64, u32>,
    counts: Vec<u64>,
    /// By input and element, the digests of numbers. Rows past a column's end are missing.
    columns: Vec<Vec<Vec<i64>>>,
    large: LargeValues,
    /// By the number of each sparse input.
    sparse: BTreeMap<usize, Vec<SparseRow>>,
    /// No row with a greater hash can be in the sample.
    ceiling: u64,
    max_bin: usize,
}

impl Sampler {
    pub fn new(inputs: &[Input], max_bin: usize) -> Self {
        let parts = (0..PARTS).map(|_| Mutex::new(Part::new(inputs, max_bin))).collect();
        Self { parts, ceilings: [const { AtomicU64::new(u64::MAX) }; PARTS] }
    }

    /// Returns the bytes that the sample takes.
    pub fn add(&self, hashes: &[u64], inputs: &[Option<Vec<Cells>>], sparse: &[Entries]) -> usize {
        let (ceilings, mut dealt) =
            (self.ceilings.each_ref().map(|ceiling| ceiling.load(Relaxed)), [const { Vec::new() }; PARTS]);
        for (row, &hash) in hashes.iter().enumerate() {
            let part = usize::from((hash >> 24) as u8) % PARTS;
            dealt[part].extend((hash <= ceilings[part]).then_some(row));
        }
        let mut candidates = Candidates { rows: dealt.concat(), digests: Vec::new(), inputs, sparse };
        candidates.digests.reserve_exact(numbers_in(inputs).count() * candidates.rows.len());
        numbers_in(inputs)
            .for_each(|(.., numbers)| numbers.digests_of(&candidates.rows, &mut candidates.digests));
        let mut places = 0..;
        let add = |((part, ceiling), rows): ((&Mutex<Part>, &AtomicU64), Vec<usize>)| {
            let mut part = lock(part);
            part.add(rows.iter().zip(&mut places).map(|(&row, place)| (place, hashes[row], 1)), &candidates);
            ceiling.store(part.ceiling, Relaxed);
            part.heap_bytes()
        };
        self.parts.iter().zip(&self.ceilings).zip(dealt).map(add).sum()
    }

    pub fn finish(self) -> RowSample {
        let (mut parts, mut large) =
            (Vec::from_iter(self.parts.into_iter().map(unwrap_lock)), LargeValues::default());
        parts.par_iter_mut().for_each(Part::compact);
        parts.iter_mut().for_each(|part| large.merge(std::mem::take(&mut part.large)));
        RowSample { parts, large }
    }
}

impl Part {
    fn new(inputs: &[Input], max_bin: usize) -> Self {
        let (places, counts, large) = Default::default();
        let sparse = (0..inputs.len()).filter(|&number| matches!(inputs[number].kind, Kind::Sparse { .. }));
        let sparse = sparse.map(|number| (number, Vec::new())).collect();
        Self {
            places,
            counts,
            columns: vec![Vec::new(); inputs.len()],
            large,
            sparse,
            ceiling: u64::MAX,
            max_bin,
        }
    }

    /// 128 rows a bin, or down to 32 for wide data. It can only fall as vectors' widths become known.
    fn size(&self) -> usize {
        let features = self.columns.iter().map(Vec::len).sum::<usize>() + 128 * self.sparse.len();
        let bins = self.max_bin.clamp(256, 2048);
        ((2 << 20) / features.max(1)).clamp(32 * bins, 128 * bins) / PARTS
    }

    fn heap_bytes(&self) -> usize {
        let cells: usize = self.columns.iter().flatten().map(Vec::capacity).sum();
        let entries: usize = self.sparse.values().flatten().map(|row| row.len() + 1).sum();
        (cells + 2 * entries + self.counts.capacity()) * 8 + self.places.allocation_size()
    }

    fn add(&mut self, offered: impl Iterator<Item = (usize, u64, u64)>, candidates: &Candidates) {
        let (known, Candidates { rows, digests, inputs, sparse }) = (self.counts.len(), candidates);
        let admitted = self.admit(offered);
        let new_rows = Vec::from_iter(admitted.iter().map(|&place| rows[place]));
        for (number, (input, element, numbers)) in numbers_in(inputs).enumerate() {
            let digests = &digests[number * rows.len()..];
            column_of(&mut self.columns[input], element, known)
                .extend(admitted.iter().map(|&place| digests[place]));
            if let Numbers::Exact { large: Some(_), .. } = numbers {
                new_rows.iter().for_each(|&row| self.large.note(numbers, row));
            }
        }
        for (rows, Entries { all, .. }) in self.sparse.values_mut().zip(*sparse) {
            rows.extend(new_rows.iter().map(|&row| {
                let entries = all[all.partition_point(|entry| (entry.row as usize) < row)..].iter();
                let entries =
                    entries.take_while(|entry| entry.row as usize == row).filter(|entry| entry.value != 0.0);
                entries.map(|entry| (entry.key, entry.value)).collect()
            }));
        }
        if self.counts.len() >= self.size() * 3 / 2 {
            self.compact();
        }
    }

    fn merge(&mut self, other: Self) {
        let known = self.counts.len();
        self.ceiling = self.ceiling.min(other.ceiling);
        let new_rows = self
            .admit(other.hashes().into_iter().enumerate().map(|(row, hash)| (row, hash, other.counts[row])));
        for (columns, others) in self.columns.iter_mut().zip(other.columns) {
            for (element, other) in others.iter().enumerate() {
                let digests = new_rows.iter().map(|&row| other.get(row).copied().unwrap_or(MISSING));
                column_of(columns, element, known).extend(digests);
            }
        }
        for (rows, mut others) in self.sparse.values_mut().zip(other.sparse.into_values()) {
            rows.extend(new_rows.iter().map(|&row| std::mem::take(&mut others[row])));
        }

        self.compact();
    }

    /// Takes each (row, hash, count), and returns those that are new to the sample.
    fn admit(&mut self, rows: impl IntoIterator<Item = (usize, u64, u64)>) -> Vec<usize> {
        let mut new_rows = Vec::new();
        for (row, hash, count) in rows.into_iter().filter(|&(_, hash, _)| hash <= self.ceiling) {
            let place = *self.places.entry(hash).or_insert_with(|| {
                new_rows.push(row);
                self.counts.push(0);
                self.counts.len() as u32 - 1
            });
            self.counts[place as usize] += count;
        }
        new_rows
    }

    fn hashes(&self) -> Vec<u64> {
        let mut hashes = vec![0; self.counts.len()];
        self.places.iter().for_each(|(&hash, &place)| hashes[place as usize] = hash);
        hashes
    }

    fn compact(&mut self) {
        let hashes = self.hashes();
        if hashes.len() > self.size() {
            self.ceiling = self.ceiling.min(*hashes.clone().select_nth_unstable(self.size() - 1).1);
        }
        let kept = Vec::from_iter((0..hashes.len()).filter(|&place| hashes[place] <= self.ceiling));
        self.places.clear();
        self.places.extend(kept.iter().enumerate().map(|(place, &old)| (hashes[old], place as u32)));
        self.counts = kept.iter().map(|&old| self.counts[old]).collect();
        for column in self.columns.iter_mut().flatten() {
            column.resize(hashes.len(), MISSING);
            kept.iter().enumerate().for_each(|(place, &old)| column[place] = column[old]);
            column.truncate(kept.len());
        }
        for rows in self.sparse.values_mut() {
            *rows = kept.iter().map(|&old| std::mem::take(&mut rows[old])).collect();
        }
    }

    fn digests(&self, input: usize, element: usize) -> impl Iterator<Item = (i64, u64)> {
        self.columns[input].get(element).into_iter().flatten().copied().zip(self.counts.iter().copied())
    }
}

impl RowSample {
    pub fn merge(&mut self, other: Self) {
        self.parts.par_iter_mut().zip(other.parts).for_each(|(part, other)| part.merge(other));
        self.large.merge(other.large);
    }

    /// How many rows the sample stands for, and a sparse input's (key, value, rows) by key.
    pub fn entries(&self, input: usize) -> (u64, Vec<(i64, f64, u64)>) {
        let rows = self.parts.iter().flat_map(|part| part.sparse[&input].iter().zip(&part.counts));
        let mut entries = Vec::from_iter(
            rows.flat_map(|(row, &count)| row.iter().map(move |&(key, value)| (key, value, count))),
        );
        entries.par_sort_unstable_by_key(|entry| entry.0);
        (self.parts.iter().flat_map(|part| &part.counts).sum(), entries)
    }

    /// Whether an integer input numbers `rows` rows: no value repeats, and they lie close together.
    pub fn counts_rows(&self, input: usize, rows: u64) -> bool {
        let digests = || self.parts.iter().flat_map(|part| part.digests(input, 0)).map(|(digest, _)| digest);
        let span =
            digests().max().zip(digests().min()).map_or(u64::MAX, |(most, least)| most.abs_diff(least));
        (rows / 2..4 * rows).contains(&span) && self.sorted(input, 0).iter().all(|value| value.1 == 1)
    }

    /// A feature's digest in most rows, if there is one, and the share of the other rows.
    pub fn majority(&self, input: usize, element: usize) -> Option<(i64, f64)> {
        // One part nominates it. A wrong choice changes only how the feature is stored.
        let vote = |(leader, lead): (i64, u64), (digest, count): (i64, u64)| match digest == leader {
            true => (leader, lead + count),
            false => (if count > lead { digest } else { leader }, lead.abs_diff(count)),
        };
        let (leader, _) = self.parts[0].digests(input, element).fold((MISSING, 0), vote);
        let (mut own, mut all) = ([0u64; 2], [0u64; 2]);
        for part in &self.parts {
            for (digest, count) in part.digests(input, element) {
                let is_own = u64::from(digest == leader);
                (own, all) = ([own[0] + is_own, own[1] + is_own * count], [all[0] + 1, all[1] + count]);
            }
        }
        // One row that is repeated very often would make every feature look rare, so distinct rows count too.
        let others = [0, 1].map(|way| 1.0 - own[way] as f64 / all[way].max(1) as f64);
        Some((leader, others[0].max(others[1]))).filter(|(_, others)| *others < 0.5)
    }

    /// A feature's distinct values in order, with their counts.
    pub fn sorted(&self, input: usize, element: usize) -> Vec<(i256, u64)> {
        self.large.sorted(self.parts.iter().flat_map(|part| part.digests(input, element)))
    }
}

/// Each numeric feature, with its input and element.
fn numbers_in(inputs: &[Option<Vec<Cells>>]) -> impl Iterator<Item = (usize, usize, &Numbers)> {
    inputs.iter().enumerate().flat_map(|(input, features)| {
        features.iter().flatten().enumerate().filter_map(move |(element, cells)| match cells {
            Cells::Numbers(numbers) => Some((input, element, numbers)),
            Cells::Categories(_) => None,
        })
    })
}

/// The column of `element`, filled up to `rows` rows.
fn column_of(columns: &mut Vec<Vec<i64>>, element: usize, rows: usize) -> &mut Vec<i64> {
    columns.resize(columns.len().max(element + 1), Vec::new());
    columns[element].resize(rows, MISSING);
    &mut columns[element]
}
