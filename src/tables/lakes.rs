//! Table formats whose log says which files count. Read as a plain folder, such a table has its deleted rows.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, TableScan};
use futures::{StreamExt, TryStreamExt, future};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use regex::Regex;

use super::location::{Location, full_name};
use crate::save::is_local;

struct Lake {
    name: &'static str,
    /// The folder, right beneath the table's own, that holds its log.
    log: &'static str,
    /// Whether a file of this name in that folder belongs to a log.
    is_entry: fn(&str) -> bool,
}

const LAKES: [Lake; 3] = [
    Lake { name: "a Delta Lake", log: "_delta_log", is_entry: |_| true },
    Lake { name: "an Iceberg", log: "metadata", is_entry: is_iceberg_entry },
    Lake { name: "a Hudi", log: ".hoodie", is_entry: |_| true },
];

/// One page of a listing. A log shows in its first entries, and another folder named `metadata` may be huge.
const ENTRIES_TO_SEARCH: usize = 1000;

/// The table's versions, and the lists of each snapshot's files.
fn is_iceberg_entry(name: &str) -> bool {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        let version = r"(v[0-9]+|[0-9]+-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?";
        let manifest = r"snap-[0-9].*\.avro|[0-9a-f-]+-m[0-9]+\.avro";
        Regex::new(&format!("^({version}|{manifest})$")).expect("the pattern is valid")
    });
    ENTRY.is_match(name)
}

/// Refuses a plan that uses one of DataFusion's own file tables, as from `register_parquet`, within such a table.
pub(crate) async fn check_stock_tables(runtime: &RuntimeEnv, plan: &LogicalPlan) -> Result<()> {
    let mut urls = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(TableScan { source, .. })
        | LogicalPlan::Dml(DmlStatement { target: source, .. }) = node
            && let Ok(table) = source_as_provider(source)
            && let Some(table) = table.downcast_ref::<ListingTable>()
        {
            urls.extend(table.table_paths().iter().cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut searched = HashSet::new();
    for url in &urls {
        let store = runtime.object_store(url)?;
        // In a bucket, the files of one folder share their answer.
        if is_local(&store) || searched.insert(url.as_str().rsplit_once('/').map(|(folder, _)| folder)) {
            check_outside(&store, &Location::from(url), url.as_str()).await?;
        }
    }
    Ok(())
}

/// Refuses a location that is such a table, or lies within one. `text` names it to the user.
pub(super) async fn check_outside(
    store: &Arc<dyn ObjectStore>,
    location: &Location,
    text: &str,
) -> Result<()> {
    let is_local = is_local(store);
    let mut paths = vec![location.path.clone()];
    if is_local {
        // A symbolic link may lead into a table.
        let local = std::path::Path::new("/").join(location.path.as_ref());
        let real = local.ancestors().find_map(|path| Path::from_filesystem_path(path).ok());
        paths.extend(real.filter(|real| !location.path.prefix_matches(real)));
    }
    let folders = paths.iter().flat_map(|path| {
        let depth = path.parts().count() + usize::from(location.is_folder || is_local);
        (0..depth).map(move |depth| Path::from_iter(path.parts().take(depth)))
    });
    let searches = folders.map(|folder| async move {
        let mut entries = Vec::new();
        for log in LAKES.each_ref().map(|lake| folder.clone().join(lake.log)) {
            if !is_local || std::path::Path::new("/").join(log.as_ref()).is_dir() {
                // Keys that reach only one prefix may not list the folders above it.
                let found = store.list(Some(&log)).take(ENTRIES_TO_SEARCH).try_collect::<Vec<_>>().await;
                entries.extend(found.unwrap_or_default());
            }
        }
        entries
    });
    let tables = among(future::join_all(Vec::from_iter(searches)).await.iter().flatten());
    tables.first().map_or(Ok(()), |table| table.refuse(location, text))
}

/// One such table.
#[derive(PartialEq)]
pub(super) struct Table {
    kind: &'static str,
    folder: Path,
}

/// The tables whose logs are in a listing.
pub(super) fn among<'a>(objects: impl IntoIterator<Item = &'a ObjectMeta>) -> Vec<Table> {
    let table = |object: &ObjectMeta| {
        let (folder, name) = object.location.as_ref().rsplit_once('/')?;
        let (folder, log) = folder.rsplit_once('/').unwrap_or(("", folder));
        let lake = LAKES.iter().find(|lake| lake.log == log && (lake.is_entry)(name))?;
        Some(Table { kind: lake.name, folder: Path::parse(folder).ok()? })
    };
    let mut tables = Vec::from_iter(objects.into_iter().filter_map(table));
    tables.dedup();
    tables
}

impl Table {
    pub fn holds(&self, file: &Path) -> bool {
        file.prefix_matches(&self.folder)
    }

    pub fn refuse(&self, location: &Location, text: &str) -> Result<()> {
        plan_err!(
            "'{text}' reaches into {} table, at '{}'. Only its log knows which of its files count, and Bowyer \
             neither reads nor writes that. Use plain Parquet files outside the table",
            self.kind,
            full_name(&location.store_url, self.folder.as_ref())
        )
    }
}
