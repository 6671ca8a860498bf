//! Makes file tables for `FROM 'location'` and for `CREATE EXTERNAL TABLE`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory, UrlTableFactory};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use super::format::Format;
use super::inspect::{Inspections, Inspector, Options};
use super::listing::Source;
use super::partitions;
use super::table::{FileTable, list};

/// Resolves the table names that look like locations.
pub(super) struct LocationTables {
    pub state: Box<dyn Fn() -> SessionState + Send + Sync>,
    pub known: Arc<Inspections>,
}

impl std::fmt::Debug for LocationTables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("LocationTables")
    }
}

#[async_trait]
impl UrlTableFactory for LocationTables {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        // The name in `CREATE TABLE data` is looked up too, and must not find a folder of that name.
        let is_location = name.contains(['*', '?'])
            || name.contains(std::path::is_separator)
            || Format::of_path(name).is_some()
            || name.contains('.') && std::path::Path::new(name).exists();
        if !is_location {
            return Ok(None);
        }
        let state = (self.state)();
        let sources = vec![Source::parse(name)?];
        let files = list(&state, &sources, false).await?;
        let format = Format::of_files(name, &files)?;
        let inspector = Inspector {
            format,
            options: Options::new(),
            location: name.into(),
            declared: None,
            // A text file takes a full read, so the session remembers it. A footer is kept for this statement.
            known: match format {
                Format::Csv | Format::Json | Format::Libsvm => Arc::clone(&self.known),
                Format::Parquet | Format::Arrow => Arc::default(),
            },
        };
        Ok(Some(Arc::new(FileTable::new(&state, sources, files, inspector, None, None).await?)))
    }
}

/// `CREATE EXTERNAL TABLE ... STORED AS` one format.
#[derive(Debug)]
pub(super) struct ExternalTables(pub Format);

#[async_trait]
impl TableProviderFactory for ExternalTables {
    async fn create(
        &self,
        state: &dyn Session,
        table: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        // Streams, sort orders, constraints and defaults are features of DataFusion's own tables.
        if table.unbounded
            || !table.order_exprs.is_empty()
            || !table.constraints.is_empty()
            || !table.column_defaults.is_empty()
        {
            return DefaultTableFactory::new().create(state, table).await;
        }
        let sources = table.locations.iter().map(|text| Source::parse(text)).collect::<Result<Vec<_>>>()?;
        let Some(first) = sources.first() else { return plan_err!("The table needs a LOCATION") };
        if let Some(other) = sources.iter().find(|source| source.base.store_url != first.base.store_url) {
            return plan_err!("'{}' and '{}' are in different stores", first.text, other.text);
        }

        let declares_columns = !table.schema.fields().is_empty();
        if declares_columns && self.0 == Format::Libsvm {
            return plan_err!("A LIBSVM table's columns are label, qid and features: declare none");
        }
        let files = list(state, &sources, declares_columns).await?;
        let mut columns: Vec<Field> =
            table.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        let in_paths = partitions::columns(&files);
        let mut partitions = Vec::new();
        for name in &table.table_partition_cols {
            let column = columns.iter().chain(&in_paths).find(|column| column.name() == name);
            let missing = || plan_datafusion_err!("No folder of '{}' is named {name}=...", first.text);
            partitions.push(column.ok_or_else(missing)?.clone().with_nullable(true));
        }
        // A declared column that the folders give is a partition, with or without PARTITIONED BY.
        if partitions.is_empty() {
            let given =
                columns.iter().filter(|column| in_paths.iter().any(|key| key.name() == column.name()));
            partitions.extend(given.map(|column| column.clone().with_nullable(true)));
        }
        columns.retain(|column| partitions.iter().all(|partition| partition.name() != column.name()));

        let inspector = Inspector {
            format: self.0,
            options: table.options.clone(),
            location: first.text.clone(),
            declared: declares_columns.then(|| Arc::new(Schema::new(columns))),
            known: Arc::default(),
        };
        inspector.file_format(state, &table.options)?;
        let partitions = (declares_columns || !partitions.is_empty()).then_some(partitions);
        let definition = table.definition.clone();
        Ok(Arc::new(FileTable::new(state, sources, files, inspector, partitions, definition).await?))
    }
}
