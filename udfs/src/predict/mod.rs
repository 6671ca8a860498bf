//! `predict` and its siblings.
//!
//! SQL planning yields calls of [`UnboundPredict`], which only name a model. Before a query runs,
//! [`BindModels`] replaces each with a call of [`BoundPredict`], which holds one version of the model
//! and takes its features in training order. Views keep the unbound calls, so they follow a replaced model.

mod analyzer;
mod arguments;
mod bound;
mod scope;
mod unbound;

pub(crate) use analyzer::{BindModels, NameFeatures};
pub use analyzer::{bind_models, unbound_models};
pub(crate) use arguments::bind;
pub use bound::BoundPredict;
pub(crate) use scope::Scope;
pub(crate) use unbound::UnboundPredict;
