//! Base margins: a number for each row or, under softmax, a list with one for each class.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::{Encoder, Kind, Numbers, Target, vectors};
use crate::Result;
use crate::error::refuse;
use crate::names::quoted;

/// The kind of input that a column of this type makes, if it can hold margins. The classes are yet to be counted.
pub(crate) fn margin_kind(data_type: &DataType) -> Option<Kind> {
    match vectors::element_field(data_type) {
        Some(field) => Target::can_be_weight(field.data_type()).then_some(Kind::Margins { classes: 0 }),
        None => Target::can_be_weight(data_type).then_some(Kind::Margin),
    }
}

/// A column for each class, or a single one. There is none if every list is NULL.
pub(crate) fn margin_columns(name: &str, array: &ArrayRef) -> Result<Vec<Numbers>> {
    match vectors::element_field(array.data_type()) {
        Some(_) => Ok(vectors::elements(name, array)?.unwrap_or_default()),
        None => Ok(vec![Numbers::read(array)?]),
    }
}

/// By row and class, with at least one for each row. What is NULL becomes NaN.
pub(crate) fn read_margins(name: &str, array: &ArrayRef) -> Result<Vec<f64>> {
    let mut classes = Vec::from_iter(margin_columns(name, array)?.iter().map(Numbers::to_floats));
    if classes.len() <= 1 {
        return Ok(classes.pop().unwrap_or_else(|| vec![f64::NAN; array.len()]));
    }
    Ok((0..array.len()).flat_map(|row| classes.iter().map(move |class| class[row])).collect())
}

impl Encoder {
    /// How many base margins a row has.
    pub fn margins_per_row(&self) -> usize {
        self.margin_counts().next().unwrap_or(0)
    }

    fn margin_counts(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|input| match input.kind {
            Kind::Margins { classes } => Some(classes),
            kind => kind.is_margin().then_some(1),
        })
    }

    pub fn validate_margins(&self, outputs: usize) -> Result<()> {
        if self.margin_counts().enumerate().any(|(number, count)| number > 0 || count != outputs) {
            refuse!(ModelFile, "its base margins do not match its classes");
        }
        Ok(())
    }

    /// The base margins among `columns`, which stand in the order of the inputs, by row and class.
    pub fn margins(&self, columns: &[ArrayRef]) -> Result<Option<Vec<f32>>> {
        let Some(position) = self.inputs.iter().position(|input| input.kind.is_margin()) else {
            return Ok(None);
        };
        let (input, column, wanted) = (&self.inputs[position], &columns[position], self.margins_per_row());
        let (margins, name) = (read_margins(input.name(), column)?, || quoted(input.name()));
        if margins.iter().any(|margin| margin.is_nan()) {
            let name = name();
            let test = if input.kind == Kind::Margin {
                format!("; drop them with WHERE NOT isnan({name})")
            } else {
                String::new()
            };
            refuse!(Data, "the base margin {name} is NULL or NaN in some rows{test}");
        } else if margins.len() != wanted * column.len() {
            let found = margins.len() / column.len();
            refuse!(
                Data,
                "the base margin {} has {found} numbers a row, and there are {wanted} classes",
                name()
            );
        }
        Ok(Some(margins.into_iter().map(|margin| margin as f32).collect()))
    }
}
