//! Bowyer's encoder, learners and models: Arrow batches in, a [`Model`] out.
//!
//! This crate is synchronous and knows nothing of DataFusion. Most users want the `bowyer` crate,
//! which feeds it from queries. Loading takes two passes over the rows, so that they are never
//! held whole in their raw form:
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch};
//! use bowyer_core::{Hooks, Memory, Options, Params, Survey, train};
//!
//! let ages = Int32Array::from_iter_values(0..100);
//! let adult = BooleanArray::from_iter((0..100).map(|age| Some(age >= 18)));
//! let batch = RecordBatch::try_from_iter([("age", Arc::new(ages) as ArrayRef), ("adult", Arc::new(adult))])?;
//! let params = Params::parse(&Options::new().with("label", "adult").with("n_estimators", 30))?;
//!
//! let survey = Survey::new(&batch.schema(), &params.data, &Memory::unlimited())?;
//! survey.add(&batch)?;
//! let builder = survey.finish()?;
//! builder.add(&batch)?;
//! let model = train(&builder.finish()?, &params, &Hooks::default())?;
//!
//! assert_eq!(model.predict(&batch)?.as_boolean().true_count(), 82);
//! # Ok::<(), bowyer_core::Error>(())
//! ```

mod checkpoint;
mod dataset;
mod encode;
mod envelope;
mod error;
mod fm;
mod gbdt;
mod hooks;
mod kernels;
mod learn;
mod memory;
pub mod metric;
mod model;
mod names;
mod objective;
mod options;
mod random;
mod shards;
mod spread;
mod survey;
mod sync;

pub use dataset::{Dataset, DatasetBuilder};
pub use encode::{Input, MARKERS};
pub use error::{Error, Result};
pub use hooks::{Checkpoints, Custom, Hooks, Progress, ProgressCallback, RowFunction};
pub use kernels::VectorPath;
pub use learn::{train, train_on};
pub use memory::{Memory, MemoryPool};
pub use model::{Evaluation, EvaluationSums, Model, Output, XgboostSyntax};
pub use names::find_name;
pub use options::{DataParams, Options, Params, Space, Value, options_markdown};
pub use shards::{Command, Reply, Shard, Shards};
pub use survey::{Census, Encoding, Summary, Survey};
