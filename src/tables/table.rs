//! A table that lists its files anew for each scan, and reads them with DataFusion's own scan nodes.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Statistics, plan_err, project_schema};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::helpers::{expr_applicable_for_cols, filter_partitioned_file};
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl, PartitionedFile,
};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::prelude::{Expr, ident};
use datafusion_datasource::{TableSchema, compute_all_files_statistics};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;

use super::checked_sink::Destination;
use super::format::Format;
use super::inspect::{Inspection, Inspector, Layout};
use super::listing::{File, Source};
use super::location::check_writable;
use super::{checked_scan, lakes, partitions, schema};

#[derive(Debug)]
pub(super) struct FileTable {
    /// At least one, and all in one store.
    sources: Vec<Source>,
    inspector: Inspector,
    schema: TableSchema,
    definition: Option<String>,
}

/// A file that a scan reads, and what it holds.
type Part = (PartitionedFile, Arc<Inspection>);

impl FileTable {
    /// Makes a table of `files`, which `sources` name now. Its partition columns are the `declared`
    /// ones, or else those in the files' paths.
    pub async fn new(
        state: &dyn Session,
        sources: Vec<Source>,
        mut files: Vec<File>,
        inspector: Inspector,
        declared_partitions: Option<Vec<Field>>,
        definition: Option<String>,
    ) -> Result<Self> {
        inspector.format.keep_own(&mut files)?;
        let file_schema = match &inspector.declared {
            Some(declared) => Arc::clone(declared),
            None => {
                let store = sources[0].base.store(state.runtime_env())?;
                let inspections = inspector.inspect_all(state, &store, &files).await?;
                Arc::new(schema::merge(&files, &inspections)?)
            }
        };
        let mut partitions = declared_partitions.unwrap_or_else(|| partitions::columns(&files));
        // Some writers keep a partition's column in the files too.
        partitions.retain(|column| file_schema.column_with_name(column.name()).is_none());
        let schema =
            TableSchema::builder(file_schema).with_table_partition_cols(Fields::from(partitions)).build();
        Ok(Self { sources, inspector, schema, definition })
    }

    pub fn destination(&self) -> Destination {
        Destination {
            keys: self.schema.table_partition_cols().iter().map(|column| column.name().clone()).collect(),
            null_value: self.inspector.options.get("format.null_value").cloned(),
            ..Destination::default()
        }
    }

    fn prunes_folders(&self, filter: &Expr) -> bool {
        let names: Vec<&str> = self.schema.table_partition_cols().iter().map(|c| c.name().as_str()).collect();
        !names.is_empty() && expr_applicable_for_cols(&names, filter)
    }

    /// The files that are there now, less those whose folders `filters` rule out.
    async fn files(
        &self,
        state: &dyn Session,
        filters: &[Expr],
    ) -> Result<(Vec<File>, Vec<PartitionedFile>)> {
        let mut files = list(state, &self.sources, self.inspector.declared.is_some()).await?;
        self.inspector.format.keep_own(&mut files)?;
        let columns = self.schema.table_partition_cols();
        let schema = DFSchema::try_from(Schema::new(columns.clone()))?;
        let filters: Vec<Expr> =
            filters.iter().filter(|filter| self.prunes_folders(filter)).cloned().collect();
        let mut kept = Vec::new();
        for file in files {
            let part = PartitionedFile::from(file.meta.clone())
                .with_partition_values(partitions::values(columns, &file)?);
            let part = if filters.is_empty() {
                Some(part)
            } else {
                filter_partitioned_file(part, &filters, &schema)?
            };
            kept.extend(part.map(|part| (file, part)));
        }
        Ok(kept.into_iter().unzip())
    }

    async fn scan_layout(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        (layout, parts): (Layout, Vec<Part>),
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let format = self.inspector.file_format(state, &layout.options)?;
        let partitions = self.schema.table_partition_cols();
        let schema = TableSchema::builder(Arc::clone(&layout.schema))
            .with_table_partition_cols(partitions.clone())
            .build();

        let files: Vec<_> = parts
            .into_iter()
            .map(|part| with_statistics(state, store, &format, &layout.schema, part))
            .collect();
        let concurrency = state.config_options().execution.meta_fetch_concurrency.get();
        let files: Vec<_> = stream::iter(files).buffered(concurrency).try_collect().await?;
        let groups = FileGroup::new(files).split_files(state.config().target_partitions());
        let collected = state.config().collect_statistics();
        let (groups, statistics) =
            compute_all_files_statistics(groups, Arc::clone(schema.table_schema()), collected, false)?;

        let readable = schema.table_schema().fields().clone();
        let scan =
            FileScanConfigBuilder::new(self.sources[0].base.store_url.clone(), format.file_source(schema))
                .with_file_groups(groups)
                .with_statistics(statistics)
                .with_limit(limit.filter(|_| layout.filter.is_none()));
        let Some(mut columns) = layout.columns else {
            return plan_scan(state, &format, scan.with_projection_indices(projection.cloned())?).await;
        };

        columns.extend(partitions.iter().map(|column| ident(column.name())));
        let wanted = projection.cloned().unwrap_or_else(|| (0..columns.len()).collect());
        let expressions = wanted.iter().map(|&i| &columns[i]).chain(&layout.filter);
        let used: HashSet<&str> =
            expressions.flat_map(Expr::column_refs).map(|column| column.name()).collect();
        let read = (0..readable.len()).filter(|&i| used.contains(readable[i].name().as_str())).collect();
        let mut scan = plan_scan(state, &format, scan.with_projection_indices(Some(read))?).await?;
        let scanned = DFSchema::try_from(scan.schema())?;
        if let Some(filter) = layout.filter {
            scan = Arc::new(FilterExec::try_new(state.create_physical_expr(filter, &scanned)?, scan)?);
        }
        let output = wanted.into_iter().map(|i| {
            let name = self.schema.table_schema().field(i).name().clone();
            Ok((state.create_physical_expr(columns[i].clone(), &scanned)?, name))
        });
        Ok(Arc::new(ProjectionExec::try_new(output.collect::<Result<Vec<_>>>()?, scan)?))
    }
}

