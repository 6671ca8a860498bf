//! What an import can be told that a model's file does not record.

use crate::encode::{Classes, Vocabulary};
use crate::error::refuse;
use crate::names::suggestion;
use crate::{Error, Options, Result, Value};

use super::features::Names;

const NAMES: [&str; 6] = ["format", "missing", "categories", "classes", "base_margin", "best_iteration"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Bowyer,
    Xgboost,
    Lightgbm,
}

#[derive(Default)]
pub(super) struct ImportOptions {
    pub format: Option<Format>,
    /// The number that stands for a missing value, which may be NaN.
    pub missing: Option<f32>,
    pub categories: Categories,
    pub classes: Option<Classes>,
    pub base_margin: Option<String>,
    pub best_iteration: Option<bool>,
    given: Vec<&'static str>,
}

/// How the input gives categories.
#[derive(Default)]
pub(super) enum Categories {
    #[default]
    AsRecorded,
    Codes,
    /// Some features, each with its names or, without, as codes.
    ByFeature(Vec<(String, Option<Names>)>),
    /// The features that LightGBM's `pandas_categorical` lists belong to.
    PandasColumns(Vec<String>),
}

impl ImportOptions {
    pub fn parse(options: &Options) -> Result<Self> {
        let mut parsed = Self::default();
        for (name, value) in options.entries() {
            let Some(name) = NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name)) else {
                refuse!(
                    Option,
                    "unknown option {name} for a model file{}",
                    suggestion(name, NAMES.into_iter())
                );
            };
            if parsed.given.contains(&name) {
                refuse!(Option, "option {name} is given twice");
            }
            parsed.given.push(name);
            parsed.set(name, value).map_err(|expected| {
                Error::Option(format!("option {name} must be {expected}, not {value}"))
            })?;
        }
        Ok(parsed)
    }

    /// The error says what the option takes.
    fn set(&mut self, name: &str, value: &Value) -> Result<(), &'static str> {
        match (name, value) {
            ("format", _) => {
                self.format = Some(match value.text().map(str::to_lowercase).as_deref() {
                    Some("bowyer") => Format::Bowyer,
                    Some("xgboost") => Format::Xgboost,
                    Some("lightgbm") => Format::Lightgbm,
                    _ => return Err("'bowyer' or 'xgboost' or 'lightgbm'"),
                })
            }
            ("missing", _) => {
                let number = value.number().or_else(|| value.text()?.parse().ok());
                self.missing = Some(number.ok_or("a number")? as f32);
            }
            ("categories", _) => {
                self.categories = Categories::parse(value)
                    .ok_or("'codes', a map such as {town: ['Lyon', 'Oslo']}, or a list of columns")?
            }
            ("classes", _) => {
                self.classes = Some(classes(value).ok_or("a list of distinct labels of one type")?)
            }
            ("base_margin", _) => self.base_margin = Some(value.text().ok_or("a column's name")?.into()),
            (_, &Value::Bool(flag)) => self.best_iteration = Some(flag),
            _ => return Err("true or false"),
        }
        Ok(())
    }

    /// Refuses an option that means nothing for a file of `format`.
    pub fn check_for(&self, format: Format) -> Result<()> {
        let (maker, unused) = match format {
            Format::Bowyer => ("Bowyer", &NAMES[1..]),
            Format::Lightgbm => ("LightGBM", &["missing", "best_iteration"][..]),
            Format::Xgboost => return Ok(()),
        };
        match self.given.iter().find(|name| unused.contains(name)) {
            Some(name) => refuse!(Option, "option {name} does not apply to a model of {maker}"),
            None => Ok(()),
        }
    }
}

impl Categories {
    fn parse(value: &Value) -> Option<Self> {
        let is_codes = |value: &Value| value.text().is_some_and(|text| text.eq_ignore_ascii_case("codes"));
        let entry = |(feature, names): &(String, Value)| match names {
            Value::List(names) if !names.is_empty() => Some((feature.clone(), Some(Names::of(names)?))),
            _ => is_codes(names).then(|| (feature.clone(), None)),
        };
        match value {
            Value::Map(entries) => entries.iter().map(entry).collect::<Option<_>>().map(Self::ByFeature),
            Value::List(columns) => {
                let columns = columns.iter().map(|column| column.text().map(str::to_owned));
                columns.collect::<Option<_>>().map(Self::PandasColumns)
            }
            _ => is_codes(value).then_some(Self::Codes),
        }
    }
}

/// The classes with the labels in `list`, in the order of their numbers.
pub(super) fn classes(list: &Value) -> Option<Classes> {
    use arrow::datatypes::DataType::{Boolean, Float64, Int64, Utf8};
    let Value::List(labels) = list else { return None };
    let all = |test: fn(&Value) -> bool| labels.iter().all(test);
    let data_type = match labels.first()? {
        _ if all(|label| matches!(label, Value::Int(_))) => Int64,
        _ if all(|label| label.number().is_some()) => Float64,
        _ if all(|label| matches!(label, Value::Bool(_))) => Boolean,
        _ if all(|label| label.text().is_some()) => Utf8,
        _ => return None,
    };
    let names = Vocabulary::from_iter(Names::of(labels)?.by_code);
    (names.len() == labels.len()).then(|| Classes::new(&data_type, names, labels.len() == 2))
}
