//! Writes only what will read back as it was.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch, StringArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::list_values;
use datafusion::common::{exec_err, plan_err};
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::StreamExt;

use super::csv::PADDING;
use super::partitions::NULL_STAND_IN;
use super::schema::repeated_name;

/// What a statement says about the files that it writes.
#[derive(Debug, Clone, Default)]
pub(super) struct Destination {
    /// The columns that name folders.
    pub keys: Vec<String>,
    /// Whether the files hold those columns too.
    pub keeps_keys: bool,
    /// How a CSV file shows NULL, if it has chosen that.
    pub null_value: Option<String>,
}

/// `plan` with its sink checking the rows that pass.
pub(super) fn check_sink(
    plan: Arc<dyn ExecutionPlan>,
    destination: &Destination,
) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_down(|node| {
        let Some(stock) = node.downcast_ref::<DataSinkExec>() else { return Ok(Transformed::no(node)) };
        let rules = Rules {
            is_csv: stock.sink().is::<CsvSink>(),
            is_json: stock.sink().is::<JsonSink>(),
            destination: destination.clone(),
        };
        rules.check_columns(stock.sink().schema())?;
        let sink = Arc::new(CheckedSink { stock: stock.clone(), rules });
        Ok(Transformed::yes(Arc::new(DataSinkExec::new(
            stock.input().clone(),
            sink,
            stock.sort_order().clone(),
        )) as _))
    })
    .data()
}

#[derive(Debug, Clone)]
struct Rules {
    is_csv: bool,
    is_json: bool,
    destination: Destination,
}

impl Rules {
    fn check_columns(&self, schema: &Schema) -> Result<()> {
        // Repeated names in a CSV file are numbered when it is read.
        if let Some(name) = repeated_name(schema).filter(|_| !self.is_csv) {
            return plan_err!("Cannot write two columns named \"{name}\": rename one with AS");
        }
        let mut fields = schema.flattened_fields().into_iter().filter(|_| self.is_csv || self.is_json);
        match fields.find(|field| is_binary(field.data_type())) {
            Some(field) => plan_err!(
                "Cannot write \"{}\" as text: it holds bytes. Cast it to VARCHAR, or use encode(..., 'hex')",
                field.name()
            ),
            None => Ok(()),
        }
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let Destination { keys, keeps_keys, null_value } = &self.destination;
        let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
        let (mut blank_rows, mut width) = (BooleanBuffer::new_set(batch.num_rows()), 0);
        for (field, column) in fields.iter_mut().zip(&mut columns) {
            let name = field.name();
            if keys.contains(name) && !column.data_type().is_nested() {
                let folders = folder_names(name, column, *keeps_keys)?;
                if !keeps_keys {
                    *field = Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8));
                    *column = folders;
                }
            } else if self.is_json && any_part(column, has_null_in_map)? {
                return exec_err!(
                    "Cannot write \"{name}\" as JSON: a map's key would be lost with its NULL. Write Parquet"
                );
            } else if self.is_json && any_part(column, has_non_finite)? {
                return exec_err!(
                    "Cannot write \"{name}\" as JSON, which has no NaN or infinity. Replace them, or write Parquet"
                );
            } else if self.is_csv && null_value.as_deref() != Some("") {
                (blank_rows, width) =
                    (&blank_rows & &blank_cells(name, column, null_value.as_deref())?, width + 1);
            }
        }
        if width > 1 && null_value.is_none() && blank_rows.has_true() {
            return exec_err!(
                "Cannot write a row of nothing but NULLs and spaces as CSV: it would be read as a blank line. \
                 Add a column, or show NULL with OPTIONS ('null_value' 'NULL')"
            );
        }
        Ok(if keys.is_empty() {
            batch.clone()
        } else {
            RecordBatch::try_new(Schema::new(fields).into(), columns)?
        })
    }
}

fn is_binary(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_binary(values),
        other => other.is_binary(),
    }
}

