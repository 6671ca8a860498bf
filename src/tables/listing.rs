//! Finds the files that a path, folder or glob names, as they are now.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use glob::Pattern;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::OnceCell;
use walkdir::WalkDir;

use super::held_writes::UNFINISHED_PREFIX;
use super::lakes;
use super::location::{Location, full_name};
use super::stores::access_error;
use crate::save::is_local;

/// A file, a folder or a glob.
#[derive(Debug, Clone)]
pub(super) struct Source {
    /// As the user wrote it.
    pub text: String,
    /// The part before the first folder or file name with a wildcard.
    pub base: Location,
    /// The rest, one pattern for each level.
    glob: Vec<Pattern>,
    /// Set once the folders above have been searched, which takes a bucket several requests.
    is_outside_lakes: OnceCell<()>,
}

/// One file of a [`Source`].
#[derive(Debug, Clone)]
pub(super) struct File {
    pub meta: ObjectMeta,
    /// The folders between the source's base and the file.
    pub folders: Vec<String>,
    /// What to call the file in a message.
    pub name: String,
}

#[derive(Default)]
struct Listing {
    objects: Vec<ObjectMeta>,
    /// The symbolic links among them and their folders.
    links: Vec<Path>,
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let wildcard = text.find(['*', '?', '[']).filter(|_| !std::path::Path::new(text).exists());
        let Some(wildcard) = wildcard else {
            return Ok(Self {
                text: text.into(),
                base: Location::parse_existing(text)?,
                glob: Vec::new(),
                is_outside_lakes: OnceCell::new(),
            });
        };
        let (base, glob) =
            text.split_at(text[..wildcard].rfind(std::path::is_separator).map_or(0, |i| i + 1));
        let glob = glob
            .split_terminator(std::path::is_separator)
            .map(Pattern::new)
            .collect::<Result<_, _>>()
            .map_err(|cause| plan_datafusion_err!("'{text}' is not a valid glob: {cause}"))?;
        Ok(Self {
            text: text.into(),
            base: Location::parse_existing(if base.is_empty() { "./" } else { base })?,
            glob,
            is_outside_lakes: OnceCell::new(),
        })
    }

    pub fn is_glob(&self) -> bool {
        !self.glob.is_empty()
    }

    /// The files in order of their paths, without hidden and empty ones.
    pub async fn list(&self, runtime: &RuntimeEnv) -> Result<Vec<File>> {
        let store = self.base.store(runtime)?;
        let Listing { objects, links } =
            self.objects(&store).await.map_err(|error| access_error(&self.text, error))?;
        self.is_outside_lakes
            .get_or_try_init(|| lakes::check_outside(&store, &self.base, &self.text))
            .await?;
        let mut lakes = lakes::among(&objects);
        let mut files: Vec<File> = objects.into_iter().filter_map(|meta| self.file(meta)).collect();
        lakes.retain(|table| files.iter().any(|file| table.holds(&file.meta.location)));
        lakes.first().map_or(Ok(()), |table| table.refuse(&self.base, &self.text))?;
        files.sort_by(|a, b| a.meta.location.cmp(&b.meta.location));
        for link in links {
            let folder = format!("{link}/");
            let first_within = files.partition_point(|file| file.meta.location.as_ref() < folder.as_str());
            if files.get(first_within).is_some_and(|file| file.meta.location.prefix_matches(&link))
                || files.binary_search_by(|file| file.meta.location.cmp(&link)).is_ok()
            {
                lakes::check_outside(&store, &Location { path: link, ..self.base.clone() }, &self.text)
                    .await?;
            }
        }
        Ok(files)
    }

    /// In a bucket, a name without a slash may be an object or a folder. The likelier is tried first.
    async fn objects(&self, store: &Arc<dyn ObjectStore>) -> object_store::Result<Listing> {
        if self.base.is_folder {
            return self.folder(store).await;
        }
        let object = || async {
            match store.head(&self.base.path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(Listing::default()),
                meta => meta.map(|meta| Listing { objects: vec![meta], links: Vec::new() }),
            }
        };
        if self.base.path.extension().is_some() {
            let found = object().await?;
            if found.objects.is_empty() { self.folder(store).await } else { Ok(found) }
        } else {
            let found = self.folder(store).await?;
            if found.objects.is_empty() { object().await } else { Ok(found) }
        }
    }

    async fn folder(&self, store: &Arc<dyn ObjectStore>) -> object_store::Result<Listing> {
        let base = &self.base.path;
        // A glob's first level often spares a walk through large unrelated folders.
        let (mut objects, mut folders) = (Vec::new(), vec![base.clone()]);
        if let Some(first) = self.glob.first() {
            let level = store.list_with_delimiter(Some(base)).await?;
            (objects, folders) = (level.objects, level.common_prefixes);
            folders.retain(|folder| {
                folder.filename().is_some_and(|name| first.matches(name) && !self.hides(name))
            });
        }
        for folder in &folders {
            objects.extend(store.list(Some(folder)).try_collect::<Vec<_>>().await?);
        }
        let mut links = Vec::new();
        if is_local(store) {
            let walks =
                folders.into_iter().map(|folder| (folder, usize::MAX)).chain([(base.clone(), 1)]).collect();
            links = tokio::task::spawn_blocking(|| links_in(walks)).await?;
        }
        // The local store leaves out a link whose file is gone. Listed, it fails when it is read.
        objects.extend(links.iter().filter(|link| !std::path::Path::new(&format!("/{link}")).exists()).map(
            |link| {
                let (location, last_modified) = (link.clone(), Default::default());
                ObjectMeta { location, last_modified, size: u16::MAX.into(), e_tag: None, version: None }
            },
        ));
        let unfinished = unfinished_files(store, &objects).await?;
        objects.retain(|meta| !unfinished.contains(meta.location.as_ref()));
        Ok(Listing { objects, links })
    }

    fn file(&self, meta: ObjectMeta) -> Option<File> {
        let mut names: Vec<String> =
            meta.location.prefix_match(&self.base.path)?.map(|part| part.as_ref().to_owned()).collect();
        if meta.size == 0 || names.iter().any(|name| self.hides(name)) || !matches(&self.glob, &names) {
            return None;
        }
        let name = match names.pop() {
            None => self.text.clone(),
            Some(_) => full_name(&self.base.store_url, meta.location.as_ref()),
        };
        Some(File { meta, folders: names, name })
    }

    /// Spark's convention: `_SUCCESS`, `_temporary/` and `.part.crc` are not data, and `_key=value/` is.
    /// A glob reaches such names by spelling out their first character.
    fn hides(&self, name: &str) -> bool {
        (name.starts_with('.') || name.starts_with('_') && !name.contains('='))
            && !self.glob.iter().any(|level| level.as_str().starts_with(&name[..1]) && level.matches(name))
    }
}

