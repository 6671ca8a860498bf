//! The file formats of `EXPORT MODEL` and `CREATE MODEL ... FROM`.

use std::path::Path;

use bowyer_core::{Error, Model, Value, XgboostSyntax};
use datafusion::common::{Result, plan_err};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// Whichever a file's content shows when it is read, or its extension when it is written.
    Unnamed,
    Bowyer,
    Xgboost,
    Lightgbm,
    Html,
}

impl Format {
    const NAMES: [(&str, Self); 4] = [
        ("bowyer", Self::Bowyer),
        ("xgboost", Self::Xgboost),
        ("lightgbm", Self::Lightgbm),
        ("html", Self::Html),
    ];

    pub fn from_options(options: Vec<(String, Value)>) -> Result<Self> {
        if let Some((name, _)) = options.iter().find(|(name, _)| name != "format") {
            return plan_err!("unknown option {name}: a model file's only option is format");
        }
        let known = match options.as_slice() {
            [] => return Ok(Self::Unnamed),
            [(_, Value::Text(wanted))] => {
                Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            }
            [_] => None,
            _ => return plan_err!("option format is given twice"),
        };
        match known {
            Some(&(_, format)) => Ok(format),
            None => plan_err!("option format must be '{}'", Self::NAMES.map(|(name, _)| name).join("' or '")),
        }
    }

    pub fn read(self, bytes: &[u8]) -> bowyer_core::Result<Model> {
        match self {
            Self::Unnamed => Model::from_any_format(bytes),
            Self::Bowyer => Model::from_bytes(bytes),
            Self::Xgboost => Model::from_xgboost(bytes),
            Self::Lightgbm => Model::from_lightgbm(bytes),
            Self::Html => Err(Error::Unsupported("the format html is a report, and holds no model".into())),
        }
    }

    /// The file for the model `name` at `location`.
    pub fn write(self, model: &Model, name: &str, location: &str) -> bowyer_core::Result<Vec<u8>> {
        let extension = Path::new(location).extension().unwrap_or_default().to_ascii_lowercase();
        match (self, extension.to_str().unwrap_or_default()) {
            (Self::Unnamed | Self::Xgboost, "ubj") => model.to_xgboost(XgboostSyntax::Ubjson),
            (Self::Unnamed, "json") | (Self::Xgboost, _) => model.to_xgboost(XgboostSyntax::Json),
            (Self::Unnamed, "html" | "htm") | (Self::Html, _) => Ok(model.to_html(name)?.into_bytes()),
            (Self::Unnamed | Self::Bowyer, _) => Ok(model.to_bytes()),
            (Self::Lightgbm, _) => Err(Error::Unsupported(
                "the format lightgbm is read, not written: use bowyer, xgboost or html".into(),
            )),
        }
    }
}
