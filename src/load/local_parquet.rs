//! Reads plain columns of large local Parquet files a page at a time, on all threads.
//!
//! DataFusion fetches a whole row group and decodes it on one thread. Many files have only a few, of
//! over 100 MB each, and then that takes more time and memory than quantizing does.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::file_format::parquet::apply_file_schema_type_coercions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccessPlanFilter};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use object_store::local::LocalFileSystem;
use rayon::prelude::*;

use super::Query;

/// Smaller row groups are read as quickly by DataFusion, several at once.
pub(super) const LARGE_ROW_GROUP: u64 = 16 << 20;

/// The most cells in a batch, which keeps it in cache while it is quantized.
const BATCH_CELLS: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct LocalParquet {
    schema: SchemaRef,
    parts: Arc<[Part]>,
}

/// Some row groups of one file.
struct Part {
    path: PathBuf,
    footer: ArrowReaderMetadata,
    row_groups: Vec<usize>,
    /// For each column of the output, its place in the file.
    columns: Vec<usize>,
}

impl LocalParquet {
    /// `None` unless `query` only picks columns, just as they are stored, from local row groups of
    /// `least_bytes` on average. It reads the footers, and so blocks.
    pub fn of(query: &Query, least_bytes: u64) -> Option<Self> {
        let scan = query.plan.downcast_ref::<DataSourceExec>()?;
        let (config, source) = scan.downcast_to_file_source::<ParquetSource>()?;
        let store = query.runtime().object_store(&config.object_store_url).ok()?;
        let files = Vec::from_iter(config.file_groups.iter().flat_map(|group| group.iter()));
        let is_plain = crate::save::is_local(&store)
            && source.filter().is_none()
            && config.limit.is_none()
            && config.expr_adapter_factory.is_none()
            && files.iter().all(|file| file.extensions.is_empty())
            && files.iter().map(|file| file.object_meta.size).sum::<u64>()
                >= least_bytes * files.len() as u64;
        let stored = source.table_schema().file_schema();
        let name = |column: &Column| Some(stored.fields().get(column.index())?.name().as_str());
        let names = source.projection()?.iter().map(|item| name(item.expr.downcast_ref()?));
        let names = names.collect::<Option<Vec<_>>>().filter(|names| is_plain && !names.is_empty())?;

        let schema = query.schema();
        let parts =
            files.iter().map(|file| Part::open(file, stored, &names, &schema)).collect::<Option<Vec<_>>>()?;
        let row_groups: usize = parts.iter().map(|part| part.row_groups.len()).sum();
        let bytes: u64 = files.iter().map(|file| file.effective_size()).sum();
        (bytes >= least_bytes * row_groups as u64).then(|| Self { schema, parts: parts.into() })
    }

    pub fn read(&self) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 1);
        let (Self { schema, parts }, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            for part in parts.iter().take_while(|_| !sender.is_closed()) {
                part.read(&schema, |batch| sender.blocking_send(Ok(batch)).is_ok())
                    .map_err(|error| error.context(format!("Cannot read '{}'", part.path.display())))?;
            }
            Ok(())
        });
        stream.build()
    }
}