/// Whether `glob` matches the path, or a folder that holds it.
fn matches(glob: &[Pattern], names: &[String]) -> bool {
    match glob {
        [] => true,
        [any, rest @ ..] if any.as_str() == "**" => {
            (0..names.len()).any(|skip| matches(rest, &names[skip..]))
        }
        [first, rest @ ..] => {
            names.first().is_some_and(|name| first.matches(name)) && matches(rest, &names[1..])
        }
    }
}

/// The files of writes that were interrupted while they were being put in place, or still are.
async fn unfinished_files(
    store: &Arc<dyn ObjectStore>,
    objects: &[ObjectMeta],
) -> object_store::Result<HashSet<String>> {
    let is_marker = |path: &&Path| path.filename().is_some_and(|name| name.starts_with(UNFINISHED_PREFIX));
    let mut paths = HashSet::new();
    for marker in objects.iter().map(|meta| &meta.location).filter(is_marker) {
        let list = store.get(marker).await?.bytes().await?;
        paths.extend(String::from_utf8_lossy(&list).lines().map(str::to_owned));
    }
    Ok(paths)
}

/// The symbolic links in local folders, each searched to some depth.
fn links_in(folders: Vec<(Path, usize)>) -> Vec<Path> {
    let walk = |(folder, depth)| WalkDir::new(format!("/{folder}")).max_depth(depth).follow_links(true);
    let links = folders.into_iter().flat_map(walk).filter_map(|entry| match entry {
        Ok(entry) => entry.path_is_symlink().then(|| entry.into_path()),
        Err(error) => error.path().filter(|path| path.is_symlink()).map(Into::into),
    });
    links.filter_map(|link| Path::from_absolute_path(link).ok()).collect()
}
