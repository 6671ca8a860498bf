//! Streams a file, or one partition's bytes of it, as batches.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::TableSchema;
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use futures::stream::{self, BoxStream, Fuse};
use futures::{StreamExt, TryStreamExt};
use memchr::{memchr, memchr_iter};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::rows::{Fault, Repeats, Rows, has_qid};
use crate::tables::format::literal;
use crate::tables::location::full_name;

const MAX_LINE_BYTES: usize = 256 << 20;
/// A batch of wide rows ends once it has this many entries.
const BATCH_ENTRIES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct LibsvmSource {
    schema: TableSchema,
    projection: SplitProjection,
    pub repeats: Repeats,
    batch_size: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl LibsvmSource {
    pub fn new(schema: TableSchema, repeats: Repeats) -> Self {
        let projection = SplitProjection::unprojected(&schema);
        Self { schema, projection, repeats, batch_size: usize::MAX, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl FileSource for LibsvmSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        _partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let opener = Opener {
            source: self.clone(),
            store,
            store_url: scan.object_store_url.clone(),
            compression: scan.file_compression_type,
        };
        ProjectionOpener::try_new(self.projection.clone(), Arc::new(opener), self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, outer: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let merged = self.projection.source.try_merge(outer)?;
        let projection = SplitProjection::new(self.schema.file_schema(), &merged);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "libsvm"
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), visit)
    }
}

#[derive(Clone)]
struct Opener {
    source: LibsvmSource,
    store: Arc<dyn ObjectStore>,
    store_url: ObjectStoreUrl,
    compression: FileCompressionType,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let opener = self.clone();
        Ok(Box::pin(async move {
            let (meta, (start, end)) = (file.object_meta.clone(), file.range());
            let lines = Lines::open(&opener.store, &meta, start, end, opener.compression).await?;
            let has_qid = opener.source.schema.file_schema().column_with_name("qid").is_some();
            let reader =
                Reader { rows: Rows::new(has_qid, opener.source.repeats), opener, meta, start, lines };
            let batches = stream::try_unfold(reader, |mut reader| async move {
                Ok(reader.next_batch().await?.map(|batch| (batch, reader)))
            });
            Ok(batches.boxed())
        }))
    }
}

struct Reader {
    opener: Opener,
    meta: ObjectMeta,
    /// The first byte of the partition.
    start: u64,
    lines: Lines,
    rows: Rows,
}

impl Reader {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows.len() < self.opener.source.batch_size && self.rows.entries() < BATCH_ENTRIES {
            let line = self.lines.next().await;
            let name = || full_name(&self.opener.store_url, self.meta.location.as_ref());
            let Some(line) = line.map_err(|error| error.context(format!("Cannot read '{}'", name())))? else {
                break;
            };
            if let Err(fault) = self.rows.push(line) {
                let (name, line) = (name(), self.lines.count);
                let line = line + lines_before(&self.opener.store, &self.meta, self.start).await?;
                return Err(refusal(&name, line, fault));
            }
        }
        if self.rows.len() == 0 {
            return Ok(None);
        }
        Ok(Some(self.rows.finish()?.project(&self.opener.source.projection.file_indices)?))
    }
}

/// How many lines start before the byte `start`.
async fn lines_before(store: &Arc<dyn ObjectStore>, file: &ObjectMeta, start: u64) -> Result<usize> {
    let chunks =
        AlignedBoundaryStream::new(Arc::clone(store), file.location.clone(), 0, start, file.size, b'\n');
    let count = |lines, chunk: Bytes| async move { Ok(lines + memchr_iter(b'\n', &chunk).count()) };
    Ok(chunks.await?.try_fold(0, count).await?)
}

fn refusal(file: &str, line: usize, fault: Fault) -> DataFusionError {
    let fix = |how: &str| {
        format!(
            "CREATE EXTERNAL TABLE t STORED AS LIBSVM LOCATION {} OPTIONS ('repeated_indices' '{how}');",
            literal(file)
        )
    };
    match fault {
        Fault::Other(cause) => exec_datafusion_err!("Cannot read '{file}': line {line} {cause}."),
        Fault::Repeated(index) => exec_datafusion_err!(
            "Cannot read '{file}': line {line} has the index {index} more than once.\n\
             To add its values up:\n  {}\nTo keep the last:\n  {}",
            fix("sum"),
            fix("last")
        ),
    }
}

pub(super) async fn starts_with_qid(
    store: &Arc<dyn ObjectStore>,
    file: &ObjectMeta,
    compression: FileCompressionType,
) -> Result<bool> {
    let mut lines = Lines::open(store, file, 0, file.size, compression).await?;
    while let Some(line) = lines.next().await? {
        if let Some(has_qid) = has_qid(line) {
            return Ok(has_qid);
        }
    }
    Ok(false)
}

/// The lines that start in a range of a file's bytes.
struct Lines {
    chunks: Fuse<BoxStream<'static, Result<Bytes>>>,
    chunk: Bytes,
    /// How much of `chunk` has been given out.
    taken: usize,
    /// A line that spans chunks.
    joined: Vec<u8>,
    count: usize,
}

impl Lines {
    async fn open(
        store: &Arc<dyn ObjectStore>,
        file: &ObjectMeta,
        start: u64,
        end: u64,
        compression: FileCompressionType,
    ) -> Result<Self> {
        let path = file.location.clone();
        let chunks = if (start, end) == (0, file.size) {
            store.get(&path).await?.into_stream()
        } else {
            AlignedBoundaryStream::new(Arc::clone(store), path, start, end, file.size, b'\n').await?.boxed()
        };
        let chunks = compression.convert_stream(chunks.err_into().boxed())?.fuse();
        Ok(Self { chunks, chunk: Bytes::new(), taken: 0, joined: Vec::new(), count: 0 })
    }

    async fn next(&mut self) -> Result<Option<&[u8]>> {
        self.joined.clear();
        self.count += 1;
        loop {
            let start = self.taken;
            if let Some(length) = memchr(b'\n', &self.chunk[start..]) {
                self.taken += length + 1;
                if self.joined.is_empty() {
                    return Ok(Some(&self.chunk[start..][..length]));
                }
                self.joined.extend_from_slice(&self.chunk[start..][..length]);
                return Ok(Some(&self.joined));
            }
            self.joined.extend_from_slice(&self.chunk[start..]);
            if self.joined.len() > MAX_LINE_BYTES {
                return Err(exec_datafusion_err!("a line is longer than {} MiB", MAX_LINE_BYTES >> 20));
            }
            (self.chunk, self.taken) = (Bytes::new(), 0);
            match self.chunks.try_next().await? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok((!self.joined.is_empty()).then_some(&self.joined)),
            }
        }
    }
}
