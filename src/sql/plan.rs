//! Plans DataFusion's statements. Its planner cannot await, so their models are fetched for it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use bowyer_udfs::{bind_models, unbound_models};
use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;

use crate::store::ModelStore;
use crate::{Error, corrections, tables};

/// The plan of `statement`, tied to the current version of each model. `named` are those in its text.
pub(super) async fn plan(
    ctx: &SessionContext,
    store: &ModelStore,
    mut statement: Statement,
    named: &BTreeSet<String>,
) -> Result<LogicalPlan> {
    corrections::check_syntax(ctx, &mut statement)?;
    let mut versions = HashMap::new();
    for name in named {
        match store.get_for_planning(name).await {
            Ok(model) => _ = versions.insert(name.clone(), model),
            // The planner will say so, unless the name is not a model's after all.
            Err(Error::UnknownModel { .. } | Error::ModelName { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let plan = tables::plan(ctx, statement).await;
    store.expire();
    let plan = corrections::correct_statement(plan?)?;
    // Views and prepared statements follow their models.
    if matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_)) | LogicalPlan::Statement(_)) {
        return Ok(plan);
    }
    for name in unbound_models(&plan)? {
        if let Entry::Vacant(version) = versions.entry(name) {
            let model = store.get(version.key()).await?;
            version.insert(model);
        }
    }
    bind_models(plan, versions)
}