impl Part {
    fn open(file: &PartitionedFile, stored: &SchemaRef, names: &[&str], output: &SchemaRef) -> Option<Self> {
        let path = LocalFileSystem::new().path_to_filesystem(&file.object_meta.location).ok()?;
        let mut footer =
            ArrowReaderMetadata::load(&File::open(&path).ok()?, ArrowReaderOptions::new()).ok()?;
        if let Some(coerced) = apply_file_schema_type_coercions(stored, footer.schema()) {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(coerced));
            footer = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options).ok()?;
        }
        let find = |(name, wanted): (&&str, &arrow::datatypes::FieldRef)| {
            let (place, field) = footer.schema().column_with_name(name)?;
            (field.data_type() == wanted.data_type()).then_some(place)
        };
        let columns = names.iter().zip(output.fields()).map(find).collect::<Option<_>>()?;
        let all = footer.metadata().row_groups();
        let mut in_range = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(all.len()));
        file.range.iter().for_each(|range| in_range.prune_by_range(all, range));
        let row_groups = in_range.build().row_group_indexes();
        Some(Self { path, footer, row_groups, columns })
    }

    /// Each thread decodes some of the columns. It goes on while `send` returns true.
    fn read(&self, schema: &SchemaRef, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let mut wanted = self.columns.clone();
        wanted.sort_unstable();
        wanted.dedup();
        let open = |columns: &[usize]| {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
                File::open(&self.path)?,
                self.footer.clone(),
            )
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), columns.iter().copied()))
            .with_row_groups(self.row_groups.clone())
            .with_batch_size((BATCH_CELLS / wanted.len()).clamp(2048, 8192));
            Ok::<_, DataFusionError>(reader.build()?)
        };
        let share = wanted.len().div_ceil(2 * rayon::current_num_threads());
        let mut readers = wanted.chunks(share).map(open).collect::<Result<Vec<_>>>()?;
        loop {
            let pieces = readers.par_iter_mut().with_max_len(1).filter_map(Iterator::next);
            let pieces = pieces.collect::<Result<Vec<_>, _>>()?;
            let arrays = Vec::from_iter(pieces.iter().flat_map(RecordBatch::columns));
            if arrays.is_empty() {
                return Ok(());
            } else if arrays.len() < wanted.len() {
                return Err(DataFusionError::Execution("its columns differ in length".into()));
            }
            let array = |column: &usize| -> ArrayRef {
                Arc::clone(arrays[wanted.partition_point(|other| other < column)])
            };
            if !send(RecordBatch::try_new(Arc::clone(schema), self.columns.iter().map(array).collect())?) {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::compute::concat_batches;
    use datafusion::physical_plan::common::collect;
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    #[tokio::test]
    async fn it_gives_datafusions_rows_or_declines() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a b%.parquet").display().to_string();
        // Divides the file among the partitions by byte ranges.
        let config = SessionConfig::new().with_target_partitions(3).with_repartition_file_min_size(1);
        let ctx = SessionContext::new_with_config(config);
        let rows = "SELECT value AS n, nullif(concat('v', value % 7), 'v3') AS s, [value, 1] AS l, value / 2.0 AS x FROM range(20000)";
        let rows = ctx.sql(rows).await.unwrap().collect().await.unwrap();
        let properties = datafusion::parquet::file::properties::WriterProperties::builder();
        let properties = properties.set_max_row_group_row_count(Some(3000)).build();
        let mut writer = datafusion::parquet::arrow::ArrowWriter::try_new(
            File::create(&path).unwrap(),
            rows[0].schema(),
            Some(properties),
        )
        .unwrap();
        rows.iter().for_each(|batch| writer.write(batch).unwrap());
        writer.close().unwrap();
        ctx.register_parquet("t", folder.path().to_str().unwrap(), Default::default()).await.unwrap();

        let plan = async |text: &str| Query::plan(ctx.sql(text).await.unwrap()).await.unwrap();
        for text in ["SELECT * FROM t", "SELECT x AS n, s, n AS x, x AS again FROM t"] {
            let query = plan(text).await;
            let found = collect(LocalParquet::of(&query, 1).unwrap().read()).await.unwrap();
            ctx.deregister_table("found").unwrap();
            ctx.register_batch("found", concat_batches(&query.schema(), &found).unwrap()).unwrap();
            let sorted = async |rows: &str| {
                let batches = ctx.sql(&format!("{rows} ORDER BY 1")).await.unwrap().collect().await.unwrap();
                concat_batches(&query.schema(), &batches).unwrap()
            };
            assert_eq!(sorted("SELECT * FROM found").await, sorted(text).await);
            assert!(LocalParquet::of(&query, LARGE_ROW_GROUP).is_none());
        }
        for text in ["SELECT n + 1 FROM t", "SELECT * FROM t WHERE n > 5", "SELECT * FROM t LIMIT 5"] {
            assert!(LocalParquet::of(&plan(text).await, 1).is_none(), "{text}");
        }
    }
}
