//! Learns a file's columns, and how to scan it as part of a table.

use std::collections::HashMap;
use std::io::BufReader;
use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::config::ConfigFileType;
use datafusion::common::{ScalarValue, internal_datafusion_err, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::prelude::{Expr, cast, ident, lit};
use datafusion_datasource_json::utils::JsonArrayToNdjsonReader;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};

use super::dictionaries::with_safe_dictionaries;
use super::footers::Footer;
use super::format::{Format, compression};
use super::libsvm::LibsvmFormat;
use super::listing::File;
use super::whole_file::read_through;
use super::{csv, ipc, json};
use crate::threads::lock;

/// The `OPTIONS` of `CREATE EXTERNAL TABLE`, with keys such as `format.delimiter`.
pub(super) type Options = HashMap<String, String>;

/// What one file holds.
#[derive(Debug)]
pub(super) struct Inspection {
    pub schema: SchemaRef,
    /// What the reader gives, where `schema` has other dictionaries.
    stored: Option<SchemaRef>,
    pub csv: Option<csv::Survey>,
    /// The columns with integers that a float would round.
    pub long_integers: Vec<String>,
    /// The reader's options that this file needs.
    options: Options,
    /// The types that the reader is to use in place of the file's own.
    pub decode_as: Option<SchemaRef>,
    pub has_misleading_statistics: bool,
}

impl Inspection {
    fn of(schema: SchemaRef) -> Self {
        let safe = with_safe_dictionaries(&schema);
        Self {
            stored: safe.is_some().then(|| Arc::clone(&schema)),
            schema: safe.unwrap_or(schema),
            csv: None,
            long_integers: Vec::new(),
            options: Options::new(),
            decode_as: None,
            has_misleading_statistics: false,
        }
    }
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

/// Inspections by file name, each kept until its file changes.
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
        let unreadable = |error: DataFusionError| {
            error.context(format!("Cannot read '{}' as {}", file.name, self.format.name()))
        };
        let options = self.options_for(file);
        let mut inspection = match self.format {
            Format::Csv => {
                let request =
                    csv::Request::new(state, options, &self.location, &file.name, self.declared.clone())?;
                let survey = csv::survey(store, file, request).await?;
                let plain = Inspection::of(survey.schema());
                Inspection { long_integers: survey.long_integers(), csv: Some(survey), ..plain }
            }
            Format::Json => self.inspect_json(state, store, file, &options).await?,
            Format::Parquet => self.inspect_parquet(state, store, file).await.map_err(unreadable)?,
            Format::Arrow
                if let Some(schema) = ipc::schema(store, &file.meta).await.map_err(unreadable)? =>
            {
                Inspection::of(schema)
            }
            Format::Arrow | Format::Libsvm => {
                Inspection::of(self.stock_schema(state, store, file, &options).await.map_err(unreadable)?)
            }
        };
        let mut known = lock(&self.known);
        // The many files of a table keep one copy of their columns.
        if let Some((_, other)) = known.values().next().filter(|(_, other)| other.schema == inspection.schema)
        {
            inspection.schema = Arc::clone(&other.schema);
        }
        let inspection = Arc::new(inspection);
        known.insert(file.name.clone(), (file.meta.clone(), Arc::clone(&inspection)));
        Ok(inspection)
    }

    async fn stock_schema(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        file: &File,
        options: &Options,
    ) -> Result<SchemaRef> {
        self.file_format(state, options)?.infer_schema(state, store, std::slice::from_ref(&file.meta)).await
    }

    async fn inspect_parquet(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        file: &File,
    ) -> Result<Inspection> {
        let footer = Footer::fetch(state, store, &file.meta).await?;
        let mut options = self.options.clone();
        if footer.has_int96_from_arrow() {
            options.entry("format.coerce_int96".into()).or_insert("ns".into());
        }
        let has_misleading_statistics = footer.has_misleading_statistics();
        if has_misleading_statistics {
            options.insert("format.pruning".into(), false.to_string());
        }
        let plain = Inspection::of(self.stock_schema(state, store, file, &options).await?);
        let decode_as = if plain.stored.is_some() { footer.safe_schema()? } else { None };
        Ok(Inspection {
            long_integers: footer.long_integers(),
            options,
            decode_as,
            has_misleading_statistics,
            ..plain
        })
    }

    async fn inspect_json(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        file: &File,
        options: &Options,
    ) -> Result<Inspection> {
        let mut stock = state.default_table_options();
        stock.set_config_format(ConfigFileType::JSON);
        stock.alter_with_string_hash_map(options)?;
        let (name, location) = (file.name.clone(), self.location.clone());
        let read = move |bytes| match stock.json.newline_delimited {
            true => json::Columns::read(BufReader::new(bytes), &name, &location),
            false => json::Columns::read(JsonArrayToNdjsonReader::new(bytes), &name, &location),
        };
        let columns = read_through(store, file, stock.json.compression.into(), read).await?;
        if let (Some(name), None) = (columns.rounded(), &self.declared) {
            return plan_err!(
                "Cannot read '{}': \"{name}\" holds integers that are too long for a float, and no other type holds \
                 all its numbers. Declare the columns' types with CREATE EXTERNAL TABLE",
                file.name
            );
        }
        if let Some(name) = self.declared.as_ref().and_then(|declared| columns.truncated(declared)) {
            return plan_err!(
                "Cannot read '{}': \"{name}\" is declared to hold integers, but has fractions",
                file.name
            );
        }
        Ok(Inspection { long_integers: columns.long_integers(), ..Inspection::of(columns.schema().into()) })
    }

    /// How to get the columns of `table` out of `file`.
    pub fn layout(&self, file: &File, inspection: &Inspection, table: &SchemaRef) -> Result<Layout> {
        let mut options = self.options_for(file);
        options.extend(inspection.options.clone());
        match (&inspection.csv, self.format) {
            (Some(survey), _) => survey.layout(options, table),
            // The other readers find columns by name.
            (_, Format::Arrow | Format::Libsvm) => {
                // The table has none of the file's metadata, such as pandas', and its scan must match it.
                let fields = inspection.stored.as_ref().unwrap_or(&inspection.schema).fields();
                let schema = Arc::new(Schema::new(fields.clone()));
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