/// DataFusion would name a NULL's folder after whatever lies in its slot, such as 0.
fn folder_names(name: &str, keys: &ArrayRef, is_kept_in_files: bool) -> Result<ArrayRef> {
    let days = (keys.data_type() == &DataType::Date64).then(|| cast(keys, &DataType::Date32)).transpose()?;
    let keys = cast(days.as_ref().unwrap_or(keys), &DataType::Utf8)?;
    let keys = keys.as_string::<i32>();
    if let Some(key) = keys.iter().flatten().find(|key| key.is_empty() || *key == NULL_STAND_IN) {
        return exec_err!(
            "Cannot partition by \"{name}\": it holds '{key}', whose folder would be read as NULL"
        );
    } else if is_kept_in_files && keys.null_count() > 0 {
        return exec_err!("Cannot partition by \"{name}\" and keep it in the files too: it holds NULL");
    }
    Ok(Arc::new(StringArray::from_iter_values(keys.iter().map(|key| key.unwrap_or(NULL_STAND_IN)))))
}

/// The cells of a CSV column that show nothing. Text that stands for NULL is refused.
fn blank_cells(name: &str, column: &ArrayRef, null_value: Option<&str>) -> Result<BooleanBuffer> {
    let text = match column.data_type() {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string(),
    };
    if !text {
        let nulls = column.logical_nulls();
        return Ok(nulls.map_or_else(|| BooleanBuffer::new_unset(column.len()), |nulls| !nulls.inner()));
    }
    let cells = cast(column, &DataType::Utf8View)?;
    if cells.as_string_view().iter().any(|cell| cell == Some("")) {
        return exec_err!(
            "Cannot write \"{name}\" as CSV: it holds an empty string, which would be read as NULL. \
             If that will do, add OPTIONS ('null_value' '')"
        );
    } else if let Some(text) =
        null_value.filter(|_| cells.as_string_view().iter().any(|cell| cell == null_value))
    {
        return exec_err!("Cannot write \"{name}\" as CSV: it holds '{text}'. Choose another null_value");
    }
    Ok(cells
        .as_string_view()
        .iter()
        .map(|cell| cell.is_none_or(|cell| cell.trim_start_matches(PADDING).is_empty()))
        .collect())
}

/// Whether `test` holds for a column or for one nested in it.
fn any_part(column: &ArrayRef, test: fn(&ArrayRef) -> Result<bool>) -> Result<bool> {
    let parts = match column.data_type() {
        DataType::Dictionary(_, values) if !values.is_string() => vec![cast(column, values)?],
        DataType::Struct(_) => column.as_struct().columns().to_vec(),
        DataType::Map(..) => vec![map_values(column.as_map())],
        list if list.is_list() => vec![list_values(column)?],
        _ => Vec::new(),
    };
    parts.iter().try_fold(test(column)?, |found, part| Ok(found || any_part(part, test)?))
}

fn map_values(map: &MapArray) -> ArrayRef {
    let ends = map.value_offsets();
    map.values().slice(ends[0] as usize, (ends[map.len()] - ends[0]) as usize)
}

fn has_null_in_map(column: &ArrayRef) -> Result<bool> {
    Ok(column.as_map_opt().is_some_and(|map| map_values(map).logical_null_count() > 0))
}

fn has_non_finite(column: &ArrayRef) -> Result<bool> {
    if !column.data_type().is_floating() {
        return Ok(false);
    }
    let floats = cast(column, &DataType::Float64)?;
    Ok(floats.as_primitive::<Float64Type>().iter().flatten().any(|float| !float.is_finite()))
}

#[derive(Debug)]
struct CheckedSink {
    stock: DataSinkExec,
    rules: Rules,
}

impl DisplayAs for CheckedSink {
    fn fmt_as(&self, style: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.sink().fmt_as(style, f)
    }
}

#[async_trait]
impl DataSink for CheckedSink {
    fn metrics(&self) -> Option<MetricsSet> {
        self.stock.sink().metrics()
    }

    fn schema(&self) -> &SchemaRef {
        self.stock.sink().schema()
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, task: &Arc<TaskContext>) -> Result<u64> {
        let (schema, rules) = (rows.schema(), self.rules.clone());
        let checked = rows.map(move |batch| rules.apply(&batch?));
        self.stock.sink().write_all(Box::pin(RecordBatchStreamAdapter::new(schema, checked)), task).await
    }
}
