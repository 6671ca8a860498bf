//! Hands a whole file, unpacked, to code that blocks.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::mpsc;

use super::listing::File;
use super::stores::access_error;

pub(super) async fn read_through<T: Send + 'static>(
    store: &Arc<dyn ObjectStore>,
    file: &File,
    compression: FileCompressionType,
    read: impl FnOnce(Chunks) -> Result<T> + Send + 'static,
) -> Result<T> {
    let object = store.get(&file.meta.location).await.map_err(|error| access_error(&file.name, error))?;
    let mut bytes =
        compression.convert_stream(object.into_stream().map_err(DataFusionError::from).boxed())?;

    // Dropping this future closes the channel, which ends the thread.
    let (sender, chunks) = mpsc::channel(64);
    let task = SpawnedTask::spawn_blocking(move || read(Chunks { chunks, current: Bytes::new() }));
    while let Some(chunk) = bytes.next().await {
        let chunk = chunk.map_err(|error| error.context(format!("Cannot read '{}'", file.name)))?;
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// Bytes from an async task, for a blocking reader.
pub(super) struct Chunks {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        self.current.split_to(buffer.len().min(self.current.len())).as_ref().read(buffer)
    }
}
