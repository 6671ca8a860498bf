//! The file formats of `EXPORT MODEL` and `CREATE MODEL ... FROM`.

use bowyer_core::{Model, Value};
use datafusion::common::{Result, plan_err};

#[derive(Debug, Clone, Copy)]
pub(super) enum Format {
    Bowyer,
}

impl Format {
    const NAMES: [(&str, Self); 1] = [("bowyer", Self::Bowyer)];

    pub fn from_options(options: Vec<(String, Value)>) -> Result<Self> {
        if let Some((name, _)) = options.iter().find(|(name, _)| name != "format") {
            return plan_err!("unknown option {name}: a model file's only option is format");
        }
        let known = match options.as_slice() {
            [] => return Ok(Self::Bowyer),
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
            Self::Bowyer => Model::from_bytes(bytes),
        }
    }

    pub fn write(self, model: &Model) -> bowyer_core::Result<Vec<u8>> {
        match self {
            Self::Bowyer => Ok(model.to_bytes()),
        }
    }
}
