//! The hash of a row's content, and of its group.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};

use super::Roles;
use crate::Result;
use crate::encode::{Categories, Cells, Entries, MISSING, NumberType, Numbers, margin_columns};
use crate::kernels::vectorized;
use crate::random::{derive, scramble};

/// A row's hash is a sum over its cells. A missing cell adds nothing, so a NULL list can be hashed
/// before the length of the others is known.
pub(crate) struct RowHashes {
    sums: Vec<u64>,
    buffer: Vec<i64>,
    /// How many sparse entries have been added.
    pub entries: u64,
}

impl RowHashes {
    pub fn new(rows: usize) -> Self {
        Self { sums: vec![0; rows], buffer: Vec::new(), entries: 0 }
    }

    pub fn add(&mut self, input: usize, element: usize, cells: &Cells) {
        let (salt, digests) = (derive(input as u64, element as u64), cells.digests(&mut self.buffer));
        vectorized(
            #[inline(always)]
            || {
                // A copy, or the compiler would gather it for each row.
                let salt = { salt };
                for (sum, &digest) in self.sums.iter_mut().zip(digests) {
                    *sum =
                        sum.wrapping_add(if digest == MISSING { 0 } else { scramble(digest as u64 ^ salt) });
                }
            },
        );
    }

    pub fn add_entries(&mut self, input: usize, entries: &Entries) {
        for entry in entries.all.iter().filter(|entry| entry.value != 0.0) {
            let digest = crate::encode::float_digest(entry.value) as u64;
            let sum = &mut self.sums[entry.row as usize];
            *sum = sum.wrapping_add(scramble(digest ^ derive(input as u64, entry.key as u64)));
            self.entries += 1;
        }
    }

    /// Adds the columns that are not features.
    pub fn finish(mut self, roles: &Roles, batch: &RecordBatch) -> Result<Vec<u64>> {
        for (number, role) in [(0, Some(&roles.label)), (1, roles.weight.as_ref()), (3, roles.group.as_ref())]
        {
            if let Some(role) = role {
                self.add(usize::MAX, number, &cells_of(batch.column(role.position))?);
            }
        }
        if let Some(role) = &roles.margin {
            for (class, margins) in
                margin_columns(&role.name, batch.column(role.position))?.into_iter().enumerate()
            {
                self.add(usize::MAX - class, 2, &Cells::Numbers(margins));
            }
        }
        // A training row keeps the hash that it would have without a validation column.
        for row in roles.validation_flags(batch)?.iter().flat_map(|flags| flags.values().set_indices()) {
            self.sums[row] = derive(self.sums[row], 1);
        }
        Ok(self.sums)
    }
}

/// A hash of each value in a column of any type.
pub(crate) fn group_hashes(column: &ArrayRef) -> Result<Vec<u64>> {
    Ok(cells_of(column)?.digests(&mut Vec::new()).iter().map(|&digest| derive(0, digest as u64)).collect())
}

fn cells_of(column: &ArrayRef) -> Result<Cells> {
    Ok(if Categories::is_text(column.data_type()) {
        Cells::Categories(Categories::read(column)?)
    } else if NumberType::of(column.data_type()).is_some() {
        Cells::Numbers(Numbers::read(column)?)
    } else {
        let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())])?;
        let rows = converter.convert_columns(std::slice::from_ref(column))?;
        let digests = rows.iter().map(|row| Categories::digest(row.as_ref())).collect();
        Cells::Numbers(Numbers::Exact { digests, large: None, scale: 0 })
    })
}
