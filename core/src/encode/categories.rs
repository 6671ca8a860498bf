//! Every string and binary layout, and numbers used as categories, brought to one form.

use std::hash::Hash;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::numbers::{MISSING, NumberType, Numbers, value_type};
use crate::Result;

/// A column as a small dictionary, so that work on a value is done once per batch.
pub(crate) struct Categories {
    /// For each row, 0 if it is missing, and otherwise 1 plus its value's position.
    pub codes: Vec<u32>,
    /// Each is used by some row. One may stand more than once.
    values: BinaryViewArray,
    /// Whether an unknown value is the one known value that it is another spelling of.
    pub any_spelling: bool,
}

impl Categories {
    pub fn is_text(data_type: &DataType) -> bool {
        use DataType::*;
        matches!(
            value_type(data_type),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_)
        )
    }

    /// Text, as opposed to bytes.
    pub fn is_string(data_type: &DataType) -> bool {
        matches!(value_type(data_type), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
    }

    pub fn read(array: &ArrayRef) -> Result<Self> {
        if NumberType::of(array.data_type()).is_some() {
            return Ok(Self::of_numbers(&Numbers::read(array)?));
        }
        let nulls = array.logical_nulls();
        let (array, (codes, firsts)) = match array.as_any_dictionary_opt() {
            Some(dictionary) if !dictionary.values().is_empty() => {
                (array.clone(), number_distinct(dictionary.normalized_keys().into_iter(), nulls.as_ref()))
            }
            _ => {
                // Equal views are equal values, and Parquet's dictionary pages give equal values equal views.
                let array = to_views(array)?;
                let distinct =
                    number_distinct(array.as_binary_view().views().iter().copied(), nulls.as_ref());
                (array, distinct)
            }
        };
        let values = to_views(&take(&array, &UInt32Array::from(firsts), None)?)?;
        Ok(Self { codes, values: values.as_binary_view().clone(), any_spelling: false })
    }

    pub fn of_numbers(numbers: &Numbers) -> Self {
        let mut buffer = Vec::new();
        let digests = numbers.digests(&mut buffer);
        let nulls = NullBuffer::from_iter(digests.iter().map(|&digest| digest != MISSING));
        let (codes, firsts) = number_distinct(digests.iter().copied(), Some(&nulls));
        Self {
            codes,
            values: BinaryViewArray::from_iter_values(firsts.iter().map(|&row| numbers.text(row as usize))),
            any_spelling: false,
        }
    }

    pub fn with_any_spelling(self, any_spelling: bool) -> Self {
        Self { any_spelling, ..self }
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.values.len()).map(|position| self.values.value(position))
    }

    pub fn value(&self, code: u32) -> &[u8] {
        self.values.value(code as usize - 1)
    }

    pub fn digest(value: &[u8]) -> i64 {
        xxh3_64(value) as i64 | 1
    }

    /// A table for looking up by code.
    pub fn table<T>(&self, missing: T, of_value: impl FnMut(&[u8]) -> T) -> Vec<T> {
        std::iter::once(missing).chain(self.values().map(of_value)).collect()
    }

    /// How many rows have each code.
    pub fn counts(&self) -> Vec<u64> {
        let mut counts = vec![0; self.values.len() + 1];
        self.codes.iter().for_each(|&code| counts[code as usize] += 1);
        counts
    }

    /// Every row's digest, which is equal for equal values.
    pub fn digests<'a>(&self, buffer: &'a mut Vec<i64>) -> &'a [i64] {
        let table = self.table(MISSING, Self::digest);
        buffer.clear();
        buffer.extend(self.codes.iter().map(|&code| table[code as usize]));
        buffer
    }
}

fn to_views(array: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match array.data_type() {
        Dictionary(..) | RunEndEncoded(..) => to_views(&cast(array, value_type(array.data_type()))?)?,
        Utf8 | LargeUtf8 => to_views(&cast(array, &Utf8View)?)?,
        FixedSizeBinary(_) => to_views(&cast(array, &LargeBinary)?)?,
        _ => cast(array, &BinaryView)?,
    })
}

/// Each row's code, and the first row of each distinct key.
fn number_distinct<K: Hash + Eq>(
    keys: impl ExactSizeIterator<Item = K>,
    nulls: Option<&NullBuffer>,
) -> (Vec<u32>, Vec<u32>) {
    let (mut seen, mut firsts) = (HashMap::with_capacity(keys.len().min(512)), Vec::new());
    let code = |(row, key)| {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return 0;
        }
        *seen.entry(key).or_insert_with(|| {
            firsts.push(row as u32);
            firsts.len() as u32
        })
    };
    (keys.enumerate().map(code).collect(), firsts)
}
