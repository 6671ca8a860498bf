//! Options that have been checked against the table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::table::Spec;
use super::{Options, Value};
use crate::Result;
use crate::error::refuse;
use crate::objective::Objective;

/// Valid values under their options' first names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Given(pub BTreeMap<String, Value>);

impl Given {
    fn parse(options: &Options) -> Result<Self> {
        let mut given = BTreeMap::new();
        for (name, value) in &options.0 {
            let spec = Spec::find(name)?;
            if given.insert(spec.names[0].to_owned(), spec.check(name, value)?).is_some() {
                refuse!(Option, "the option {} is given twice", spec.names.join(" or "));
            }
        }
        Ok(Self(given))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.text()
    }

    pub fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).into_iter().flat_map(Value::items).filter_map(Value::text)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.number()
    }

    pub fn whole(&self, name: &str) -> Option<i64> {
        if let Value::Int(int) = self.0.get(name)? { Some(*int) } else { None }
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        if let Value::Bool(flag) = self.0.get(name)? { Some(*flag) } else { None }
    }

    pub fn objective(&self) -> Option<Objective> {
        self.text("objective").and_then(Objective::named)
    }

    /// Sets `name` unless it has a value.
    pub fn default_to(&mut self, name: &str, value: impl Into<Value>) {
        self.0.entry(name.to_owned()).or_insert_with(|| value.into());
    }
}

/// The options that a dataset fixes for every fit on it.
const FIXED_BY_DATA: &[&str] =
    &["label", "weight", "validation", "categorical", "max_categories", "max_bin", "positive_class"];

/// The options that decide how rows are read and quantized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataParams(pub(crate) Given);

impl DataParams {
    /// Checks `options`, which may name column roles, `categorical`, `max_categories`, `max_bin`,
    /// `positive_class`, and an `objective` that says whether the label is a class or a number.
    pub fn parse(options: &Options) -> Result<Self> {
        let params = Params::parse(options)?;
        if let Some(name) = Given::parse(options)?.0.keys().find(|name| !params.data.0.has(name)) {
            refuse!(Option, "{name} is an option of a fit, not of a dataset");
        }
        Ok(params.data)
    }

    pub(crate) fn max_bin(&self) -> usize {
        self.0.whole("max_bin").unwrap_or(255) as usize
    }

    pub(crate) fn max_categories(&self) -> usize {
        self.0.whole("max_categories").unwrap_or(10_000) as usize
    }

    /// The options that have defaults, with them.
    pub(crate) fn with_defaults(&self) -> Given {
        let mut used = self.0.clone();
        used.default_to("label", "label");
        used.default_to("max_bin", self.max_bin());
        used.default_to("max_categories", self.max_categories());
        used
    }

    /// Checks `options` for a fit on data that was read with these.
    pub fn params_for(&self, options: &Options) -> Result<Params> {
        let (mut given, fixed) = (Given::parse(options)?, self.with_defaults());
        for &name in FIXED_BY_DATA {
            if let Some(value) = given.0.get(name).filter(|&value| fixed.0.get(name) != Some(value)) {
                refuse!(
                    Option,
                    "{name} = {value} differs from the dataset's; give it when the dataset is built"
                );
            }
        }
        for (name, value) in &self.0.0 {
            given.default_to(name, value.clone());
        }
        Params::new(given)
    }
}

/// Checked options for one fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Params {
    /// Those that decide how rows are read.
    pub data: DataParams,
    pub(crate) given: Given,
    /// Apart from the rest, since it is no part of the model.
    checkpoint: Option<String>,
}

impl Params {
    /// Checks names, types and ranges.
    pub fn parse(options: &Options) -> Result<Self> {
        Self::new(Given::parse(options)?)
    }

    /// Where the fit is to keep its state. The caller passes that place in
    /// [`Hooks::checkpoints`](crate::Hooks::checkpoints).
    pub fn checkpoint(&self) -> Option<&str> {
        self.checkpoint.as_deref()
    }

    fn new(mut given: Given) -> Result<Self> {
        if given.has("validation") && given.has("validation_fraction") {
            refuse!(
                Option,
                "validation and validation_fraction both choose the validation rows: give one of them"
            );
        }
        let checkpoint = given.0.remove("checkpoint").and_then(|url| url.text().map(str::to_owned));
        let mut data = given.clone();
        data.0.retain(|name, _| name == "objective" || FIXED_BY_DATA.contains(&name.as_str()));
        Ok(Self { data: DataParams(data), given, checkpoint })
    }
}
