//! Named models in an object store, one file each.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use bowyer_core::Model;
use bowyer_udfs::{ModelSource, match_model_name};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::Error::{AlreadyExists, NotFound, NotModified};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

use crate::error::{MAX_MODEL_BYTES, storage_error};
use crate::threads::{background, blocking, lock};
use crate::{Error, Result, save, tables};

const EXTENSION: &str = ".bowyer";
const LONGEST_NAME: usize = 200;

/// How long one check of a file answers a query's many questions about types.
const PLANNING_TIME: Duration = Duration::from_secs(1);

/// What to do about a name that is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Keep,
    Replace,
}

/// Clones share one cache. Every read asks the store whether the cached model is still current.
#[derive(Debug, Clone)]
pub(crate) struct ModelStore {
    files: Arc<dyn ObjectStore>,
    folder: Path,
    /// As the user wrote it, for messages.
    location: String,
    cache: Arc<Mutex<HashMap<String, Cached>>>,
    /// Whether its models count the categories that they do not know.
    counts_unseen: bool,
}

#[derive(Debug, Clone)]
struct Cached {
    model: Model,
    e_tag: Option<String>,
    /// When the query that is being planned checked it.
    checked: Option<Instant>,
}

impl ModelStore {
    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()), Path::default(), "memory://models")
    }

    pub fn open(runtime: &RuntimeEnv, location: &str) -> Result<Self> {
        // A client that is set up on demand stays private, and with it its connections: see `request`.
        let is_registered =
            Url::parse(location).is_ok_and(|url| runtime.object_store_registry.get_store(&url).is_ok());
        let private = RuntimeEnv::default();
        let (files, folder) = tables::locate(if is_registered { runtime } else { &private }, location)?;
        Ok(Self::new(files, folder, location))
    }

    fn new(files: Arc<dyn ObjectStore>, folder: Path, location: &str) -> Self {
        Self {
            files,
            folder,
            location: location.trim_end_matches('/').to_owned(),
            cache: Arc::default(),
            counts_unseen: false,
        }
    }

    pub fn counting_unseen(self, counts_unseen: bool) -> Self {
        Self { counts_unseen, ..self }
    }

    /// A hint for each column in which a model has met many unseen values since the last call.
    pub fn take_unseen_hints(&self) -> Vec<String> {
        let mut hints = Vec::new();
        for (name, Cached { model, .. }) in self.cache().iter() {
            hints.extend(model.take_unseen_hints().iter().map(|hint| format!("model '{name}': {hint}")));
        }
        hints.sort();
        hints
    }

    /// The model called `name`: exactly, or else the only one that differs just in case.
    pub async fn get(&self, name: &str) -> Result<Model> {
        if let Some(model) = self.read(name).await? {
            return Ok(model);
        }
        let unknown = || Error::UnknownModel { name: name.to_owned() };
        let models = self.list().await?;
        let names: Vec<&str> = models.keys().map(String::as_str).collect();
        let stored_name = match_model_name(&names, name).map_err(|_| unknown())?;
        self.read(stored_name).await?.ok_or_else(unknown)
    }

    /// Like [`get`](Self::get), and answers the planner's questions about the model's types until they expire.
    pub async fn get_for_planning(&self, name: &str) -> Result<Model> {
        let model = self.get(name).await?;
        if let Some(cached) = self.cache().get_mut(name) {
            cached.checked = Some(Instant::now());
        }
        Ok(model)
    }

    async fn read(&self, name: &str) -> Result<Option<Model>> {
        let path = self.path(name)?;
        let cached = self.cache().get(name).cloned();
        let options = GetOptions::new().with_if_none_match(cached.as_ref().and_then(|old| old.e_tag.clone()));
        let location = self.location_of(name);
        let load = self.request(|files| async move {
            let file = files.get_opts(&path, options).await?;
            Ok((file.meta.e_tag.clone(), load(file, location, Model::from_bytes).await))
        });
        match (load.await, cached) {
            (Ok((e_tag, model)), _) => Ok(Some(self.remember(name, model?, e_tag))),
            (Err(NotModified { .. }), Some(cached)) => Ok(Some(cached.model)),
            (Err(NotFound { .. }), _) => {
                self.cache().remove(name);
                Ok(None)
            }
            (Err(cause), _) => Err(storage_error(&self.location_of(name))(cause)),
        }
    }

    fn remember(&self, name: &str, model: Model, e_tag: Option<String>) -> Model {
        let model = if self.counts_unseen { model.counting_unseen() } else { model };
        self.cache().insert(name.to_owned(), Cached { model: model.clone(), e_tag, checked: None });
        model
    }

    pub async fn contains(&self, name: &str) -> Result<bool> {
        let path = self.path(name)?;
        match self.request(|files| async move { files.head(&path).await }).await {
            Ok(_) => Ok(true),
            Err(NotFound { .. }) => Ok(false),
            Err(cause) => Err(storage_error(&self.location_of(name))(cause)),
        }
    }

    pub async fn check_writable(&self, name: &str) -> Result<()> {
        let (path, location) = (self.path(name)?, self.location_of(name));
        let check = self.request(|files| async move { Ok(save::check(&files, &path, &location).await) });
        check.await.map_err(storage_error(&self.location))?
    }

    /// Writes atomically: readers see the old model or the new one.
    pub async fn put(&self, name: &str, model: Model, if_exists: IfExists) -> Result<()> {
        let (path, bytes) = (self.path(name)?, model.to_bytes());
        check_size(bytes.len() as u64, &self.location_of(name))?;
        let mode = if if_exists == IfExists::Replace { PutMode::Overwrite } else { PutMode::Create };
        match self
            .request(|files| async move { save::put(&files, &path, bytes.into(), mode.into()).await })
            .await
        {
            Ok(written) => {
                self.expire();
                self.remember(name, model, written.e_tag);
                Ok(())
            }
            Err(AlreadyExists { .. }) => Err(Error::ModelExists { name: name.to_owned() }),
            Err(cause) => Err(storage_error(&self.location_of(name))(cause)),
        }
    }

    /// Like [`put`](Self::put), for a model that exists nowhere else. If the store fails, it goes to a temporary file.
    pub async fn put_trained(&self, name: &str, model: Model, if_exists: IfExists) -> Result<()> {
        let cause = match self.put(name, model.clone(), if_exists).await {
            Err(cause @ Error::Storage { .. }) => cause,
            outcome => return outcome,
        };
        blocking(move || match write_temporary(&model) {
            Ok(copy) => Err(Error::NotStored { cause: Box::new(cause), copy }),
            Err(_) => Err(cause),
        })
        .await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        // Some stores report success for a file that was never there.
        if !self.contains(name).await? {
            return Err(Error::UnknownModel { name: name.to_owned() });
        }
        let path = self.path(name)?;
        let deleted = self.request(|files| async move { save::delete(&files, &path).await }).await;
        self.cache().remove(name);
        deleted.map_err(storage_error(&self.location_of(name)))
    }

    /// Each model's file, by name.
    pub async fn list(&self) -> Result<BTreeMap<String, ObjectMeta>> {
        let folder = self.folder.clone();
        let listing =
            self.request(|files| async move { files.list_with_delimiter(Some(&folder)).await }).await;
        let named =
            |file: ObjectMeta| Some((file.location.filename()?.strip_suffix(EXTENSION)?.to_owned(), file));
        let files = listing.map_err(storage_error(&self.location))?.objects;
        Ok(files.into_iter().filter_map(named).filter(|(name, _)| self.path(name).is_ok()).collect())
    }

    /// Makes the next query check every model that it plans with.
    pub fn expire(&self) {
        self.cache().values_mut().for_each(|cached| cached.checked = None);
    }

    fn path(&self, name: &str) -> Result<Path> {
        let stays_inside = !name.contains(['/', '\\']) && !name.starts_with('.');
        let is_valid =
            stays_inside && (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control);
        let path = Path::parse(format!("{}/{name}{EXTENSION}", self.folder));
        path.ok().filter(|_| is_valid).ok_or_else(|| Error::ModelName { name: name.to_owned() })
    }

    fn location_of(&self, name: &str) -> String {
        format!("{}/{name}{EXTENSION}", self.location)
    }

    fn cache(&self) -> MutexGuard<'_, HashMap<String, Cached>> {
        lock(&self.cache)
    }

    /// Runs in the background, where neither a request nor the connections that requests share can be
    /// waiting for a planner's blocked thread.
    async fn request<T, F>(&self, send: impl FnOnce(Arc<dyn ObjectStore>) -> F) -> object_store::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let task = {
            let _in_background = background().enter();
            SpawnedTask::spawn(send(Arc::clone(&self.files)))
        };
        task.join_unwind().await?
    }

    /// For plain DataFusion, whose planner cannot await.
    fn get_blocking(&self, name: &str) -> DataFusionResult<Model> {
        let (store, name) = (self.clone(), name.to_owned());
        let (sender, receiver) = mpsc::channel();
        background().spawn(async move { _ = sender.send(store.get_for_planning(&name).await) });
        Ok(receiver.recv().map_err(|error| DataFusionError::External(error.into()))??)
    }
}

