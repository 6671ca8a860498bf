//! Writes to a store whose answers may get lost, and which may lack conditional writes.

use bytes::Bytes;
use object_store::Error::{AlreadyExists, NotFound, PermissionDenied, Unauthenticated};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutOptions, PutPayload, PutResult, Result};

pub(super) async fn put(
    store: &dyn ObjectStore,
    path: &Path,
    payload: PutPayload,
    options: PutOptions,
) -> Result<PutResult> {
    let creates = options.mode == PutMode::Create;
    let taken = || AlreadyExists { path: path.to_string(), source: "another writer has made it".into() };
    // Some stores ignore the condition.
    if creates && store.head(path).await.is_ok() {
        return Err(taken());
    }
    let error = match store.put_opts(path, payload.clone(), options.clone()).await {
        Err(error) if !matches!(error, PermissionDenied { .. } | Unauthenticated { .. }) => error,
        outcome => return outcome,
    };
    // The write may have landed all the same, and its own retry then finds the name taken.
    match find_written(store, path, &payload).await {
        Ok(Some(written)) => Ok(written),
        Ok(None) if creates => Err(taken()),
        // The name is free. Every store takes a plain write, which the client also repeats after a timeout.
        Err(NotFound { .. }) if creates && !matches!(error, AlreadyExists { .. }) => {
            Box::pin(put(store, path, payload, PutOptions { mode: PutMode::Overwrite, ..options })).await
        }
        _ => Err(error),
    }
}

/// `None` if the object holds other bytes.
async fn find_written(
    store: &dyn ObjectStore,
    path: &Path,
    payload: &PutPayload,
) -> Result<Option<PutResult>> {
    let object = store.get(path).await?;
    let written = PutResult { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
    let is_same = object.meta.size == payload.content_length() as u64
        && object.bytes().await? == Bytes::from(payload.clone());
    Ok(is_same.then_some(written))
}

/// Starts an upload and abandons it, which needs the right to write that very object and shows no
/// reader anything. If the store refuses that, a small object beside it decides.
pub(super) async fn check(store: &dyn ObjectStore, path: &Path) -> Result<()> {
    if let Ok(mut upload) = store.put_multipart(path).await {
        let part = upload.put_part(PutPayload::from_static(b"\n")).await;
        _ = upload.abort().await;
        if part.is_ok() {
            return Ok(());
        }
    }
    let name = format!(".probe-{}", path.filename().unwrap_or_default());
    let probe = Path::parse(format!("{}/{name}", path.parent().unwrap_or_default()))?;
    match store.put_opts(&probe, PutPayload::new(), PutMode::Create.into()).await {
        Ok(_) | Err(AlreadyExists { .. }) => {}
        Err(_) => _ = store.put(&probe, PutPayload::new()).await?,
    }
    _ = store.delete(&probe).await;
    Ok(())
}
