//! An imported model's named features, and the names of their categories.

use super::options::Categories;
use crate::error::refuse;
use crate::names::{find_name, quoted, suggestion};
use crate::{Result, Value};

pub(super) struct Feature {
    pub name: String,
    pub categories: Option<Names>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Names {
    pub are_numbers: bool,
    pub by_code: Vec<Vec<u8>>,
    /// Second names, each with its code.
    pub aliases: Vec<(Vec<u8>, usize)>,
}

impl Names {
    pub fn new(are_numbers: bool, by_code: Vec<Vec<u8>>) -> Self {
        Self { are_numbers, by_code, aliases: Vec::new() }
    }

    /// Each value is written as the encoder writes it. Lists and maps are no names.
    pub fn of(values: &[Value]) -> Option<Self> {
        let text = |value: &Value| match *value {
            Value::Text(ref text) => Some(text.clone()),
            Value::Bool(flag) => Some(u8::from(flag).to_string()),
            Value::Int(integer) => Some(integer.to_string()),
            Value::Float(x) => Some((x + 0.0).to_string()),
            _ => None,
        };
        let by_code = values.iter().map(|value| Some(text(value)?.into_bytes())).collect::<Option<_>>()?;
        let mut names = Self::new(values.iter().all(|value| value.text().is_none()), by_code);
        // Python widens a 32-bit float to many digits, where a column of that type shows few.
        let is_single = |value: &Value| matches!(*value, Value::Float(x) if f64::from(x as f32) == x);
        if values.iter().all(is_single) {
            let short = values.iter().filter_map(Value::number).map(|x| (x as f32 + 0.0).to_string());
            let aliases = short.map(String::into_bytes).zip(0..);
            names.aliases = aliases.filter(|(alias, code)| *alias != names.by_code[*code]).collect();
        }
        Some(names)
    }

    /// Whether each category is named by its own code.
    pub fn are_codes(&self) -> bool {
        self.are_numbers
            && self.by_code.iter().zip(0..).all(|(name, code)| *name == format!("{code}").as_bytes())
    }
}

/// The position of the feature that the option `categories` calls `name`.
pub(super) fn position(features: &[Feature], name: &str) -> Result<usize> {
    let names = || features.iter().map(|feature| feature.name.as_str());
    match find_name(names(), name)? {
        Some(position) => Ok(position),
        None => refuse!(
            Option,
            "option categories has {}, which is no feature of the model{}",
            quoted(name),
            suggestion(name, names())
        ),
    }
}

impl Categories {
    /// By feature, what the option says of it, if anything: its names, or none for codes.
    pub fn by_position(&self, features: &[Feature]) -> Result<Vec<Option<Option<&Names>>>> {
        let mut told = vec![matches!(self, Self::Codes).then_some(None); features.len()];
        if let Self::ByFeature(entries) = self {
            for (name, names) in entries {
                if told[position(features, name)?].replace(names.as_ref()).is_some() {
                    refuse!(Option, "option categories has {} twice", quoted(name));
                }
            }
        }
        Ok(told)
    }
}
