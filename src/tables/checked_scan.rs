//! DataFusion's readers, made to read one version of each file, and to name the file in their errors.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    CsvSource, FileOpener, FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, SortOrderPushdownResult};
use datafusion_datasource::TableSchema;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;

use super::location::full_name;
use super::version::ListedVersions;
use super::{csv, footers};

type Source = Arc<dyn FileSource>;

/// The scan that `plan` is, if it is one of files.
pub(crate) fn file_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// The scan's reader, if it is a `T`, whether or not it is checked.
pub(crate) fn reader<T: FileSource>(scan: &FileScanConfig) -> Option<&T> {
    scan.file_source.downcast_ref::<Checked>().map_or(&scan.file_source, |checked| &checked.0).downcast_ref()
}

/// The same scan with another reader, which is checked if the old one was.
pub(crate) fn with_reader(scan: &FileScanConfig, reader: impl FileSource) -> Arc<dyn ExecutionPlan> {
    let mut scan = scan.clone();
    scan.file_source = if is_checked(&scan) { checked(Arc::new(reader)) } else { Arc::new(reader) };
    DataSourceExec::from_data_source(scan)
}

pub(crate) fn is_checked(scan: &FileScanConfig) -> bool {
    scan.file_source.is::<Checked>()
}

pub(crate) fn check(mut scan: FileScanConfig, runtime: &RuntimeEnv) -> Result<Arc<dyn ExecutionPlan>> {
    // The Parquet reader ignores the store that a scan hands it.
    if let Some(parquet) = reader::<ParquetSource>(&scan) {
        let readers = ParquetReaders {
            store: runtime.object_store(&scan.object_store_url)?,
            footers: runtime.cache_manager.get_file_metadata_cache(),
        };
        scan.file_source = Arc::new(parquet.clone().with_parquet_file_reader_factory(Arc::new(readers)));
    }
    scan.file_source = checked(scan.file_source);
    Ok(DataSourceExec::from_data_source(scan))
}

#[derive(Debug)]
struct ParquetReaders {
    store: Arc<dyn ObjectStore>,
    footers: Arc<FileMetadataCache>,
}

impl ParquetFileReaderFactory for ParquetReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let store = ListedVersions::new(Arc::clone(&self.store));
        store.expect(&file.object_meta);
        footers::forget_replaced(self.footers.as_ref(), &file.object_meta);
        let readers = CachedParquetFileReaderFactory::new(Arc::new(store), Arc::clone(&self.footers));
        readers.create_reader(partition, file, footer_bytes, metrics)
    }
}

struct Checked(Source);

fn checked(source: Source) -> Source {
    Arc::new(Checked(source))
}

impl FileSource for Checked {
    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let mut store = ListedVersions::new(store);
        let mut source = Arc::clone(&self.0);
        if let Some(reader) = self.0.downcast_ref::<CsvSource>()
            && csv::needs_line_feeds(reader.comment(), reader.terminator())
        {
            store.convert = Some(csv::with_line_feeds);
            source = Arc::new(reader.with_terminator(None));
        }
        let store = Arc::new(store);
        let inner = source.create_morselizer(Arc::clone(&store) as _, scan, partition)?;
        let is_streamed = !source.is::<ParquetSource>();
        Ok(Box::new(Files { inner, store, is_streamed, store_url: scan.object_store_url.clone() }))
    }

    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        self.0.create_file_opener(store, scan, partition)
    }

    fn table_schema(&self) -> &TableSchema {
        self.0.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Source {
        checked(self.0.with_batch_size(batch_size))
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.0.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.0.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.0.metrics()
    }

    fn file_type(&self) -> &str {
        self.0.file_type()
    }

    fn fmt_extra(&self, style: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_extra(style, f)
    }

    fn supports_repartitioning(&self) -> bool {
        self.0.supports_repartitioning()
    }

    fn repartitioned(
        &self,
        partitions: usize,
        least_bytes: usize,
        order: Option<LexOrdering>,
        scan: &FileScanConfig,
    ) -> Result<Option<FileScanConfig>> {
        self.0.repartitioned(partitions, least_bytes, order, scan)
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        options: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Source>> {
        let mut outcome = self.0.try_pushdown_filters(filters, options)?;
        outcome.updated_node = outcome.updated_node.map(checked);
        Ok(outcome)
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        known: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Source>> {
        Ok(self.0.try_pushdown_sort(order, known)?.map(checked))
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.0.reorder_files(files)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Source>> {
        Ok(self.0.try_pushdown_projection(projection)?.map(checked))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    #[cfg(feature = "cluster")]
    fn try_to_proto(
        &self,
        scan: &FileScanConfig,
        context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto::protobuf::PhysicalPlanNode>> {
        self.0.try_to_proto(scan, context)
    }
}

/// Opens one partition's files.
#[derive(Debug)]
struct Files {
    inner: Box<dyn Morselizer>,
    store: Arc<ListedVersions>,
    /// Whether one request lasts for a whole file, or a whole range of it.
    is_streamed: bool,
    store_url: ObjectStoreUrl,
}

impl Morselizer for Files {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let path = file.object_meta.location.clone();
        self.store.expect(&file.object_meta);
        let store = self.is_streamed.then(|| Arc::clone(&self.store));
        let open = Arc::new(OpenFile { name: full_name(&self.store_url, path.as_ref()), path, store });
        let planner = self.inner.plan_file(file).map_err(|error| open.named(error))?;
        Ok(Box::new(Of(planner, open)))
    }
}

#[derive(Debug)]
struct OpenFile {
    path: Path,
    name: String,
    store: Option<Arc<ListedVersions>>,
}

impl OpenFile {
    fn named(&self, error: DataFusionError) -> DataFusionError {
        let name = format!("'{}'", self.name);
        if error.to_string().contains(&name) { error } else { error.context(format!("While reading {name}")) }
    }
}

/// A step in the reading of one file.
#[derive(Debug)]
struct Of<T>(T, Arc<OpenFile>);

impl MorselPlanner for Of<Box<dyn MorselPlanner>> {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self(planner, file) = *self;
        let Some(mut inner) = planner.plan().map_err(|error| file.named(error))? else { return Ok(None) };
        let morsels = inner.take_morsels().into_iter().map(|step| Box::new(Of(step, file.clone())) as _);
        let planners =
            inner.take_ready_planners().into_iter().map(|step| Box::new(Of(step, file.clone())) as _);
        let mut plan = MorselPlan::new().with_morsels(morsels.collect()).with_planners(planners.collect());
        if let Some(pending) = inner.take_pending_planner() {
            plan.set_pending_planner(pending.map(move |planner| match planner {
                Ok(planner) => Ok(Box::new(Of(planner, file)) as _),
                Err(error) => Err(file.named(error)),
            }));
        }
        Ok(Some(plan))
    }
}

impl Morsel for Of<Box<dyn Morsel>> {
    fn into_stream(self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let Self(morsel, file) = *self;
        let (store, path) = (file.store.clone(), file.path.clone());
        let last_check =
            async move { store?.check_after_reading(&path).await.err().map(|error| Err(error.into())) };
        let batches = morsel.into_stream().chain(stream::once(last_check).filter_map(std::future::ready));
        batches.map_err(move |error| file.named(error)).boxed()
    }
}
