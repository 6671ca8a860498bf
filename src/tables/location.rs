//! Turns a path or URL, as a user writes it, into an object store and a path in it.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use url::Url;

use super::stores;
use crate::save;

/// Finds the store that holds `location`, and the path within it.
///
/// A location is a local path, which need not exist yet, or a URL. A store that is registered with
/// `runtime` is used as it is. Otherwise an `s3://` bucket is set up from the `AWS_*` variables.
pub fn locate(runtime: &RuntimeEnv, location: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
    let location = Location::parse(location)?;
    Ok((location.store(runtime)?, location.path))
}

/// Like [`locate`], for one file that is to be written.
pub fn locate_new_file(runtime: &RuntimeEnv, location: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
    if Location::parse(location)?.is_folder {
        return plan_err!("Cannot write to '{location}': it is a folder. Name a file in it");
    }
    check_writable(location)?;
    locate(runtime, location)
}

/// Refuses a local path where no file can be put, before any work is done for it.
pub fn check_writable(location: &str) -> Result<()> {
    let url = Location::parse(location)?.url();
    let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) else { return Ok(()) };
    save::check_local(&path, location)
}

/// A file or folder in some store.
#[derive(Debug, Clone)]
pub(super) struct Location {
    pub store_url: ObjectStoreUrl,
    pub path: Path,
    /// Known to be a folder: it ends in a slash, or is one on the local disk.
    pub is_folder: bool,
}

impl Location {
    /// The key in a bucket is taken as written, as the AWS tools do, so `?`, `#` and `%` are plain characters.
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            None if text.is_empty() => plan_err!("The location is empty"),
            None => Self::local(text),
            Some(("file", path)) => Self::local(&percent_decode_str(path).decode_utf8_lossy()),
            Some((scheme, rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self {
                    store_url: ObjectStoreUrl::parse(format!("{scheme}://{bucket}"))
                        .map_err(|cause| invalid(text, cause))?,
                    path: Path::parse(key).map_err(|cause| invalid(text, cause))?,
                    is_folder: key.is_empty() || key.ends_with('/'),
                })
            }
        }
    }

    fn local(text: &str) -> Result<Self> {
        let given = match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(text),
        };
        let mut absolute = PathBuf::new();
        for component in std::path::absolute(given)?.components() {
            if component == Component::ParentDir {
                // The parent of a symbolic link is its target's parent.
                absolute = absolute.canonicalize().unwrap_or(absolute);
                absolute.pop();
            } else {
                absolute.push(component);
            }
        }
        Ok(Self {
            store_url: ObjectStoreUrl::local_filesystem(),
            path: Path::from_absolute_path(&absolute).map_err(|cause| invalid(text, cause))?,
            is_folder: text.ends_with(std::path::is_separator) || absolute.is_dir(),
        })
    }

    pub fn store(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        stores::find_or_connect(runtime.object_store_registry.as_ref(), self.store_url.as_ref())
    }

    /// The percent-encoded URL, in which DataFusion sees no glob.
    pub fn url(&self) -> Url {
        let mut url = Url::clone(self.store_url.as_ref());
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(self.path.parts()).extend(self.is_folder.then_some(""));
        }
        url
    }
}

fn invalid(location: &str, cause: impl std::fmt::Display) -> DataFusionError {
    plan_datafusion_err!("'{location}' is not a valid path or URL: {cause}")
}
