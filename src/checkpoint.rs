//! A fit's checkpoint, as one file in an object store.

use std::sync::Arc;

use bowyer_core::{Checkpoints, Error as ModelError, Hooks, Params, Progress};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::FutureExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutOptions};

use crate::error::storage_error;
use crate::threads::background;
use crate::{Result, save, tables};

#[derive(Clone)]
pub(crate) struct CheckpointFile {
    location: String,
    store: Arc<dyn ObjectStore>,
    path: Path,
}

impl CheckpointFile {
    /// The file that `params` names, if any. It need not exist.
    pub fn locate(runtime: &RuntimeEnv, params: &Params) -> Result<Option<Self>> {
        let Some(location) = params.checkpoint() else { return Ok(None) };
        let (store, path) = tables::locate_new_file(runtime, location)?;
        Ok(Some(Self { location: location.into(), store, path }))
    }

    /// Fails if the store would not take the file. It needs no runtime.
    pub async fn check_writable(&self) -> Result<()> {
        let file = self.clone();
        let check =
            background().spawn(async move { save::check(&file.store, &file.path, &file.location).await });
        check.await.map_err(|cause| storage_error(&self.location)(cause.into()))?
    }

    /// Deletes the file of a fit that has succeeded, which a failure here does not undo. It blocks.
    pub fn discard(&self, hooks: &Hooks) {
        if let Err(error) =
            self.wait("delete", |file| async move { if_found(save::delete(&file.store, &file.path).await) })
        {
            hooks.report(&Progress::Hint(error.to_string()));
        }
    }

    /// Runs a request to its end.
    fn wait<T: Send + 'static, F>(&self, verb: &str, request: impl FnOnce(Self) -> F) -> Result<T, ModelError>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let failed = |cause: &dyn std::error::Error| {
            ModelError::Checkpoint(format!("cannot {verb} the checkpoint {}: {cause}", self.location))
        };
        let ended = futures::executor::block_on(background().spawn(request(self.clone())));
        ended.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))
    }
}

impl Checkpoints for CheckpointFile {
    fn load(&self) -> Result<Option<Vec<u8>>, ModelError> {
        let read = |file: Self| async move { Ok(file.store.get(&file.path).await?.bytes().await?.into()) };
        self.wait("read", |file| read(file).map(if_found))
    }

    fn save(&self, state: Vec<u8>) -> Result<(), ModelError> {
        self.wait("write", |file| async move {
            save::put(&file.store, &file.path, state.into(), PutOptions::default()).await
        })
        .map(drop)
    }
}

fn if_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
