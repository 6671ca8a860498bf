//! The columns of an Arrow IPC file, from its footer.
//!
//! In a bucket, DataFusion looks for them at a fixed place near the start, where Arrow's own writer puts padding.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::reader::read_footer_length;
use datafusion::arrow::ipc::root_as_footer;
use datafusion::error::Result;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

/// The footer's length, and the format's name.
const TRAILER_BYTES: u64 = 10;

/// `None` without a footer, as in the stream format.
pub(super) async fn schema(store: &dyn ObjectStore, file: &ObjectMeta) -> Result<Option<SchemaRef>> {
    let end = file.size.saturating_sub(TRAILER_BYTES);
    let trailer = store.get_range(&file.location, end..file.size).await?;
    let Some(length) = trailer[..].try_into().ok().and_then(|trailer| read_footer_length(trailer).ok())
    else {
        return Ok(None);
    };
    let footer = store.get_range(&file.location, end.saturating_sub(length as u64)..end).await?;
    Ok(root_as_footer(&footer)
        .ok()
        .and_then(|footer| footer.schema())
        .map(|schema| fb_to_schema(schema).into()))
}
