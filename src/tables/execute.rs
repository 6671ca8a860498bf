//! Runs DataFusion's own statements, with all-or-nothing writes.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use datafusion::common::TableReference;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use datafusion::physical_plan::collect;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectNamePart, Value, VisitMut, VisitorMut};
use object_store::ObjectStore;
use url::Url;

use super::checked_sink::{Destination, check_sink};
use super::format::{Format, extensions};
use super::held_writes::HeldWrites;
use super::lakes;
use super::location::{Location, check_writable};
use super::stores::{access_error, find_or_connect};
use super::table::FileTable;
use crate::threads::lock;

/// Plans one of DataFusion's own statements.
pub async fn plan(ctx: &SessionContext, mut statement: Statement) -> Result<LogicalPlan> {
    clarify(ctx, &mut statement)?;
    ctx.state().statement_to_plan(statement).await
}

/// Runs a statement's plan.
///
/// A query comes back as a lazy [`DataFrame`]. `COPY` and `INSERT` have run when this returns, and
/// their files appear only if they succeed: after a failure, a dropped future or a killed process,
/// the old files are as they were.
pub async fn execute(ctx: &SessionContext, plan: LogicalPlan) -> Result<DataFrame> {
    lakes::check_stock_tables(&ctx.runtime_env(), &plan).await?;
    match write_in(&plan) {
        Some(write) => write_atomically(ctx, &plan, &destination(ctx, write).await?).await,
        None => ctx.execute_logical_plan(plan).await,
    }
}

/// Rewrites what DataFusion would misread.
fn clarify(ctx: &SessionContext, statement: &mut Statement) -> Result<()> {
    match statement {
        Statement::Statement(statement) => _ = statement.visit(&mut Queries(ctx)),
        Statement::Explain(explain) => clarify(ctx, &mut explain.statement)?,
        Statement::CopyTo(copy) => {
            match &mut copy.source {
                CopyToSource::Relation(name) => mark_as_path(ctx, name),
                CopyToSource::Query(query) => _ = query.visit(&mut Queries(ctx)),
            }
            follow_extension(copy);
            check_writable(&copy.target)?;
            copy.target = Location::parse(&copy.target)?.url().into();
        }
        Statement::CreateExternalTable(_) | Statement::Reset(_) => {}
    }
    Ok(())
}

struct Queries<'a>(&'a SessionContext);

impl VisitorMut for Queries<'_> {
    type Break = ();

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        mark_as_path(self.0, name);
        ControlFlow::Continue(())
    }
}

/// The catalog sees no quotes, so it cannot tell the folder `'data'` from a table named `data`.
fn mark_as_path(ctx: &SessionContext, name: &mut ObjectName) {
    if let [ObjectNamePart::Identifier(name)] = name.0.as_mut_slice()
        && name.quote_style == Some('\'')
        && !name.value.contains(['/', '.'])
        && std::path::Path::new(&name.value).exists()
        && !ctx.table_exist(TableReference::bare(name.value.as_str())).unwrap_or(false)
    {
        name.value.insert_str(0, "./");
    }
}

/// Writes `a.csv.gz` or `a.tsv` as its name says, unless the statement says otherwise.
fn follow_extension(copy: &mut CopyToStatement) {
    let Some(format) = Format::of_path(&copy.target) else { return };
    if !copy.stored_as.get_or_insert_with(|| format.name().into()).eq_ignore_ascii_case(format.name()) {
        return;
    }
    let (extension, compression) = extensions(&copy.target);
    let compression = compression.filter(|_| matches!(format, Format::Csv | Format::Json));
    let delimiter = (extension.as_deref() == Some("tsv")).then_some("\t");
    // Of two values for one option, the later wins.
    for (key, value) in [("compression", compression), ("delimiter", delimiter)] {
        if let Some(value) = value {
            copy.options.insert(0, (key.into(), Value::SingleQuotedString(value.into())));
        }
    }
}

fn write_in(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => Some(plan),
        LogicalPlan::Analyze(analyze) => write_in(&analyze.input),
        _ => None,
    }
}

/// `None` for a table that is not made of files.
async fn destination(ctx: &SessionContext, write: &LogicalPlan) -> Result<Option<Destination>> {
    let keeps_keys = ctx.copied_config().options().execution.keep_partition_by_columns;
    Ok(match write {
        LogicalPlan::Copy(copy) => {
            let target = ListingTableUrl::parse(&copy.output_url)?;
            let location = Location::from(&target);
            lakes::check_outside(&location.store(&ctx.runtime_env())?, &location, &copy.output_url).await?;
            let keeps = copy.options.get("execution.keep_partition_by_columns");
            Some(Destination {
                keys: copy.partition_by.clone(),
                keeps_keys: keeps.map_or(keeps_keys, |keeps| keeps.trim() == "true"),
                null_value: copy.options.get("format.null_value").cloned(),
            })
        }
        LogicalPlan::Dml(insert) if let Ok(table) = source_as_provider(&insert.target) => {
            let stock = table.downcast_ref::<ListingTable>().map(|table| Destination {
                keys: table.options().table_partition_cols.iter().map(|(name, _)| name.clone()).collect(),
                ..Destination::default()
            });
            let own = table.downcast_ref::<FileTable>().map(FileTable::destination);
            own.or(stock).map(|destination| Destination { keeps_keys, ..destination })
        }
        _ => None,
    })
}

async fn write_atomically(
    ctx: &SessionContext,
    plan: &LogicalPlan,
    destination: &Option<Destination>,
) -> Result<DataFrame> {
    let frame = DataFrame::new(ctx.state(), plan.clone());
    let mut runtime = RuntimeEnv::clone(&ctx.runtime_env());
    let stores = Arc::new(HoldingRegistry { inner: runtime.object_store_registry, held: Mutex::default() });
    runtime.object_store_registry = Arc::clone(&stores) as _;
    let task = Arc::new(frame.task_ctx().with_runtime(Arc::new(runtime)));
    let physical = destination.iter().try_fold(frame.create_physical_plan().await?, check_sink)?;
    let batches = collect(physical, task).await;

    let held = std::mem::take(&mut *lock(&stores.held));
    if let Some(failure) = held.values().find_map(|store| store.failure()) {
        return datafusion::common::exec_err!("Cannot write {failure}");
    }
    let batches = batches?;
    for (url, store) in held {
        let target = if let LogicalPlan::Copy(copy) = plan { &copy.output_url } else { &url };
        store.publish().await.map_err(|error| access_error(target, error))?;
    }
    if batches.is_empty() {
        let nothing = EmptyRelation { produce_one_row: false, schema: Arc::clone(plan.schema()) };
        return Ok(DataFrame::new(ctx.state(), LogicalPlan::EmptyRelation(nothing)));
    }
    ctx.read_batches(batches)
}

/// Hands out the session's stores, each wrapped in [`HeldWrites`].
#[derive(Debug)]
struct HoldingRegistry {
    inner: Arc<dyn ObjectStoreRegistry>,
    held: Mutex<HashMap<String, Arc<HeldWrites>>>,
}

impl ObjectStoreRegistry for HoldingRegistry {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let store = find_or_connect(self.inner.as_ref(), url)?;
        let mut held = lock(&self.held);
        let entry = held.entry(url[..url::Position::BeforePath].to_owned());
        Ok(Arc::clone(entry.or_insert_with(|| Arc::new(HeldWrites::new(store)))) as _)
    }
}
