//! Reads each file in the version that was listed, or fails.
//!
//! A scan makes many requests for one file. If that is replaced between two of them, old and new rows would mix.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions,
    PutPayload, PutResult, Result, coalesce_ranges,
};

use crate::save::is_local;
use crate::threads::lock;

#[derive(Debug)]
pub(super) struct ListedVersions {
    inner: Arc<dyn ObjectStore>,
    is_local: bool,
    /// A file that was listed without a tag keeps the first one that is seen.
    files: Mutex<HashMap<Path, ObjectMeta>>,
    /// Changes the bytes on their way, without changing their number.
    pub convert: Option<fn(Bytes) -> Bytes>,
}

impl ListedVersions {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { is_local: is_local(&inner), inner, files: Mutex::default(), convert: None }
    }

    pub fn expect(&self, file: &ObjectMeta) {
        lock(&self.files).entry(file.location.clone()).or_insert_with(|| file.clone());
    }

    /// A bucket's answer is of one version, but a local file may be written to while it is open.
    pub async fn check_after_reading(&self, path: &Path) -> Result<()> {
        if self.is_local { self.check(&self.inner.head(path).await?) } else { Ok(()) }
    }

    /// Not every server honours `If-Match`.
    fn check(&self, found: &ObjectMeta) -> Result<()> {
        let mut files = lock(&self.files);
        let Some(listed) = files.get_mut(&found.location) else { return Ok(()) };
        let same_tag = found.e_tag.as_ref().is_none_or(|tag| {
            listed.e_tag.get_or_insert_with(|| tag.clone()).trim_matches('"') == tag.trim_matches('"')
        });
        if same_tag && listed.size == found.size { Ok(()) } else { Err(changed()) }
    }
}

pub(crate) fn changed() -> Error {
    Error::Generic {
        store: "read",
        source: "the file changed while it was being read. Run the statement again".into(),
    }
}

#[async_trait]
impl ObjectStore for ListedVersions {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let tag = lock(&self.files).get(path).and_then(|file| file.e_tag.clone());
        let result = match self.inner.get_opts(path, options.with_if_match(tag)).await {
            Err(Error::Precondition { .. }) => return Err(changed()),
            result => result?,
        };
        self.check(&result.meta)?;
        let Some(convert) = self.convert else { return Ok(result) };
        let (meta, range, attributes) =
            (result.meta.clone(), result.range.clone(), result.attributes.clone());
        let payload = GetResultPayload::Stream(result.into_stream().map_ok(convert).boxed());
        Ok(GetResult { payload, meta, range, attributes })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if !self.is_local {
            return coalesce_ranges(
                ranges,
                |range| self.get_range(path, range),
                OBJECT_STORE_COALESCE_DEFAULT,
            )
            .await;
        }
        let bytes = self.inner.get_ranges(path, ranges).await;
        self.check_after_reading(path).await.and(bytes)
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for ListedVersions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
