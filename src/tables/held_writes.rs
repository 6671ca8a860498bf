//! An object store that holds writes back until the statement that makes them has succeeded.
//!
//! DataFusion's sinks finish their files even when their input fails. Here a small file waits in
//! memory and a large one as an unfinished multipart upload, which no reader sees.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryFutureExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

use crate::save;
use crate::threads::lock;

/// Starts the name of a file that lists, one path a line, the files that scans must not read yet.
pub(super) const UNFINISHED_PREFIX: &str = "_unfinished_";

const CONCURRENT_PUBLICATIONS: usize = 16;
const HELD: PutResult = PutResult { e_tag: None, version: None };

#[derive(Debug)]
enum Write {
    Whole(PutPayload, PutOptions),
    Parts(SharedUpload),
}

/// Reads go straight to the inner store. Writes that are never published are discarded.
#[derive(Debug)]
pub(super) struct HeldWrites {
    inner: Arc<dyn ObjectStore>,
    writes: Mutex<Vec<(Path, Write)>>,
    failure: Failure,
}

/// Why a part of an upload could not be written.
type Failure = Arc<Mutex<Option<String>>>;

impl HeldWrites {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, writes: Mutex::default(), failure: Failure::default() }
    }

    /// The first write that failed. DataFusion's sinks may drop the cause from their own error.
    pub fn failure(&self) -> Option<String> {
        lock(&self.failure).clone()
    }

    /// Makes the files visible. No store can do that for several files at once, so they are listed
    /// as unfinished until the last is in place.
    pub async fn publish(&self) -> Result<()> {
        let writes = std::mem::take(&mut *lock(&self.writes));
        let paths = Vec::from_iter(writes.iter().map(|(path, _)| path.clone()));
        let Some(marker) = unfinished_marker(&paths) else { return self.finish_all(writes).await };
        let list: String = paths.iter().map(|path| format!("{path}\n")).collect();
        save::put(&self.inner, &marker, list.into(), PutOptions::default()).await?;
        let Err(error) = self.finish_all(writes).await else {
            return save::delete(&self.inner, &marker).await;
        };
        // On a full disk the files that did fit are in the way. The marker goes only once they have.
        for path in paths.iter().chain([&marker]) {
            if !matches!(
                save::delete(&self.inner, path).await,
                Ok(()) | Err(object_store::Error::NotFound { .. })
            ) {
                break;
            }
        }
        Err(error)
    }

    /// When this returns, with an error too, no write is under way.
    async fn finish_all(&self, writes: Vec<(Path, Write)>) -> Result<()> {
        let mut waiting =
            Vec::from_iter(writes.into_iter().map(|(path, write)| self.finish(path, write))).into_iter();
        let mut running = FuturesUnordered::from_iter(waiting.by_ref().take(CONCURRENT_PUBLICATIONS));
        let mut outcome = Ok(());
        while let Some(finished) = running.next().await {
            outcome = outcome.and(finished);
            if outcome.is_ok() {
                running.extend(waiting.next());
            }
        }
        outcome
    }

    async fn finish(&self, path: Path, write: Write) -> Result<()> {
        match write {
            Write::Whole(payload, options) => save::put(&self.inner, &path, payload, options).await?,
            Write::Parts(upload) => upload.take()?.complete().await?,
        };
        Ok(())
    }
}

/// Where several files are listed as unfinished: in the deepest folder that holds them all.
fn unfinished_marker(paths: &[Path]) -> Option<Path> {
    let [first, _, ..] = paths else { return None };
    let shared = |path: &Path| first.parts().zip(path.parts()).take_while(|(a, b)| a == b).count();
    let folder: Path = first.parts().take(paths.iter().map(shared).min()?).collect();
    // DataFusion names a folder's files after a random id of the write.
    Some(folder.join(format!("{UNFINISHED_PREFIX}{}.txt", first.filename()?)))
}

#[async_trait]
impl ObjectStore for HeldWrites {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        lock(&self.writes).push((path.clone(), Write::Whole(payload, options)));
        Ok(HELD)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = save::put_multipart(&self.inner, path, options).await?;
        let upload = SharedUpload(
            Arc::new(OpenUpload(Mutex::new(Some(upload)))),
            path.clone(),
            Arc::clone(&self.failure),
        );
        lock(&self.writes).push((path.clone(), Write::Parts(upload.clone())));
        Ok(Box::new(upload))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await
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

impl fmt::Display for HeldWrites {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

/// An upload that the sink adds parts to, and that only [`HeldWrites::publish`] completes.
#[derive(Debug, Clone)]
struct SharedUpload(Arc<OpenUpload>, Path, Failure);

#[derive(Debug)]
struct OpenUpload(Mutex<Option<Box<dyn MultipartUpload>>>);

impl SharedUpload {
    fn take(&self) -> Result<Box<dyn MultipartUpload>> {
        lock(&self.0.0).take().ok_or_else(upload_ended)
    }
}

#[async_trait]
impl MultipartUpload for SharedUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        // A full disk's error does not say which file it is about.
        let (path, failure) = (self.1.clone(), Arc::clone(&self.2));
        let with_path = move |cause| {
            let message = format!("{path}: {cause}");
            lock(&failure).get_or_insert_with(|| message.clone());
            object_store::Error::Generic { store: "write", source: message.into() }
        };
        match lock(&self.0.0).as_mut() {
            Some(upload) => upload.put_part(data).map_err(with_path).boxed(),
            None => futures::future::err(upload_ended()).boxed(),
        }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        Ok(HELD)
    }

    async fn abort(&mut self) -> Result<()> {
        self.take()?.abort().await
    }
}

impl Drop for OpenUpload {
    /// S3 keeps, and charges for, the parts of an upload until it is aborted.
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (lock(&self.0).take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

fn upload_ended() -> object_store::Error {
    object_store::Error::Generic { store: "HeldWrites", source: "the upload has already ended".into() }
}