/// The files of all `sources`, each once. A source without files is an error, unless it is a folder
/// and `may_be_empty`.
pub(super) async fn list(state: &dyn Session, sources: &[Source], may_be_empty: bool) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for source in sources {
        let found = source.list(state.runtime_env()).await?;
        if found.is_empty() && source.is_glob() {
            return plan_err!("No files match '{}'", source.text);
        } else if found.is_empty() && !(may_be_empty && source.base.is_folder) {
            return plan_err!("No data at '{}': it does not exist, or is empty", source.text);
        }
        files.extend(found);
    }
    files.sort_by(|a, b| a.meta.location.cmp(&b.meta.location));
    files.dedup_by(|a, b| a.meta.location == b.meta.location);
    Ok(files)
}

async fn plan_scan(
    state: &dyn Session,
    format: &Arc<dyn FileFormat>,
    scan: FileScanConfigBuilder,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = format.create_physical_plan(state, scan.build()).await?;
    match checked_scan::file_scan(&plan) {
        Some(scan) => checked_scan::check(scan.clone(), state.runtime_env()),
        None => Ok(plan),
    }
}

async fn with_statistics(
    state: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    format: &Arc<dyn FileFormat>,
    schema: &SchemaRef,
    (file, inspection): Part,
) -> Result<PartitionedFile> {
    // A footer's minima and maxima are in the file's own types.
    let same_types = inspection.schema.fields().iter().enumerate().all(|(i, own)| {
        let same = |field: &Arc<Field>| field.name() == own.name() && field.data_type() == own.data_type();
        schema.fields().get(i).is_some_and(same) || schema.fields().iter().any(same)
    });
    let statistics =
        if same_types && !inspection.has_misleading_statistics && state.config().collect_statistics() {
            format.infer_stats(state, store, Arc::clone(schema), &file.object_meta).await?
        } else {
            Statistics::new_unknown(schema)
        };
    Ok(file.with_statistics(Arc::new(statistics)))
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.table_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.definition.as_deref()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Inexact};
        Ok(filters.iter().map(|filter| if self.prunes_folders(filter) { Exact } else { Inexact }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let store = self.sources[0].base.store(state.runtime_env())?;
        let (files, parts) = self.files(state, filters).await?;
        let inspections = self.inspector.inspect_all(state, &store, &files).await?;

        let mut layouts: Vec<(Layout, Vec<Part>)> = Vec::new();
        for ((file, mut part), inspection) in files.iter().zip(parts).zip(inspections) {
            if self.inspector.declared.is_none() {
                schema::check_fits(self.schema.file_schema(), file, &inspection)?;
            }
            if let Some(bytes) = inspection.csv.as_ref().and_then(|survey| survey.data.as_ref()) {
                if bytes.is_empty() {
                    continue;
                }
                part = part.with_range(bytes.start as i64, bytes.end.min(file.meta.size) as i64);
            }
            part.arrow_schema = inspection.decode_as.clone();
            let layout = self.inspector.layout(file, &inspection, self.schema.file_schema())?;
            match layouts.iter_mut().find(|(known, _)| *known == layout) {
                Some((_, parts)) => parts.push((part, inspection)),
                None => layouts.push((layout, vec![(part, inspection)])),
            }
        }

        let mut scans = Vec::new();
        for layout in layouts {
            scans.push(self.scan_layout(state, &store, layout, projection, limit).await?);
        }
        if scans.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?)));
        }
        UnionExec::try_new(scans)
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (source, inspector) = (&self.sources[0], &self.inspector);
        if source.is_glob() {
            return plan_err!("Cannot insert into the glob '{}'", source.text);
        }
        if inspector.format == Format::Libsvm {
            return plan_err!("Cannot insert into '{}': LIBSVM files are only read", source.text);
        }
        if inspector.format == Format::Csv && super::csv::has_own_options(&inspector.options) {
            return plan_err!(
                "Cannot insert into '{}': its options describe only how to read it",
                source.text
            );
        }
        check_writable(&source.text)?;
        lakes::check_outside(&source.base.store(state.runtime_env())?, &source.base, &source.text).await?;
        let partitions = self.schema.table_partition_cols().iter();
        let options = ListingOptions::new(inspector.file_format(state, &inspector.options)?)
            .with_table_partition_cols(
                partitions.map(|c| (c.name().clone(), c.data_type().clone())).collect(),
            );
        let config = ListingTableConfig::new(ListingTableUrl::try_new(source.base.url(), None)?)
            .with_listing_options(options)
            .with_schema(Arc::clone(self.schema.file_schema()));
        ListingTable::try_new(config)?.insert_into(state, input, operation).await
    }
}
