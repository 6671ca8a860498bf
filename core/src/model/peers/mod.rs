//! The model files of XGBoost and LightGBM.

mod export;
mod features;
mod import;
mod lightgbm;
mod moments;
mod options;
mod pandas;
mod singles;
mod split;
mod ubjson;
mod xgboost;
mod xgboost_attributes;
mod xgboost_categories;
mod xgboost_file;

pub use export::XgboostSyntax;
use options::{Format, ImportOptions};

use super::Model;
use crate::error::refuse;
use crate::{Options, Result};

impl Model {
    /// Reads a model file of Bowyer, XGBoost or LightGBM, whichever its first bytes show it to be.
    pub fn from_any_format(bytes: &[u8]) -> Result<Self> {
        Self::import(bytes, &Options::new())
    }

    /// Reads a model that XGBoost saved as JSON or UBJSON.
    pub fn from_xgboost(bytes: &[u8]) -> Result<Self> {
        xgboost::read(bytes, &ImportOptions::default())
    }

    /// Reads a model that LightGBM saved as text.
    pub fn from_lightgbm(bytes: &[u8]) -> Result<Self> {
        lightgbm::read(bytes, &ImportOptions::default())
    }

    /// Like [`from_any_format`](Self::from_any_format), with the options of `CREATE MODEL ... FROM`: `format`,
    /// and `missing`, `categories`, `classes`, `base_margin` and `best_iteration` for what a file leaves open.
    pub fn import(bytes: &[u8], options: &Options) -> Result<Self> {
        let options = ImportOptions::parse(options)?;
        let format = match (options.format, text_start(bytes)) {
            (Some(format), _) => format,
            (_, [b'{', ..]) => Format::Xgboost,
            (_, text) if text.starts_with(b"tree") => Format::Lightgbm,
            (_, text) if text.starts_with(b"BOWYER") => Format::Bowyer,
            _ => refuse!(
                ModelFile,
                "it does not start as a model of Bowyer, XGBoost (JSON or UBJSON) or LightGBM (text) does. \
                 Load a pickle or an old binary model in its own library, and call save_model"
            ),
        };
        options.check_for(format)?;
        match format {
            Format::Bowyer => Self::from_bytes(bytes),
            Format::Xgboost => xgboost::read(bytes, &options),
            Format::Lightgbm => lightgbm::read(bytes, &options),
        }
    }
}

/// Without what an editor may have put before the text.
fn text_start(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start()
}
