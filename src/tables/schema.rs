//! One schema for files whose columns differ in order, number or width.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;

use super::inspect::Inspection;
use super::listing::File;

/// Every column of any file, by name, in the narrowest type that holds all its values.
pub(super) fn merge(files: &[File], inspections: &[Arc<Inspection>]) -> Result<Schema> {
    let mut columns: Vec<(Field, &File)> = Vec::new();
    let mut positions = HashMap::new();
    for (file, inspection) in files.iter().zip(inspections) {
        for field in inspection.schema.fields() {
            let position = *positions.entry(field.name()).or_insert(columns.len());
            let Some((merged, origin)) = columns.get_mut(position) else {
                // A file that is added later may lack the column.
                columns.push((field.as_ref().clone().with_nullable(true), file));
                continue;
            };
            let Some(wider) = widen(merged.data_type(), field.data_type()) else {
                return plan_err!(
                    "Column \"{}\" is {} in '{}' but {} in '{}'. \
                     Declare the columns' types with CREATE EXTERNAL TABLE, or read the files apart",
                    field.name(),
                    merged.data_type(),
                    origin.name,
                    field.data_type(),
                    file.name
                );
            };
            if &wider != merged.data_type() {
                merged.set_data_type(wider);
                *origin = file;
            }
        }
    }
    let surveys = || inspections.iter().filter_map(|inspection| inspection.csv.as_ref());
    for (field, _) in &mut columns {
        if field.data_type().is_null() && surveys().any(|survey| survey.may_hold_text(field.name())) {
            field.set_data_type(DataType::Utf8);
        }
    }
    Ok(Schema::new(columns.into_iter().map(|(field, _)| field).collect::<Vec<_>>()))
}

/// Refuses a file, added or changed since the table was made, whose values the table's types would cut.
pub(super) fn check_fits(table: &Schema, file: &File, schema: &Schema) -> Result<()> {
    let types: HashMap<_, _> = table.fields().iter().map(|field| (field.name(), field.data_type())).collect();
    for field in schema.fields() {
        if let Some(&expected) = types.get(field.name())
            && widen(expected, field.data_type()).as_ref() != Some(expected)
        {
            return plan_err!(
                "Column \"{}\" is {} in '{}', but was {expected} when its table or view was created. \
                 Create that again",
                field.name(),
                field.data_type(),
                file.name
            );
        }
    }
    Ok(())
}

/// The type that holds the values of both, if they are of one kind.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widen(values, other),
        _ if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => Some(Float64),
        _ if a.is_numeric() && b.is_numeric() => binary_numeric_coercion(a, b),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => Some(Utf8View),
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => Some(BinaryView),
        (Timestamp(x, zone), Timestamp(y, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Some(Timestamp(*x.max(y), zone.clone()))
        }
        (Date32, time @ Timestamp(_, None)) | (time @ Timestamp(_, None), Date32) => Some(time.clone()),
        (List(x), List(y)) => {
            let item = x.as_ref().clone().with_data_type(widen(x.data_type(), y.data_type())?);
            Some(List(item.with_nullable(x.is_nullable() || y.is_nullable()).into()))
        }
        _ => {
            let mut merged = Field::new("", a.clone(), true);
            merged.try_merge(&Field::new("", b.clone(), true)).ok()?;
            Some(merged.data_type().clone())
        }
    }
}
