//! The estimator for factorization machines and multi-view machines.

use bowyer_core::{Model, Options};

use crate::estimator::typed_options;
use crate::{Dataset, Estimator, Result};

/// Marks the [`Estimator`] of factorization machines.
#[derive(Clone, Copy, Debug)]
pub struct Factors;

/// Fits a factorization machine or a multi-view machine. All its methods are listed under [`Estimator`].
///
/// ```
/// use bowyer::prelude::*;
///
/// # #[tokio::main]
/// # async fn main() -> bowyer::Result<()> {
/// let penguins = SessionContext::new().read_parquet("testdata/penguins.parquet", Default::default()).await?;
/// let rows = penguins.select_columns(&["species", "island", "year"])?;
/// let estimator = Fm::new().label("year").objective("reg:squarederror").rank(4).epochs(5);
/// assert_eq!(estimator.fit(rows).await?.factors().num_rows(), 1 + 3 + 3);
/// # Ok(())
/// # }
/// ```
pub type Fm = Estimator<Factors>;

impl Default for Fm {
    fn default() -> Self {
        Self::new()
    }
}

impl Fm {
    /// A factorization machine with every option at its default.
    pub fn new() -> Self {
        Self::with(Options::new().with("model_type", "fm"), None)
    }

    /// A multi-view machine with every option at its default.
    pub fn multi_view() -> Self {
        Self::new().option("model_type", "mvm")
    }

    typed_options! {
        /// The number of passes over the rows. By default, early stopping picks it.
        epochs: usize,
        /// The length of each id's vector.
        rank: usize,
        /// `vb` for variational Bayes, or `adagrad`. By default it follows from the data.
        solver: &str,
        /// The L2 penalty on the bias.
        reg_bias: f64,
        /// The L2 penalty on each id's weight.
        reg_linear: f64,
        /// The L2 penalty on each factor.
        reg_factors: f64,
    }

    /// Lists of columns. Ids within one list do not interact.
    pub fn views(self, views: impl IntoIterator<Item = impl IntoIterator<Item = impl Into<String>>>) -> Self {
        let names = views.into_iter().map(|view| view.into_iter().map(Into::into).collect());
        self.option("views", names.collect::<Vec<Vec<String>>>())
    }

    /// Fits to rows that were quantized for factors. Dropping the future cancels the fit.
    pub async fn fit_dataset(&self, data: &Dataset) -> Result<Model> {
        self.fit_quantized(data).await
    }
}
