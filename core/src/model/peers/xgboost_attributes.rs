//! What XGBoost's interfaces, and Bowyer's exports, record among a model's free-form attributes.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::import::damaged;
use super::xgboost_file::{Parameters, count, standard_json};
use super::{options, pandas};
use crate::encode::Classes;
use crate::error::refuse;
use crate::model::Contents;
use crate::{Result, Value};

/// The attribute `bowyer`: what an import needs in order to predict as the exported model does.
#[derive(Serialize, Deserialize)]
pub(super) struct Exported {
    pub classes: Option<Classes>,
    pub base_margin: Option<String>,
}

/// The attribute `scikit_learn`. Before version 2.0 it holds all of the estimator's fields.
#[derive(Deserialize)]
struct Estimator {
    missing: Option<Box<RawValue>>,
    classes_: Option<Vec<Box<RawValue>>>,
    best_ntree_limit: Option<usize>,
}

pub(super) struct Attributes<'a> {
    all: &'a Parameters,
    pub exported: Option<Exported>,
    estimator: Option<Estimator>,
}

pub(super) fn of_export(Contents { encoder, target, .. }: &Contents) -> Parameters {
    let margin = encoder.inputs.iter().find(|input| input.kind.is_margin());
    let exported =
        Exported { classes: target.classes.clone(), base_margin: margin.map(|input| input.name().into()) };
    let names = target.classes.iter().map(|classes| {
        ("classes", json!(Vec::from_iter((0..classes.len()).map(|class| classes.text(class)))))
    });
    names.chain([("bowyer", json!(exported))]).map(|(name, value)| (name.into(), value.to_string())).collect()
}

impl<'a> Attributes<'a> {
    pub fn read(all: &'a Parameters) -> Result<Self> {
        fn parse<T: serde::de::DeserializeOwned>(all: &Parameters, name: &str) -> Result<Option<T>> {
            let parse = |text: &String| serde_json::from_slice(&standard_json(text.as_bytes()));
            all.get(name).map(parse).transpose().map_err(|_| damaged(name))
        }
        Ok(Self { all, exported: parse(all, "bowyer")?, estimator: parse(all, "scikit_learn")? })
    }

    pub fn missing(&self) -> Option<f32> {
        Some(pandas::scalar(self.estimator.as_ref()?.missing.as_ref()?)?.number()? as f32)
    }

    /// The labels that the model's maker would predict, if there are `count` of them.
    pub fn classes(&self, count: usize) -> Option<Classes> {
        let of_estimator = || {
            let labels = self.estimator.as_ref()?.classes_.as_ref()?;
            let labels = labels.iter().map(|label| pandas::scalar(label)).collect::<Option<_>>()?;
            options::classes(&Value::List(labels))
        };
        // Earlier exports have only the labels' texts.
        let of_texts = || {
            let texts: Vec<String> = serde_json::from_str(self.all.get("classes")?).ok()?;
            let typed = |text: &String| {
                let value = pandas::scalar(serde_json::from_str(text).ok()?)?;
                (value.text().is_none() && value.to_string() == *text).then_some(value)
            };
            let typed = texts.iter().map(typed).collect::<Option<_>>().map(Value::List);
            typed.and_then(|labels| options::classes(&labels)).or_else(|| options::classes(&texts.into()))
        };
        let of_export = self.exported.as_ref().and_then(|exported| exported.classes.clone());
        of_export.or_else(of_estimator).or_else(of_texts).filter(|classes| classes.len() == count)
    }

    /// How many trees a round has for each output. Files from before version 1.6 say so only by the way.
    pub fn parallel_trees(&self) -> Result<Option<usize>> {
        let of_estimator = self.estimator.as_ref().and_then(|estimator| estimator.best_ntree_limit);
        let limit = count(self.all, "best_ntree_limit")?.or(of_estimator);
        let rounds = count(self.all, "best_iteration")?.map(|best| best.saturating_add(1));
        Ok(limit.zip(rounds).map(|(limit, rounds)| limit / rounds))
    }

    /// The rounds to keep of the file's `rounds`, as `told` by the option `best_iteration`.
    pub fn kept_rounds(&self, rounds: usize, knows_rounds: bool, told: Option<bool>) -> Result<usize> {
        let Some(best) = count(self.all, "best_iteration")?.filter(|&best| best < rounds.saturating_sub(1))
        else {
            return Ok(rounds);
        };
        match told.unwrap_or(knows_rounds) {
            false => Ok(rounds),
            true if knows_rounds => Ok(best + 1),
            true => refuse!(
                Option,
                "best_iteration = true needs the number of trees in a round, which XGBoost did not record \
                 before version 1.4. Load the model in a later one, and save it again"
            ),
        }
    }
}
