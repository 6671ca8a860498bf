//! Learns a file's columns, and how to scan it as part of a table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{ScalarValue, internal_datafusion_err, plan_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::prelude::{Expr, cast, ident, lit};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

use super::format::{Format, compression, literal};
use super::libsvm::LibsvmFormat;
use super::listing::File;
use super::{csv, footers};
use crate::threads::lock;

/// The `OPTIONS` of `CREATE EXTERNAL TABLE`, with keys such as `format.delimiter`.
pub(super) type Options = HashMap<String, String>;

/// What one file holds.
#[derive(Debug)]
pub(super) struct Inspection {
    pub schema: SchemaRef,
    pub csv: Option<csv::Survey>,
}

/// How to scan a file. Files with equal layouts share a scan node.
#[derive(Debug, PartialEq)]
pub(super) struct Layout {
    pub options: Options,
    /// What DataFusion's reader is asked for.
    pub schema: SchemaRef,
    /// The table's columns in terms of `schema`, unless they are the same.
    pub columns: Option<Vec<Expr>>,
    /// With `columns`: which rows to keep, unless it is all.
    pub filter: Option<Expr>,
}

/// Inspections of text files by name. Most took a full read, so it is kept until its file changes.
pub(super) type Inspections = Mutex<HashMap<String, (ObjectMeta, Arc<Inspection>)>>;

/// Reads the files of one table.
#[derive(Debug)]
pub(super) struct Inspector {
    pub format: Format,
    pub options: Options,
    /// The table's location, for the statements that error messages suggest.
    pub location: String,
    /// The columns that the user declared for the files, if any.
    pub declared: Option<SchemaRef>,
    pub known: Arc<Inspections>,
}

impl Inspector {
    pub async fn inspect_all(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[File],
    ) -> Result<Vec<Arc<Inspection>>> {
        let concurrency = match self.format {
            Format::Csv | Format::Json | Format::Libsvm => state.config().target_partitions(),
            Format::Parquet | Format::Arrow => state.config_options().execution.meta_fetch_concurrency.get(),
        };
        let inspections: Vec<_> = files.iter().map(|file| self.inspect(state, store, file)).collect();
        stream::iter(inspections).buffered(concurrency).try_collect().await
    }

    async fn inspect(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        file: &File,
    ) -> Result<Arc<Inspection>> {
        if let Some((meta, inspection)) = lock(&self.known).get(&file.name)
            && *meta == file.meta
        {
            return Ok(Arc::clone(inspection));
        }
        let mut options = self.options_for(file);
        let inspection = Arc::new(if self.format == Format::Csv {
            let request =
                csv::Request::new(state, options, &self.location, &file.name, self.declared.clone())?;
            let survey = csv::survey(store, file, request).await?;
            Inspection { schema: survey.schema(), csv: Some(survey) }
        } else {
            if self.format == Format::Json {
                // A key that first appears in the last row is a column too.
                options.entry("format.schema_infer_max_rec".into()).or_insert(usize::MAX.to_string());
            }
            footers::forget_replaced(state, &file.meta);
            let format = self.file_format(state, &options)?;
            let schema = format.infer_schema(state, store, std::slice::from_ref(&file.meta)).await;
            let schema = schema.map_err(|error| self.unreadable(file, error))?;
            footers::check_row_count(state, file)?;
            Inspection { schema, csv: None }
        });
        if matches!(self.format, Format::Csv | Format::Json | Format::Libsvm) {
            lock(&self.known).insert(file.name.clone(), (file.meta.clone(), Arc::clone(&inspection)));
        }
        Ok(inspection)
    }

    fn unreadable(&self, file: &File, error: DataFusionError) -> DataFusionError {
        // Arrow's own message would quote the whole array.
        if ["found Array", "parsing a list"].iter().any(|sign| error.to_string().contains(sign)) {
            return plan_datafusion_err!(
                "Cannot read '{}': its lines are not JSON objects.\nIf it is one array of objects:\n  \
                 SET datafusion.optimizer.repartition_file_scans = false; \
                 CREATE EXTERNAL TABLE t STORED AS JSON LOCATION {} OPTIONS ('newline_delimited' 'false');",
                file.name,
                literal(&self.location)
            );
        }
        error.context(format!("Cannot read '{}' as {}", file.name, self.format.name()))
    }

    /// How to get the columns of `table` out of `file`.
    pub fn layout(&self, file: &File, inspection: &Inspection, table: &SchemaRef) -> Result<Layout> {
        let options = self.options_for(file);
        match (&inspection.csv, self.format) {
            (Some(survey), _) => survey.layout(options, table),
            // The other readers find columns by name.
            (_, Format::Arrow | Format::Libsvm) => {
                let schema = Arc::clone(&inspection.schema);
                let columns = by_name(table, |name| schema.column_with_name(name).map(|_| ident(name)))?;
                Ok(Layout { options, schema, columns: Some(columns), filter: None })
            }
            _ => Ok(Layout { options, schema: Arc::clone(table), columns: None, filter: None }),
        }
    }

    /// The reader and writer for the format.
    pub fn file_format(&self, state: &dyn Session, options: &Options) -> Result<Arc<dyn FileFormat>> {
        if self.format == Format::Libsvm {
            return Ok(Arc::new(LibsvmFormat::new(options)?));
        }
        let name = self.format.name();
        let factory =
            state.as_any().downcast_ref::<SessionState>().and_then(|s| s.get_file_format_factory(name));
        let factory = factory.ok_or_else(|| internal_datafusion_err!("The session has no {name} format"))?;
        factory.create(state, &csv::without_own_options(self.format, options))
    }

    fn options_for(&self, file: &File) -> Options {
        let mut options = self.options.clone();
        if let (Format::Csv | Format::Json | Format::Libsvm, Some(compression)) =
            (self.format, compression(file))
        {
            options.insert("format.compression".into(), compression.into());
        }
        options
    }
}

/// Each of the table's columns in its own type, or NULL where `find` does not find it.
pub(super) fn by_name(table: &Schema, find: impl Fn(&str) -> Option<Expr>) -> Result<Vec<Expr>> {
    let columns = table.fields().iter().map(|field| match find(field.name()) {
        Some(column) => Ok(cast(column, field.data_type().clone())),
        None => ScalarValue::try_new_null(field.data_type()).map(lit),
    });
    columns.collect()
}
