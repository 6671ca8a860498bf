//! Rows as a factorization machine reads them: each bin of a dense feature, and each key of a
//! sparse column, is an id.

use std::ops::Range;

use arrow::array::ArrayRef;

use super::{Binning, Cells, Encoder, Entries, Kind, Unseen, Vocabulary};
use crate::Result;

/// The most ids in one model.
pub(crate) const MAX_IDS: usize = 1 << 30;
/// A sparse value counts as at most this many times the largest that its key had in training.
const MAX_VALUE: f32 = 1024.0;

/// A dense feature, of whose ids each row has exactly one, or a sparse column.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub input: usize,
    /// `None` for a sparse column.
    pub feature: Option<usize>,
    pub ids: Range<usize>,
}

/// Each row's ids, ascending.
#[derive(Default)]
pub(crate) struct IdRows {
    pub ids: Vec<u32>,
    /// One for each id, or none if they are all 1.
    pub values: Vec<f32>,
    /// Where each row ends.
    pub ends: Vec<usize>,
}

impl IdRows {
    /// Where the entries of `rows` stand.
    #[inline(always)]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        let start = |row: usize| if row == 0 { 0 } else { self.ends[row - 1] };
        start(rows.start)..start(rows.end)
    }

    #[inline(always)]
    pub fn value(&self, entry: usize) -> f32 {
        self.values.get(entry).copied().unwrap_or(1.0)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.ids[..]) + size_of_val(&self.values[..]) + size_of_val(&self.ends[..])
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.values.clear();
        self.ends.clear();
    }

    /// Appends some of `other`'s entries, without ending a row.
    #[inline(always)]
    pub fn push_entries(&mut self, other: &Self, entries: Range<usize>) {
        if !other.values.is_empty() || !self.values.is_empty() {
            self.values.resize(self.ids.len(), 1.0);
            self.values.extend(entries.clone().map(|entry| other.value(entry)));
        }
        self.ids.extend_from_slice(&other.ids[entries]);
    }

    /// Some rows of each of `parts`, one after another.
    pub fn joined<'a>(parts: impl Iterator<Item = (&'a Self, Range<usize>)> + Clone) -> Self {
        let mut joined = Self::default();
        joined.ids.reserve_exact(parts.clone().map(|(part, rows)| part.span(rows).len()).sum());
        for (part, rows) in parts {
            let (entries, first) = (part.span(rows.clone()), joined.ids.len());
            joined.ends.extend(part.ends[rows].iter().map(|end| end - entries.start + first));
            joined.push_entries(part, entries);
        }
        joined.values.shrink_to_fit();
        joined.ends.shrink_to_fit();
        joined
    }
}

impl Encoder {
    /// The dense features, then the sparse columns, with their ids.
    pub fn fields(&self) -> Vec<Field> {
        let dense = self.spans().flat_map(|(input, _, features)| {
            features.map(move |feature| (input, Some(feature), self.features[feature].bins()))
        });
        let sparse = self.keys.iter().map(|(&input, keys)| (input, None, keys.len()));
        let field = |end: &mut usize, (input, feature, ids): (usize, Option<usize>, usize)| {
            let start = std::mem::replace(end, *end + ids);
            Some(Field { input, feature, ids: start..*end })
        };
        dense.chain(sparse).scan(0, field).collect()
    }

    /// The ids of `columns`, which stand in the order of the inputs.
    pub fn read_ids(&self, columns: &[ArrayRef], unseen: Option<&Unseen>) -> Result<IdRows> {
        let (mut cells, mut sparse) = (Vec::new(), Vec::new());
        for (number, (input, column)) in self.inputs.iter().zip(columns).enumerate() {
            match input.kind {
                Kind::Sparse { .. } => {
                    sparse.push(self.respell(number, Entries::read(input.name(), column)?))
                }
                _ => cells.extend(input.read_all(column)?),
            }
        }
        Ok(self.ids(&cells, &sparse, columns[0].len(), unseen))
    }

    /// `cells` go by dense feature, and `sparse` by sparse column.
    pub fn ids(&self, cells: &[Cells], sparse: &[Entries], rows: usize, unseen: Option<&Unseen>) -> IdRows {
        let (width, mut first) = (cells.len(), 0);
        let (mut ids, mut bins) = (vec![0; rows * width], vec![0; rows]);
        for (feature, (binning, cells)) in self.features.iter().zip(cells).enumerate() {
            let column = ids.iter_mut().skip(feature).step_by(width);
            if let (Binning::Categories(vocabulary), Cells::Categories(categories)) = (binning, cells) {
                let table = vocabulary.bins_by_code(categories);
                column.zip(&categories.codes).for_each(|(id, &code)| *id = first + table[code as usize]);
                if let Some(unseen) = unseen {
                    let (codes, other) = (&categories.codes, Vocabulary::OTHER.into());
                    let unknown = || codes.iter().filter(|&&code| table[code as usize] == other).count();
                    let values = codes.iter().filter(|&&code| code != 0).count();
                    unseen.add(feature, if table.contains(&other) { unknown() } else { 0 }, values);
                }
            } else {
                binning.write_bins(cells, &mut bins);
                column.zip(&bins).for_each(|(id, &bin)| *id = first + u32::from(bin));
            }
            first += binning.bins() as u32;
        }
        if sparse.is_empty() {
            return IdRows { ids, values: Vec::new(), ends: (1..=rows).map(|row| row * width).collect() };
        }
        self.with_sparse(&ids, first, sparse, rows, unseen)
    }

    /// Unknown keys, zeros and missing values are left out.
    fn with_sparse(
        &self,
        dense: &[u32],
        mut first: u32,
        sparse: &[Entries],
        rows: usize,
        unseen: Option<&Unseen>,
    ) -> IdRows {
        let mut columns = Vec::new();
        for (keys, entries) in self.keys.values().zip(sparse) {
            // A pass of its own lets many look-ups wait for memory at once.
            let positions = Vec::from_iter(entries.all.iter().map(|entry| keys.find(entry.key)));
            if let Some(unseen) = unseen {
                // Training keeps no key for a zero or a missing value.
                let values = entries.all.iter().zip(&positions).filter(|(entry, _)| entry.value.abs() > 0.0);
                let unknown = values.clone().filter(|(_, position)| position.is_none()).count();
                unseen.add(self.features.len() + columns.len(), unknown, values.count());
            }
            let present = entries.all.iter().zip(positions).filter(|(entry, _)| entry.value.abs() > 0.0);
            let found = present.filter_map(move |(entry, position)| {
                let (position, value) = (position?, entry.value as f32);
                let value = if value.is_finite() { value / keys.scale(position) } else { value.signum() };
                Some((entry.row as usize, first + position as u32, value.clamp(-MAX_VALUE, MAX_VALUE)))
            });
            columns.push(found.peekable());
            first += keys.len() as u32;
        }
        let (width, mut all, mut own) = (self.features.len(), IdRows::default(), Vec::new());
        for row in 0..rows {
            own.clear();
            own.extend(dense[row * width..][..width].iter().map(|&id| (id, 1.0)));
            for column in &mut columns {
                while let Some((_, id, value)) = column.next_if(|entry| entry.0 == row) {
                    own.push((id, value));
                }
            }
            own.sort_unstable_by_key(|entry| entry.0);
            all.ids.extend(own.iter().map(|entry| entry.0));
            all.values.extend(own.iter().map(|entry| entry.1));
            all.ends.push(all.ids.len());
        }
        if all.values.iter().all(|&value| value == 1.0) {
            all.values = Vec::new();
        }
        all
    }
}
