//! The Parquet footers in DataFusion's cache.

use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::error::Result;
use object_store::ObjectMeta;

use super::listing::File;

/// DataFusion knows a footer by path, size and time. That leaves out the bucket, and S3's times are whole seconds.
pub(super) fn forget_replaced(state: &dyn Session, meta: &ObjectMeta) {
    let cache = state.runtime_env().cache_manager.get_file_metadata_cache();
    if cache.get(&meta.location).is_some_and(|cached| cached.meta.e_tag != meta.e_tag) {
        cache.remove(&meta.location);
    }
}

/// Some old writers left a file's count of rows at zero, and the reader would then skip it without a word.
pub(super) fn check_row_count(state: &dyn Session, file: &File) -> Result<()> {
    let cached = state.runtime_env().cache_manager.get_file_metadata_cache().get(&file.meta.location);
    let footer = cached.as_ref().and_then(|cached| cached.file_metadata.as_any().downcast_ref());
    let Some(footer) = footer.map(CachedParquetMetaData::parquet_metadata) else { return Ok(()) };
    let rows = footer.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    if footer.file_metadata().num_rows() == 0 && rows > 0 {
        return plan_err!(
            "Cannot read '{}': its footer counts no rows, but its row groups have {rows}. \
             Write it again with another tool",
            file.name
        );
    }
    Ok(())
}
