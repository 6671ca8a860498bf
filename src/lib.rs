//! Gradient-boosted trees and factorization machines for [Apache DataFusion](https://datafusion.apache.org):
//! train from a query or from Arrow batches, and predict in SQL.
//!
//! # In SQL
//!
//! [`BowyerContext`] adds the model statements and functions to a session.
//!
//! ```
//! use bowyer::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> bowyer::Result<()> {
//! let ctx = SessionContext::new().with_bowyer();
//! ctx.register_parquet("diamonds", "testdata/diamonds.parquet", Default::default()).await?;
//! ctx.ml_sql(
//!     "CREATE MODEL price OPTIONS (label = 'price', n_estimators = 20) AS
//!      SELECT carat, cut, color, price FROM diamonds",
//! )
//! .await?;
//!
//! // Plain DataFusion from here on.
//! ctx.sql("SELECT rmse(price, predict('price')) FROM diamonds").await?.show().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Models stay in memory unless [`Config::models`] names a folder or bucket for them.
//!
//! # In Rust
//!
//! [`Gbdt`] or [`Fm`] fits a [`Model`], which needs no Bowyer session. To fit many models to the same rows,
//! quantize them once into a [`Dataset`].
//!
//! ```
//! use bowyer::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> bowyer::Result<()> {
//! let ctx = SessionContext::new();
//! let diamonds = ctx.read_parquet("testdata/diamonds.parquet", Default::default()).await?;
//! let estimator = Gbdt::new().label("price").n_estimators(20);
//! let model = estimator.fit(diamonds.clone()).await?;
//!
//! // Arrow in, Arrow out.
//! let batches = diamonds.clone().limit(0, Some(5))?.collect().await?;
//! assert_eq!(model.predict(&batches[0])?.len(), batches[0].num_rows());
//!
//! // As a lazy column, and as a SQL function.
//! model.transform(diamonds.clone())?.show_limit(5).await?;
//! ctx.register_udf(model.udf("score"));
//!
//! let data = Dataset::from_dataframe(diamonds, &estimator).await?;
//! for depth in [2, 4] {
//!     let model = estimator.clone().max_depth(depth).fit_dataset(&data).await?;
//!     assert_eq!(Model::from_bytes(&model.to_bytes())?.fingerprint(), model.fingerprint());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! With the `cluster` module, the same statements and fits run on many machines.
//!
//! Dropping a fit's future cancels it and frees its memory and temporary files.

mod checkpoint;
#[cfg(feature = "cluster")]
pub mod cluster;
mod corrections;
mod dataset;
mod error;
mod estimator;
mod fm;
mod gbdt;
mod load;
mod save;
mod session;
mod sql;
mod store;
mod tables;
mod temp_folders;
mod threads;

pub use bowyer_core::{
    Error as ModelError, Model, Options, Output, Progress, Space, Value, XgboostSyntax, options_markdown,
};
pub use bowyer_udfs::ModelExt;
pub use {arrow, bowyer_udfs as udfs, datafusion, datafusion::parquet, object_store};

pub use dataset::Dataset;
pub use error::{Error, Result};
pub use estimator::Estimator;
pub use fm::{Factors, Fm};
pub use gbdt::{Gbdt, Trees};
pub use session::{BowyerContext, Config, report_unseen};
pub use sql::Statement;

/// The manual's Rust examples, as tests.
#[cfg(all(doctest, feature = "cluster"))]
mod manual {
    #[doc = include_str!("../docs/rust.md")]
    mod rust {}
    #[doc = include_str!("../docs/cluster.md")]
    mod cluster {}
}

/// What most programs need: `use bowyer::prelude::*`.
pub mod prelude {
    pub use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};

    pub use crate::{BowyerContext, Config, Dataset, Fm, Gbdt, Model, ModelExt, Output, Progress, Space};
}
