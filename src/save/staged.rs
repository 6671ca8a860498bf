//! A local file that is written beside its place, and then takes that place in one step.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind::{AlreadyExists, InvalidInput, NotFound, Unsupported};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use object_store::PutPayload;
use tempfile::{NamedTempFile, PathPersistError, TempPath};

#[cfg(unix)]
use super::permissions;

/// As on Linux.
const MAX_LINKS: usize = 40;
/// How much of a file's name its staged one has, which leaves room for the number.
const NAME_BYTES: usize = 220;

/// Where a file goes.
#[derive(Debug)]
struct Place {
    /// Past any symbolic links, which stay as they are.
    path: PathBuf,
    /// The deepest folder on the way that is there already.
    existing_folder: PathBuf,
    old: Option<Metadata>,
}

impl Place {
    fn find(path: &Path) -> io::Result<Self> {
        // The system follows the links first, and refuses loops and those that it does not trust.
        let old = match fs::metadata(path) {
            Err(cause) if cause.kind() == NotFound => None,
            found => Some(found?),
        };
        if let Some(old) = old.as_ref().filter(|old| !old.is_dir()) {
            if !old.is_file() {
                return Err(io::Error::other("it is not a file or a folder"));
            } else if old.permissions().readonly() && File::options().write(true).open(path).is_err() {
                return Err(io::Error::other("the file is read-only"));
            }
        }
        let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let path = std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS + 1).last();
        let path = path.unwrap_or_default();
        let existing_folder = path.ancestors().find(|folder| folder.is_dir()).ok_or(NotFound)?.to_owned();
        Ok(Self { path, existing_folder, old })
    }

    fn no_file(&self, cause: io::Error) -> io::Error {
        io::Error::other(format!(
            "no file can be made in {} ({})",
            self.existing_folder.display(),
            cause.kind()
        ))
    }
}

/// Fails if no file can be put at `path` or, if that is a folder, in it. It leaves nothing behind.
pub(super) fn check(path: &Path) -> io::Result<()> {
    let place = Place::find(path)?;
    let _probe = tempfile::tempfile_in(&place.existing_folder).map_err(|cause| place.no_file(cause))?;
    #[cfg(unix)]
    if let Some(old) = place.old.filter(Metadata::is_file)
        && !permissions::may_replace(&_probe.metadata()?, &old, &place.existing_folder.metadata()?)
    {
        return Err(io::Error::other(
            "the file is another user's, in a folder where only its owner may replace it",
        ));
    }
    Ok(())
}

/// The calls whose failure or absence the tests stand in for.
#[derive(Clone, Copy, Debug)]
struct Disk {
    sync: fn(&File) -> io::Result<()>,
    rename_if_free: fn(TempPath, PathBuf) -> Result<(), PathPersistError>,
}

const DISK: Disk = Disk { sync: File::sync_all, rename_if_free: TempPath::persist_noclobber };

impl Disk {
    /// Some network and virtual file systems cannot sync.
    fn sync_if_possible(&self, file: &File) -> io::Result<()> {
        match (self.sync)(file) {
            Err(cause) if matches!(cause.kind(), InvalidInput | Unsupported) => Ok(()),
            outcome => outcome,
        }
    }

    /// A folder that may only be written cannot be opened, nor can any on Windows.
    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder).map_or(Ok(()), |folder| self.sync_if_possible(&folder))
    }
}

/// Removes a file, so that it does not come back after a power loss.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    path.parent().map_or(Ok(()), |folder| DISK.sync_folder(folder))
}

/// A file named `NAME#1`, which the local store does not list. It is removed when this is dropped.
#[derive(Debug)]
pub(super) struct Staged {
    file: NamedTempFile,
    place: Place,
    disk: Disk,
}

/// A staged file whose bytes are on the disk. It is closed, since some file systems upload only then.
pub(super) struct Synced {
    path: TempPath,
    metadata: Metadata,
    place: Place,
    disk: Disk,
}

