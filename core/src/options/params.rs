//! Options that have been checked against the table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::table::{NEEDS, Spec};
use super::{Options, Space, Value};
use crate::encode::MAX_KEYS;
use crate::error::refuse;
use crate::objective::Objective;
use crate::{Model, Result};

/// Valid values under their options' first names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Given(pub BTreeMap<String, Value>);

impl Given {
    fn parse(options: &Options) -> Result<Self> {
        let mut given = BTreeMap::new();
        for (name, value) in &options.values {
            let spec = Spec::find(name)?;
            if given.insert(spec.names[0].to_owned(), spec.check(name, value)?).is_some() {
                refuse!(Option, "the option {} is given twice", spec.names.join(" or "));
            }
        }
        if given.remove("init_model").is_some() && options.init.is_none() {
            refuse!(Option, "init_model names a model, and only SQL can look one up: pass the model itself");
        }
        Ok(Self(given))
    }

    /// Takes over what `model` was trained with, except where that is at odds with these options.
    fn inherit(&mut self, model: &Model) -> Result<()> {
        const STOPPING: [&str; 7] = [
            "n_estimators",
            "epochs",
            "early_stopping_rounds",
            "validation_fraction",
            "validation",
            "folds",
            "refit",
        ];
        let contents = model.contents();
        let (earlier, sets_stopping) = (contents.objective, STOPPING.iter().any(|name| self.has(name)));
        let keeps_objective = self.objective().is_none_or(|objective| objective == earlier);
        let kind = |objective: Objective| {
            (objective.link(), objective.classifies(), objective == Objective::Softmax)
        };
        if let Some(objective) = self.objective().filter(|&objective| kind(objective) != kind(earlier)) {
            refuse!(
                Option,
                "init_model's scores are for '{}', and '{}' cannot continue them",
                earlier.name(),
                objective.name()
            );
        } else if self
            .0
            .get("positive_class")
            .is_some_and(|class| contents.history.given.0.get("positive_class") != Some(class))
        {
            refuse!(Option, "positive_class differs from init_model's");
        }
        if let Some(kind) = self.text("model_type").filter(|&kind| kind != model.model_type()) {
            refuse!(
                Option,
                "model_type = '{kind}' differs from init_model's, which is '{}'",
                model.model_type()
            );
        } else if model.machine().is_some() {
            self.default_to("model_type", model.model_type());
            if self.whole("max_bin").is_some_and(|bins| Some(bins) != contents.history.used.whole("max_bin"))
            {
                refuse!(Option, "max_bin differs from init_model's, whose bins stay as they are");
            }
        }
        let overridden = Vec::from_iter(NEEDS.iter().filter(|need| self.has(need.1)).flat_map(|need| need.0));
        for (name, value) in &contents.history.given.0 {
            let name = name.as_str();
            let is_superseded =
                sets_stopping && STOPPING.contains(&name) || !keeps_objective && name == "eval_metric";
            let unchanged = |need: &&(_, &str, _)| self.0.get(need.1) == contents.history.used.0.get(need.1);
            let is_orphaned = overridden.contains(&&name)
                && !NEEDS.iter().filter(unchanged).any(|need| need.0.contains(&name));
            if !is_superseded && !is_orphaned && name != "num_trials" {
                self.default_to(name, Spec::find(name)?.check(name, value)?);
            }
        }
        self.default_to("objective", earlier.name());
        self.default_to("label", contents.target.label.as_str());
        Ok(())
    }

    /// The options that are to be searched.
    pub fn spaces(&self) -> impl Iterator<Item = (&str, &Space)> {
        self.0.iter().filter_map(|(name, value)| match value {
            Value::Search(space) => Some((name.as_str(), space)),
            _ => None,
        })
    }

    /// Refuses each of `given` that has no effect under these values, unless it may have one in
    /// another trial of the search that `searched` describes.
    pub fn check_relevance(&mut self, given: &Self, searched: &Self) -> Result<()> {
        for (options, deciding, values) in NEEDS {
            if self.text(deciding).is_some_and(|value| values.contains(&value)) {
                continue;
            }
            let is_searched = searched.spaces().any(|(name, _)| name == *deciding);
            if let Some(option) = options.iter().find(|option| given.has(option) && !is_searched) {
                refuse!(Option, "{option} applies only with {deciding} = '{}'", values.join("' or '"));
            }
            self.0.retain(|name, _| !options.contains(&name.as_str()));
        }
        Ok(())
    }

    /// Whether the model is a factorization machine or a multi-view machine.
    pub fn is_for_factors(&self) -> bool {
        matches!(self.text("model_type"), Some("fm" | "mvm"))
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
const FIXED_BY_DATA: &[&str] = &[
    "label",
    "weight",
    "group",
    "base_margin",
    "validation",
    "categorical",
    "max_categories",
    "max_bin",
    "positive_class",
];

/// The other options that must be the same in every trial for their results to be compared.
const SHARED_BY_TRIALS: &[&str] = &[
    "model_type",
    "objective",
    "eval_metric",
    "seed",
    "validation_fraction",
    "folds",
    "refit",
    "num_trials",
    "checkpoint",
];

/// The options that decide how rows are read and quantized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataParams {
    pub(crate) given: Given,
    /// The model to continue, whose cuts and categories the bins must include.
    pub(crate) init: Option<Model>,
}

impl DataParams {
    /// Checks `options`, which may name column roles, `categorical`, `max_categories`, `max_bin`,
    /// `positive_class`, `model_type`, and an `objective` that says whether the label is a class or a number.
    pub fn parse(options: &Options) -> Result<Self> {
        let params = Params::parse(options)?;
        if let Some(name) = Given::parse(options)?.0.keys().find(|name| !params.data.given.has(name)) {
            refuse!(Option, "{name} is an option of a fit, not of a dataset");
        }
        Ok(params.data)
    }

