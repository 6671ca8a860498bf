//! The model statements.

mod execute;
mod formats;
mod nesting;
mod options;
mod parse;
mod plan;

use std::collections::BTreeSet;

use bowyer_core::Options;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::Ident;

use crate::store::IfExists;
use formats::Format;

/// One parsed statement: Bowyer's or DataFusion's. [`ml_execute`](crate::BowyerContext::ml_execute) runs it.
#[derive(Debug, Clone)]
pub struct Statement {
    kind: Kind,
    /// The models that its functions name.
    models: BTreeSet<String>,
}

#[derive(Debug, Clone)]
enum Kind {
    DataFusion(DataFusionStatement),
    Create { name: Ident, if_exists: IfExists, origin: Origin },
    Drop { name: Ident, if_exists: bool },
    Show,
    Describe { name: Ident },
    Export { name: Ident, location: String, format: Format },
    Evaluate { name: Ident, query: DataFusionStatement },
}

/// Where `CREATE MODEL` gets its model.
#[derive(Debug, Clone)]
enum Origin {
    Training { options: Options, query: DataFusionStatement },
    File { location: String, options: Options },
    Model(Ident),
}
