//! Dictionary types that hold for a whole table.
//!
//! pandas stores a categorical column with the smallest keys that fit its file, and these overflow once the
//! values of several row groups or files meet. A dictionary of anything but text cannot always be decoded.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};

/// `schema` with keys of at least 32 bits for text, and plain types for all else, unless it is so already.
pub(super) fn with_safe_dictionaries(schema: &Schema) -> Option<SchemaRef> {
    let fields = schema.fields().iter().map(safe_field).collect::<Vec<_>>();
    (fields[..] != schema.fields()[..])
        .then(|| Arc::new(Schema::new_with_metadata(fields, schema.metadata.clone())))
}

fn safe_field(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        Dictionary(_, values) if !matches!(**values, Utf8 | LargeUtf8 | Binary | LargeBinary) => {
            (**values).clone()
        }
        Dictionary(keys, values) if keys.primitive_width() < Some(4) => {
            Dictionary(Int32.into(), values.clone())
        }
        List(item) => List(safe_field(item)),
        LargeList(item) => LargeList(safe_field(item)),
        FixedSizeList(item, length) => FixedSizeList(safe_field(item), *length),
        Map(entries, sorted) => Map(safe_field(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(safe_field).collect()),
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
