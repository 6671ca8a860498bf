//! Where SQL functions find models by name.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{PoisonError, RwLock};

use bowyer_core::{Model, find_name};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};

use crate::planning_error;

/// Finds models by name while a query is planned.
pub trait ModelSource: Debug + Send + Sync {
    /// The version that a query should run with. Asked once for all of a query's predictions.
    fn current(&self, name: &str) -> Result<Model>;

    /// A version to take result types from.
    ///
    /// DataFusion asks for an expression's type many times, so a slow source may answer from a cache.
    fn recent(&self, name: &str) -> Result<Model> {
        self.current(name)
    }
}

/// Named models, held in memory.
#[derive(Debug, Default)]
pub struct ModelRegistry {
    models: RwLock<BTreeMap<String, Model>>,
}

impl ModelRegistry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a model, and returns the one that it replaces. Running queries keep their version.
    pub fn insert(&self, name: impl Into<String>, model: Model) -> Option<Model> {
        self.models.write().unwrap_or_else(PoisonError::into_inner).insert(name.into(), model)
    }

    /// Removes a model, and returns it.
    pub fn remove(&self, name: &str) -> Option<Model> {
        self.models.write().unwrap_or_else(PoisonError::into_inner).remove(name)
    }
}

impl ModelSource for ModelRegistry {
    fn current(&self, name: &str) -> Result<Model> {
        let models = self.models.read().unwrap_or_else(PoisonError::into_inner);
        let names: Vec<&str> = models.keys().map(String::as_str).collect();
        Ok(models[match_model_name(&names, name)?].clone())
    }
}

/// The one of `names` that is `wanted`: exactly, or else the only one that differs just in case.
pub fn match_model_name<'a>(names: &[&'a str], wanted: &str) -> Result<&'a str> {
    match find_name(names.iter().copied(), wanted).map_err(planning_error)? {
        Some(index) => Ok(names[index]),
        None => plan_err!("model '{wanted}' does not exist"),
    }
}

/// Reads the literal that names the model in a call of `function`.
pub(crate) fn model_name<'a>(function: &str, literal: Option<&'a ScalarValue>) -> Result<&'a str> {
    literal.and_then(|value| value.try_as_str().flatten()).ok_or_else(|| {
        plan_datafusion_err!(
            "{function} takes a model's name first, in single quotes: {function}('my_model')"
        )
    })
}
