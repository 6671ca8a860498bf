//! The model files of XGBoost and LightGBM.

mod export;
mod import;
mod lightgbm;
mod ubjson;
mod xgboost;
mod xgboost_file;

pub use export::XgboostSyntax;

use super::Model;
use crate::Result;
use crate::error::refuse;

impl Model {
    /// Reads a model file of Bowyer, XGBoost or LightGBM, whichever its first bytes show it to be.
    pub fn from_any_format(bytes: &[u8]) -> Result<Self> {
        match text_start(bytes) {
            [b'{', ..] => Self::from_xgboost(bytes),
            text if text.starts_with(b"tree") => Self::from_lightgbm(bytes),
            text if text.starts_with(b"BOWYER") => Self::from_bytes(bytes),
            _ => refuse!(
                ModelFile,
                "it does not start as a model of Bowyer, XGBoost (JSON or UBJSON) or LightGBM (text) does. \
                 Load a pickle or an old binary model in its own library, and call save_model"
            ),
        }
    }
}

/// Without what an editor may have put before the text.
fn text_start(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start()
}
