//! What a Parquet footer says, and how far it can be trusted.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::Result;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use object_store::{ObjectMeta, ObjectStore};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{SortOrder, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

use super::dictionaries::with_safe_dictionaries;
use super::integers::LARGEST_EXACT;

/// DataFusion knows a footer by path, size and time. That leaves out the bucket, and S3's times are whole seconds.
pub(super) fn forget_replaced(cache: &FileMetadataCache, meta: &ObjectMeta) {
    if cache.get(&meta.location).is_some_and(|cached| cached.meta.e_tag != meta.e_tag) {
        cache.remove(&meta.location);
    }
}

pub(super) struct Footer(Arc<ParquetMetaData>);

impl Footer {
    /// It stays in DataFusion's cache, for the scan.
    pub async fn fetch(state: &dyn Session, store: &dyn ObjectStore, meta: &ObjectMeta) -> Result<Self> {
        let cache = state.runtime_env().cache_manager.get_file_metadata_cache();
        forget_replaced(cache.as_ref(), meta);
        let request = DFParquetMetadata::new(store, meta)
            .with_metadata_size_hint(state.config_options().execution.parquet.metadata_size_hint)
            .with_file_metadata_cache(Some(cache));
        let footer = request.fetch_metadata().await?;
        // Some old writers left the count at zero, and the reader would then skip the file without a word.
        let rows = footer.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
        if footer.file_metadata().num_rows() == 0 && rows > 0 {
            return plan_err!(
                "its footer counts no rows, but its row groups have {rows}. Write it again with another tool"
            );
        }
        Ok(Self(footer))
    }

    /// Whether it has 96-bit timestamps from Arrow, which fit the unit that is stored with them.
    pub fn has_int96_from_arrow(&self) -> bool {
        let file = self.0.file_metadata();
        file.schema_descr().columns().iter().any(|column| column.physical_type() == Type::INT96)
            && file.key_value_metadata().into_iter().flatten().any(|entry| entry.key == ARROW_SCHEMA_META_KEY)
    }

    /// The types to decode to, in place of the stored ones.
    pub fn safe_schema(&self) -> Result<Option<SchemaRef>> {
        let file = self.0.file_metadata();
        Ok(with_safe_dictionaries(&parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?))
    }

    /// Whether DataFusion would draw wrong conclusions from its statistics.
    pub fn has_misleading_statistics(&self) -> bool {
        let columns = self.0.file_metadata().schema_descr().columns().iter().enumerate();
        // Nothing is concluded from nested columns, nor from the bounds of these types.
        columns.filter(|(_, column)| column.path().parts().len() == 1).any(|(i, column)| {
            let uses_bounds = !matches!(column.physical_type(), Type::INT96 | Type::FLOAT | Type::DOUBLE);
            let chunks = || self.0.row_groups().iter().map(|group| group.column(i));
            // A missing count of NULLs is taken for zero, and some row groups' bounds for those of all.
            column.max_def_level() > 0
                && chunks().filter_map(|chunk| chunk.statistics()).any(lacks_null_count)
                || uses_bounds && chunks().any(has_bounds) && chunks().any(has_unbounded_values)
                || uses_bounds && chunks().any(has_signed_bounds_in_error)
        })
    }

    /// The columns with integers that a float may not hold.
    pub fn long_integers(&self) -> Vec<String> {
        let is_long = |chunk: &ColumnChunkMetaData| match chunk.statistics() {
            Some(Statistics::Int64(bounds)) => {
                bounds.min_opt().into_iter().chain(bounds.max_opt()).any(|x| x.unsigned_abs() > LARGEST_EXACT)
            }
            _ => false,
        };
        let columns = self.0.file_metadata().schema_descr().columns().iter().enumerate();
        let long = columns.filter(|(i, _)| self.0.row_groups().iter().any(|group| is_long(group.column(*i))));
        long.map(|(_, column)| column.path().string()).collect()
    }
}

fn lacks_null_count(statistics: &Statistics) -> bool {
    statistics.null_count_opt().is_none()
}

fn has_bounds(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().is_some_and(|bounds| bounds.min_bytes_opt().and(bounds.max_bytes_opt()).is_some())
}

fn has_unbounded_values(chunk: &ColumnChunkMetaData) -> bool {
    let nulls = chunk.statistics().and_then(Statistics::null_count_opt).unwrap_or(0);
    !has_bounds(chunk) && i64::try_from(nulls).is_ok_and(|nulls| nulls < chunk.num_values())
}

/// The format's first fields for bounds compared all bytes as signed ones.
fn has_signed_bounds_in_error(chunk: &ColumnChunkMetaData) -> bool {
    let is_signed = match chunk.column_type() {
        Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => false,
        Type::BOOLEAN => true,
        _ => chunk.column_descr().sort_order() == SortOrder::SIGNED,
    };
    !is_signed && has_bounds(chunk) && chunk.statistics().is_some_and(Statistics::is_min_max_deprecated)
}
