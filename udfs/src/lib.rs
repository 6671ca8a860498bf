//! Serves Bowyer models in any DataFusion session.
//!
//! [`install`] adds the `predict` functions, the metric aggregates and the model table functions.
//! Nothing here trains or stores a model: the `bowyer` crate does that.
//!
//! ```
//! use std::sync::Arc;
//!
//! use bowyer_udfs::{Model, ModelRegistry};
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let models = Arc::new(ModelRegistry::new());
//! models.insert("m", Model::from_any_format(&std::fs::read("../testdata/peers/xgb_plain.json")?)?);
//!
//! let ctx = bowyer_udfs::install(SessionContext::new(), models);
//! ctx.sql("SELECT predict('m', 0.5, NULL, -1.5, 2)").await?.show().await?;
//! # Ok(())
//! # }
//! ```

mod corrections;
mod metrics;
mod model_ext;
mod model_tables;
mod predict;
mod registry;

use std::sync::Arc;

pub use bowyer_core::{Model, Output};
use datafusion::error::DataFusionError;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::prelude::SessionContext;

pub use corrections::{escapes_bounds, protect_values};
pub use metrics::metric_functions;
pub use model_ext::ModelExt;
use predict::{BindModels, NameFeatures, UnboundPredict};
pub use predict::{BoundPredict, bind_models, unbound_models};
pub use registry::{ModelRegistry, ModelSource, match_model_name};

/// Adds Bowyer's functions to a session. They find models by name in `models`.
pub fn install(ctx: SessionContext, models: Arc<dyn ModelSource>) -> SessionContext {
    let session_id = ctx.session_id();
    let mut state = ctx.into_state_builder().with_session_id(session_id);
    protect_values(&mut state);
    let rules = &mut state.analyzer().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != BindModels.name());
    // Type coercion must see the bound calls.
    rules.insert(0, Arc::new(BindModels));
    let rules = &mut state.optimizer().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != NameFeatures.name());
    rules.insert(0, Arc::new(NameFeatures));

    let ctx = SessionContext::new_with_state(state.build());
    for output in Output::ALL.iter().copied() {
        ctx.register_udf(UnboundPredict::by_name(Arc::clone(&models), output).into());
    }
    for metric in metric_functions() {
        ctx.register_udaf(metric);
    }
    model_tables::register(&ctx, &models);
    ctx
}

/// Whether the SQL function of this name takes a model's name as its first argument.
pub fn takes_model_name(function: &str) -> bool {
    let mut names = Output::ALL.iter().map(|output| output.function_name()).chain(model_tables::names());
    names.any(|name| name.eq_ignore_ascii_case(function))
}

fn planning_error(error: bowyer_core::Error) -> DataFusionError {
    DataFusionError::Plan(error.to_string())
}
