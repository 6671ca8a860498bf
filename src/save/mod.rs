//! Putting a file in a store so that it is there whole or not at all, also after a fault.
//!
//! Local files are written here, because `object_store` neither syncs them nor keeps the
//! permissions of those that they replace, and needs hard links to make a new one.

mod local;
#[cfg(unix)]
mod permissions;
mod remote;
mod staged;

use std::path::PathBuf;

use datafusion::common::plan_datafusion_err;
use datafusion::error::DataFusionError;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    MultipartUpload, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result,
};

use crate::error::storage_error;

/// Whether a store's paths are those of this machine. A store cannot be downcast.
pub(crate) fn is_local(store: &dyn ObjectStore) -> bool {
    store.to_string() == LocalFileSystem::new().to_string()
}

fn local_file(store: &dyn ObjectStore, path: &Path) -> Result<Option<PathBuf>> {
    is_local(store).then(|| LocalFileSystem::new().path_to_filesystem(path)).transpose()
}

pub(crate) async fn put(
    store: &dyn ObjectStore,
    path: &Path,
    payload: PutPayload,
    options: PutOptions,
) -> Result<PutResult> {
    match local_file(store, path)? {
        Some(file) => local::put(file, payload, options.mode).await,
        None => remote::put(store, path, payload, options).await,
    }
}

pub(crate) async fn put_multipart(
    store: &dyn ObjectStore,
    path: &Path,
    options: PutMultipartOptions,
) -> Result<Box<dyn MultipartUpload>> {
    match local_file(store, path)? {
        Some(file) => Ok(Box::new(local::Upload::start(file).await?)),
        None => store.put_multipart_opts(path, options).await,
    }
}

pub(crate) async fn delete(store: &dyn ObjectStore, path: &Path) -> Result<()> {
    match local_file(store, path)? {
        Some(file) => local::delete(file).await,
        None => store.delete(path).await,
    }
}

/// Fails if [`put`] would, as far as that can be known before there is anything to put.
pub(crate) async fn check(store: &dyn ObjectStore, path: &Path, location: &str) -> crate::Result<()> {
    match local_file(store, path).map_err(storage_error(location))? {
        Some(file) if file.is_dir() => Err(unwritable(location, "it is a folder").into()),
        Some(file) => Ok(check_local(&file, location)?),
        None => remote::check(store, path).await.map_err(storage_error(location)),
    }
}

/// Fails if no file can be put at a local path or, if that is a folder, in it.
pub(crate) fn check_local(path: &std::path::Path, location: &str) -> Result<(), DataFusionError> {
    staged::check(path).map_err(|cause| unwritable(location, cause))
}

fn unwritable(location: &str, cause: impl std::fmt::Display) -> DataFusionError {
    plan_datafusion_err!("Cannot write to '{location}': {cause}")
}
