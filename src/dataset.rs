//! Rows that are quantized once for many fits.

use bowyer_core::Params;
use datafusion::prelude::DataFrame;

use crate::threads::CancelOnDrop;
use crate::{Gbdt, Result, load};

/// Quantized training rows, at about a byte a cell. Clones share them.
///
/// The rows stay reserved in the memory pool of the session that read them until the last clone is dropped.
#[derive(Clone)]
pub struct Dataset(pub(crate) bowyer_core::Dataset);

impl Dataset {
    /// Reads and quantizes a query's rows.
    ///
    /// `roles` supplies the options that decide how columns are read, such as `label`, `weight`,
    /// `categorical` and `max_bin`, and the progress callback. Fits inherit those options.
    pub async fn from_dataframe(frame: DataFrame, roles: &Gbdt) -> Result<Self> {
        let params = Params::parse(roles.options())?;
        let guard = CancelOnDrop(roles.hooks());
        load::from_dataframe(frame, &params.data, &guard.0).await.map(Self)
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.0.rows() as u64
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dataset").field("rows", &self.rows()).finish_non_exhaustive()
    }
}
