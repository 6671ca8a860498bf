//! The file formats of `EXPORT MODEL`.

use std::path::Path;

use bowyer_core::{Error, Model, Value, XgboostSyntax};
use datafusion::common::{Result, plan_err};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// Whichever the file's extension shows.
    Unnamed,
    Bowyer,
    Xgboost,
    Html,
}

impl Format {
    const NAMES: [(&str, Self); 3] =
        [("bowyer", Self::Bowyer), ("xgboost", Self::Xgboost), ("html", Self::Html)];

    pub fn from_options(options: Vec<(String, Value)>) -> Result<Self> {
        if let Some((name, _)) = options.iter().find(|(name, _)| name != "format") {
            return plan_err!("unknown option {name}: an export's only option is format");
        }
        let known = match options.as_slice() {
            [] => return Ok(Self::Unnamed),
            [(_, Value::Text(wanted))] if wanted.eq_ignore_ascii_case("lightgbm") => {
                return plan_err!("the format lightgbm is read, not written: use bowyer, xgboost or html");
            }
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

    /// The file for the model `name` at `location`.
    pub fn write(self, model: &Model, name: &str, location: &str) -> bowyer_core::Result<Vec<u8>> {
        let extension = Path::new(location).extension().unwrap_or_default().to_ascii_lowercase();
        match (self, extension.to_str().unwrap_or_default()) {
            (Self::Unnamed | Self::Xgboost, "ubj") => model.to_xgboost(XgboostSyntax::Ubjson),
            (Self::Unnamed, "json") | (Self::Xgboost, _) => model.to_xgboost(XgboostSyntax::Json),
            (Self::Unnamed, "html" | "htm") | (Self::Html, _) => Ok(model.to_html(name)?.into_bytes()),
            (Self::Unnamed, extension) if !may_hold_own_format(extension) => {
                Err(Error::Unsupported(format!(
                    "Bowyer writes no .{extension} files. The formats are bowyer (.bowyer), xgboost (.json or .ubj) \
                 and html (.html); for another file name, give one as in OPTIONS (format = 'bowyer')"
                )))
            }
            (Self::Unnamed | Self::Bowyer, _) => Ok(model.to_bytes()),
        }
    }
}

/// Whether `extension` promises no other format: it is Bowyer's, a neutral one, or a version or date.
fn may_hold_own_format(extension: &str) -> bool {
    let version = extension.strip_prefix('v').unwrap_or(extension);
    ["bowyer", "model", "bin"].contains(&extension) || !version.contains(char::is_alphabetic)
}
