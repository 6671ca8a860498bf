//! Lists of numbers of one length, split into a column per element.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};

use super::{Cells, Input, Keys, MAX_FEATURES, Numbers};
use crate::Result;
use crate::error::refuse;
use crate::names::quoted;

pub(super) fn element_field(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(field) | LargeList(field) | ListView(field) | LargeListView(field) | FixedSizeList(field, _) => {
            Some(field)
        }
        _ => None,
    }
}

/// A NULL list gives missing elements. Returns `None` if every list is NULL.
pub(super) fn elements(name: &str, array: &ArrayRef) -> Result<Option<Vec<Numbers>>> {
    let Some(field) = element_field(array.data_type()) else { return Ok(None) };
    let lists = cast(array, &DataType::LargeList(field.clone()))?;
    let lists = lists.as_list::<i64>();
    let mut lengths =
        (0..lists.len()).filter(|&row| lists.is_valid(row)).map(|row| lists.value_length(row) as usize);
    let Some(width) = lengths.next() else { return Ok(None) };
    if let Some(other) = lengths.find(|&length| length != width) {
        return Err(uneven(name, width, other));
    }
    if width > MAX_FEATURES {
        refuse!(Data, "the lists in {} have {width} elements, and the limit is {MAX_FEATURES}", quoted(name));
    }
    let offsets = lists.value_offsets();
    let (first, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let values = Numbers::read(&lists.values().slice(first, end - first))?;
    let starts = Vec::from_iter(
        (0..lists.len()).map(|row| lists.is_valid(row).then(|| offsets[row] as usize - first)),
    );
    Ok(Some(
        (0..width).map(|element| values.pick(starts.iter().map(|start| Some((*start)? + element)))).collect(),
    ))
}

impl Input {
    /// For an input that goes by position and is given as a list or a struct, the cells of each of `keys`.
    pub(crate) fn read_by_position(&self, keys: &Keys, array: &ArrayRef) -> Result<Option<Vec<Cells>>> {
        let Some(count) = self.positions.filter(|_| array.as_map_opt().is_none()) else { return Ok(None) };
        let columns = match array.as_struct_opt() {
            Some(fields) => Some(fields.flatten().1.iter().map(Numbers::read).collect::<Result<Vec<_>>>()?),
            None => elements(&self.name, array)?,
        };
        columns.iter().try_for_each(|columns| self.check_width(count, columns.len()))?;
        let mut columns = Vec::from_iter(columns.into_iter().flatten().map(Some));
        let cells = |position: usize| {
            let column = columns.get_mut(keys.key(position) as usize).and_then(Option::take);
            Cells::Numbers(column.unwrap_or_else(|| Numbers::F32(vec![f32::NAN; array.len()].into())))
        };
        Ok(Some((0..keys.len()).map(cells).collect()))
    }
}

pub(super) fn uneven(name: &str, expected: usize, found: usize) -> crate::Error {
    let name = quoted(name);
    crate::Error::Data(format!(
        "the lists in {name} must all have one length, but there are {expected} and {found}"
    ))
}
