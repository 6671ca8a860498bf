//! The integration tests: one binary, because each links all of DataFusion.

mod estimator;
mod examples;
mod loading;
mod metrics;
mod model_store;
mod slt;
mod support;
