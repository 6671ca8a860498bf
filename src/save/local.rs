//! Staged local files behind `object_store`'s interface.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::FutureExt;
use object_store::{Error, MultipartUpload, PutMode, PutPayload, PutResult, Result, UploadPart};

use super::staged::{self, Staged};
use crate::threads::lock;

pub(super) async fn put(path: PathBuf, payload: PutPayload, mode: PutMode) -> Result<PutResult> {
    let mut upload = Upload::start(path).await?;
    upload.put_part(payload).await?;
    upload.finish(mode != PutMode::Create).await
}

pub(super) async fn delete(path: PathBuf) -> Result<()> {
    let file = path.clone();
    on_disk(path, move || staged::remove(&file)).await
}

/// Its file is removed if it is dropped before it is complete.
#[derive(Debug)]
pub(super) struct Upload {
    path: PathBuf,
    staged: Arc<Mutex<Option<Staged>>>,
    length: u64,
}

impl Upload {
    pub async fn start(path: PathBuf) -> Result<Self> {
        let file = path.clone();
        let staged = on_disk(path.clone(), move || Staged::beside(&file)).await?;
        Ok(Self { path, staged: Arc::new(Mutex::new(Some(staged))), length: 0 })
    }

    async fn finish(&self, may_replace: bool) -> Result<PutResult> {
        // Two jobs, so that a statement that is stopped during the long one leaves the old file.
        let synced = self.with_file(|staged| staged.take().ok_or_else(ended)?.sync()).await?;
        let e_tag = synced.e_tag();
        on_disk(self.path.clone(), move || synced.publish(may_replace)).await?;
        Ok(PutResult { e_tag, version: None })
    }

    fn with_file<T, F>(&self, job: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Option<Staged>) -> io::Result<T> + Send + 'static,
    {
        let staged = Arc::clone(&self.staged);
        on_disk(self.path.clone(), move || job(&mut lock(&staged)))
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let offset = self.length;
        self.length += data.content_length() as u64;
        self.with_file(move |staged| staged.as_mut().ok_or_else(ended)?.write_at(offset, &data)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.finish(true).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.with_file(|staged| staged.take().map(drop).ok_or_else(ended)).await
    }
}

fn ended() -> io::Error {
    io::Error::other("the upload has already ended")
}

/// Runs a job on the file at `path`, on a thread that may block.
async fn on_disk<T: Send + 'static>(
    path: PathBuf,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(job).await?.map_err(|cause| {
        let path = path.display().to_string();
        match cause.kind() {
            io::ErrorKind::AlreadyExists => Error::AlreadyExists { path, source: cause.into() },
            io::ErrorKind::NotFound => Error::NotFound { path, source: cause.into() },
            _ => Error::Generic { store: "LocalFileSystem", source: format!("{path}: {cause}").into() },
        }
    })
}