impl Staged {
    pub fn beside(path: &Path) -> io::Result<Self> {
        let place = Place::find(path)?;
        let (Some(folder), Some(name)) = (place.path.parent(), place.path.file_name()) else {
            return Err(io::Error::other("it names no file"));
        };
        fs::create_dir_all(folder).map_err(|cause| place.no_file(cause))?;
        let name = name.to_string_lossy().replace('#', "_");
        let (name, mut number) = (&name[..name.floor_char_boundary(NAME_BYTES)], 1);
        loop {
            let (staged_name, mut builder) = (format!("{name}#{number}"), tempfile::Builder::new());
            #[cfg(unix)]
            builder.permissions(permissions::while_staged(place.old.is_some()));
            match builder.prefix(&staged_name).rand_bytes(0).tempfile_in(folder) {
                Ok(file) => return Ok(Self { file, place, disk: DISK }),
                Err(cause) if cause.kind() == AlreadyExists => number += 1,
                Err(cause) => return Err(place.no_file(cause)),
            }
        }
    }

    pub fn write_at(&mut self, offset: u64, data: &PutPayload) -> io::Result<()> {
        let file = self.file.as_file_mut();
        file.seek(SeekFrom::Start(offset))?;
        data.iter().try_for_each(|bytes| file.write_all(bytes))
    }

    pub fn sync(self) -> io::Result<Synced> {
        let Self { file, place, disk } = self;
        let (file, path) = file.into_parts();
        #[cfg(unix)]
        permissions::inherit(&file, &place.path);
        disk.sync_if_possible(&file)?;
        Ok(Synced { path, metadata: file.metadata()?, place, disk })
    }
}

impl Synced {
    /// The tag that the local store will give the file. A wrong one only costs a model's reading.
    pub fn e_tag(&self) -> Option<String> {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&self.metadata);
        #[cfg(not(unix))]
        let inode = 0;
        let modified = self.metadata.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_micros();
        Some(format!("{inode:x}-{modified:x}-{:x}", self.metadata.len()))
    }

    pub fn publish(self, may_replace: bool) -> io::Result<()> {
        let Self { path, place, disk, .. } = self;
        if may_replace {
            path.persist(&place.path)?;
        } else if let Err(failed) = (disk.rename_if_free)(path, place.path.clone()) {
            // Without exclusive renames or hard links, a look just before the rename has to do.
            if failed.error.kind() == AlreadyExists || place.path.try_exists()? {
                return Err(AlreadyExists.into());
            }
            failed.path.persist(&place.path)?;
        }
        // A folder that was made for the file is an entry of the one above it.
        let mut folders =
            place.path.ancestors().skip(1).take_while(|folder| folder.starts_with(&place.existing_folder));
        folders.try_for_each(|folder| disk.sync_folder(folder))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn save(path: &Path, text: &'static str, may_replace: bool, disk: Disk) -> io::Result<()> {
        let mut staged = Staged { disk, ..Staged::beside(path)? };
        staged.write_at(0, &text.into())?;
        staged.sync()?.publish(may_replace)
    }

    #[cfg(unix)]
    #[test]
    fn a_file_is_synced_before_its_rename_and_its_folders_after() {
        thread_local! {
            static TARGET: RefCell<PathBuf> = RefCell::default();
            static SYNCS: RefCell<Vec<String>> = RefCell::default();
        }
        let sync = |file: &File| {
            let kind = if file.metadata()?.is_dir() { "folder" } else { "file" };
            let content = TARGET.with_borrow(|path| fs::read_to_string(path).unwrap_or("nothing".into()));
            SYNCS.with_borrow_mut(|syncs| syncs.push(format!("{kind} with {content} in place")));
            Ok(())
        };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/a");
        TARGET.set(path.clone());
        save(&path, "1", false, Disk { sync, ..DISK }).unwrap();
        assert_eq!(
            SYNCS.take(),
            ["file with nothing in place", "folder with 1 in place", "folder with 1 in place"]
        );
        save(&path, "2", true, Disk { sync, ..DISK }).unwrap();
        assert_eq!(SYNCS.take(), ["file with 1 in place", "folder with 2 in place"]);

        save(&path, "3", true, Disk { sync: |_| Err(io::Error::other("bad sector")), ..DISK }).unwrap_err();
        assert_eq!(fs::read_to_string(&path).unwrap(), "2");
        save(&path, "4", true, Disk { sync: |_| Err(Unsupported.into()), ..DISK }).unwrap();
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_new_file_needs_no_hard_links() {
        let rename_if_free = |path, _| Err(PathPersistError { error: Unsupported.into(), path });
        let folder = tempfile::tempdir().unwrap();
        let (path, disk) = (folder.path().join("a"), Disk { rename_if_free, ..DISK });
        save(&path, "first", false, disk).unwrap();
        assert_eq!(save(&path, "second", false, disk).unwrap_err().kind(), AlreadyExists);
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