impl ModelSource for ModelStore {
    fn current(&self, name: &str) -> DataFusionResult<Model> {
        let model = self.get_blocking(name);
        // This query is done with types, so the next question about them comes from another.
        self.expire();
        model
    }

    fn recent(&self, name: &str) -> DataFusionResult<Model> {
        if let Some(cached) = self.cache().get(name)
            && cached.checked.is_some_and(|checked| checked.elapsed() < PLANNING_TIME)
        {
            return Ok(cached.model.clone());
        }
        self.get_blocking(name)
    }
}

/// Downloads a model file, unless it is too large, and has `parse` read it.
pub(crate) async fn load(
    file: GetResult,
    location: String,
    parse: impl FnOnce(&[u8]) -> bowyer_core::Result<Model> + Send + 'static,
) -> Result<Model> {
    check_size(file.meta.size, &location)?;
    let bytes = file.bytes().await.map_err(storage_error(&location))?;
    blocking(move || parse(&bytes).map_err(|cause| Error::ModelFile { location, cause })).await
}

fn write_temporary(model: &Model) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("model-").suffix(EXTENSION).tempfile()?;
    file.write_all(&model.to_bytes())?;
    Ok(file.keep()?.1)
}

pub(crate) fn check_size(bytes: u64, location: &str) -> Result<()> {
    if bytes > MAX_MODEL_BYTES {
        Err(Error::ModelSize { location: location.to_owned(), bytes })
    } else {
        Ok(())
    }
}
