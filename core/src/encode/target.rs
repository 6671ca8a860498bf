//! Labels and weights as learners read them, and classes as users get them back.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::numbers::value_type;
use super::retype::Retyping;
use super::{Categories, Family, NumberType, Numbers, Vocabulary};
use crate::Result;
use crate::error::refuse;
use crate::names::quoted;

pub(crate) const MAX_CLASSES: usize = 10_000;
/// With these limits, a weighted gradient fits an `f32`.
pub(crate) const MAX_LABEL: f64 = 1e22;
pub(crate) const MAX_WEIGHT: f64 = 1e15;

/// What a model predicts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Target {
    pub label: String,
    pub weight: Option<String>,
    pub group: Option<String>,
    pub classes: Option<Classes>,
    /// Taken off a numeric label, so that `f32` keeps the digits in which labels differ.
    pub center: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Classes {
    /// The label's Arrow type, in Arrow's own notation.
    data_type: String,
    pub names: Vocabulary,
    /// Whether the second of two classes is the positive one, as opposed to neither.
    pub has_positive: bool,
}

impl Classes {
    pub fn new(data_type: &DataType, names: Vocabulary, has_positive: bool) -> Self {
        Self { data_type: value_type(data_type).to_string(), names, has_positive }
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    fn are_strings(&self) -> bool {
        self.data_type.contains("Utf8")
    }

    fn are_numbers(&self) -> bool {
        !self.are_strings() && !self.data_type.contains("Binary")
    }

    /// The class as users would write it.
    pub fn text(&self, class: usize) -> String {
        match self.data_type.as_str() {
            "Boolean" => (self.names.value(class) == b"1").to_string(),
            _ => self.names.text(class),
        }
    }

    /// The classes in the label's own type.
    pub fn array(&self) -> Result<ArrayRef> {
        // Only flat types are labels, which also bounds the parser's recursion.
        let data_type = (self.data_type.len() < 40).then(|| self.data_type.parse().ok()).flatten();
        let Some(data_type) = data_type.filter(Target::can_be_label) else {
            refuse!(ModelFile, "its label has an unknown type");
        };
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let mut array: ArrayRef = Arc::new(BinaryArray::from_iter_values(self.names.values()));
        if !matches!(
            data_type,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_)
        ) {
            array = cast_with_options(&array, &DataType::Utf8, &strict)?;
        }
        Ok(cast_with_options(&array, &data_type, &strict)?)
    }
}

impl Target {
    pub fn class_count(&self) -> Option<usize> {
        self.classes.as_ref().map(Classes::len)
    }

    /// Whether a score means the same under both.
    pub fn same_scores(&self, other: &Self) -> bool {
        let names = |target: &Self| {
            Vec::from_iter(
                target.classes.iter().flat_map(|classes| classes.names.values().map(<[u8]>::to_vec)),
            )
        };
        self.center == other.center && names(self) == names(other)
    }

    pub fn can_be_label(data_type: &DataType) -> bool {
        Categories::is_text(data_type) || Self::can_be_weight(data_type)
    }

    pub fn can_be_weight(data_type: &DataType) -> bool {
        NumberType::of(data_type).is_some_and(|number| number.family == Family::Number)
    }

    /// A column of labels in the type that they had in training, if a file gave it another.
    pub fn retype_labels(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let retyping = match self.classes.as_ref().filter(|classes| !classes.are_numbers()) {
            Some(classes) => Retyping::to_strings(array.data_type(), &classes.names, true),
            None => Retyping::to_numbers(array.data_type(), Family::Number, None),
        };
        retyping.map_or(Ok(array.clone()), |retyping| retyping.apply("label", &self.label, array))
    }

    /// The same for weights.
    pub fn retype_weights(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let name = self.weight.as_deref().unwrap_or_default();
        let retyping = Retyping::to_numbers(array.data_type(), Family::Number, None);
        retyping.map_or(Ok(array.clone()), |retyping| retyping.apply("weight", name, array))
    }

    /// Each row's class number, or its value less the center.
    pub fn labels(&self, array: &ArrayRef) -> Result<Vec<f32>> {
        let name = quoted(&self.label);
        let Some(classes) = &self.classes else {
            let values = Numbers::read(array)?.to_floats();
            if !values.iter().all(|value| value.abs() <= MAX_LABEL) {
                refuse!(
                    Data,
                    "the label {name} is NULL, NaN or infinite in some rows; drop them with WHERE abs({name}) <= {MAX_LABEL:e}"
                );
            }
            return Ok(values.iter().map(|value| (value - self.center) as f32).collect());
        };
        let categories = Categories::read(array)?.with_any_spelling(classes.are_strings());
        if categories.codes.contains(&0) {
            refuse!(
                Data,
                "the label {name} is NULL or NaN in some rows; drop them with WHERE {name} IS NOT NULL"
            );
        }
        let mut table = vec![0];
        for (value, class) in categories.values().zip(classes.names.find_all(&categories)) {
            let Some(class) = class else {
                let value = String::from_utf8_lossy(value);
                refuse!(Data, "the label {name} has the value '{value}', which was no class in training");
            };
            table.push(class);
        }
        Ok(categories.codes.iter().map(|&code| table[code as usize] as f32).collect())
    }

    pub fn weights(&self, array: &ArrayRef) -> Result<Vec<f32>> {
        let values = Numbers::read(array)?.to_floats();
        if !values.iter().all(|value| (0.0..=MAX_WEIGHT).contains(value)) {
            let name = quoted(self.weight.as_deref().unwrap_or_default());
            refuse!(
                Data,
                "the weight {name} is NULL, NaN or out of range in some rows; drop them with WHERE {name} BETWEEN 0 AND {MAX_WEIGHT:e}"
            );
        }
        Ok(values.iter().map(|&value| value as f32).collect())
    }
}
