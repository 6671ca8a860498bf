//! LIBSVM text, `label [qid:n] index:value ...` on each line, as a DataFusion file format.

mod rows;
mod scan;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Statistics, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::TableSchema;
use object_store::{ObjectMeta, ObjectStore};

use super::inspect::Options;
pub(crate) use rows::Repeats;
pub(crate) use scan::LibsvmSource;

#[derive(Debug)]
pub(super) struct LibsvmFormat {
    compression: FileCompressionType,
    repeats: Repeats,
}

impl LibsvmFormat {
    pub fn new(options: &Options) -> Result<Self> {
        let mut format = Self { compression: FileCompressionType::UNCOMPRESSED, repeats: Repeats::Refuse };
        for (key, value) in options {
            match (key.trim_start_matches("format."), value.as_str()) {
                ("compression", _) => format.compression = value.parse()?,
                ("repeated_indices", "sum") => format.repeats = Repeats::Sum,
                ("repeated_indices", "last") => format.repeats = Repeats::Last,
                ("repeated_indices", _) => {
                    return plan_err!("repeated_indices is '{value}', but must be 'sum' or 'last'");
                }
                (key, _) => {
                    return plan_err!("LIBSVM has the options repeated_indices and compression, not {key}");
                }
            }
        }
        Ok(format)
    }
}

#[async_trait]
impl FileFormat for LibsvmFormat {
    fn get_ext(&self) -> String {
        "libsvm".into()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        Ok(self.get_ext() + &datafusion::common::GetExt::get_ext(compression))
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        Some(self.compression)
    }

    /// A file's first row tells whether it has a `qid`.
    async fn infer_schema(
        &self,
        _: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        let mut has_qid = false;
        for file in files {
            has_qid |= scan::starts_with_qid(store, file, self.compression).await?;
        }
        Ok(Arc::new(Schema::new(rows::fields(has_qid))))
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    async fn create_physical_plan(
        &self,
        _: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = FileScanConfigBuilder::from(scan).with_file_compression_type(self.compression);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        Arc::new(LibsvmSource::new(schema, self.repeats))
    }
}