    /// Whether rows are stored as ids for a factorization machine, and not as bins for trees.
    pub fn is_for_factors(&self) -> bool {
        self.given.is_for_factors()
    }

    /// Fails unless rows that were read with these options suit the model of `fit`.
    pub(crate) fn check_model_type(&self, fit: &Given) -> Result<()> {
        if fit.is_for_factors() != self.is_for_factors() {
            let kind = fit.text("model_type").unwrap_or("gbdt");
            refuse!(
                Option,
                "the dataset was not built for model_type = '{kind}': give that when it is built"
            );
        }
        Ok(())
    }

    pub(crate) fn max_bin(&self) -> usize {
        self.given.whole("max_bin").unwrap_or(if self.is_for_factors() { 32 } else { 255 }) as usize
    }

    pub(crate) fn max_categories(&self) -> usize {
        let default = if self.is_for_factors() { MAX_KEYS } else { 10_000 };
        self.given.whole("max_categories").map_or(default, |limit| limit as usize)
    }

    /// The options that have defaults, with them.
    pub(crate) fn with_defaults(&self) -> Given {
        let mut used = self.given.clone();
        used.default_to("label", "label");
        used.default_to("max_bin", self.max_bin());
        used.default_to("max_categories", self.max_categories());
        used
    }

    /// Checks `options` for a fit on data that was read with these.
    pub fn params_for(&self, options: &Options) -> Result<Params> {
        let (mut given, mut fixed) = (Given::parse(options)?, self.with_defaults());
        fixed.default_to("group", "qid");
        let init = options.init.clone().or(self.init.clone());
        init.iter().try_for_each(|model| given.inherit(model))?;
        for &name in FIXED_BY_DATA {
            if let Some(value) = given.0.get(name).filter(|&value| fixed.0.get(name) != Some(value)) {
                refuse!(
                    Option,
                    "{name} = {value} differs from the dataset's; give it when the dataset is built"
                );
            }
        }
        for (name, value) in &self.given.0 {
            given.default_to(name, value.clone());
        }
        self.check_model_type(&given)?;
        Params::new(given, init)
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
        let mut given = Given::parse(options)?;
        options.init.iter().try_for_each(|model| given.inherit(model))?;
        Self::new(given, options.init.clone())
    }

    pub(crate) fn searches(&self) -> bool {
        self.given.spaces().next().is_some()
    }

    /// Where the fit is to keep its state. The caller passes that place in
    /// [`Hooks::checkpoints`](crate::Hooks::checkpoints).
    pub fn checkpoint(&self) -> Option<&str> {
        self.checkpoint.as_deref()
    }

    fn new(mut given: Given, init: Option<Model>) -> Result<Self> {
        let holdouts = Vec::from_iter(
            ["validation", "validation_fraction", "folds"].into_iter().filter(|name| given.has(name)),
        );
        if let [first, second, ..] = holdouts[..] {
            refuse!(Option, "{first} and {second} both choose the validation rows: give one of them");
        } else if given.has("folds") && given.flag("refit") == Some(false) {
            refuse!(Option, "with folds no one fit is the model, so refit cannot be false");
        } else if given.has("num_trials") && given.spaces().next().is_none() {
            refuse!(
                Option,
                "num_trials needs something to search: give an option as hparam_range(a, b), hparam_log_range(a, b) or hparam_candidates([...])"
            );
        }
        for (name, _) in given.spaces() {
            if FIXED_BY_DATA.contains(&name) {
                refuse!(
                    Option,
                    "{name} cannot be searched, since all trials share one quantized copy of the rows"
                );
            } else if SHARED_BY_TRIALS.contains(&name) {
                refuse!(Option, "{name} cannot be searched, since it must be the same in every trial");
            }
        }
        let for_factors = given.is_for_factors();
        if let Some(name) = given.0.keys().find(|name| !Spec::applies(name, for_factors)) {
            let kinds = if for_factors { "'gbdt'" } else { "'fm' or 'mvm'" };
            let instead = if name == "n_estimators" { ": give epochs" } else { "" };
            refuse!(Option, "{name} applies only with model_type = {kinds}{instead}");
        } else if let Some(limit) =
            given.whole("max_categories").filter(|&limit| limit > 65_000 && !for_factors)
        {
            refuse!(Option, "max_categories = {limit} is not allowed: for trees it must be from 1 to 65000");
        }
        let checkpoint = given.0.remove("checkpoint").and_then(|url| url.text().map(str::to_owned));
        let mut data = given.clone();
        data.0.retain(|name, _| {
            name == "objective" || name == "model_type" || FIXED_BY_DATA.contains(&name.as_str())
        });
        Ok(Self { data: DataParams { given: data, init }, given, checkpoint })
    }
}
