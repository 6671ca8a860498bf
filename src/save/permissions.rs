//! Who may read a file that replaces another: nobody who could not read that one.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// A file that will replace another is private until it is whole. A new one gets what the umask allows.
pub(super) fn while_staged(replaces: bool) -> Permissions {
    Permissions::from_mode(if replaces { 0o600 } else { 0o666 })
}

/// Gives `file` the owner, group and permissions of the file at `old`, as far as this user may.
/// Where a step fails, as on a file system without permissions, it stays as it was staged.
pub(super) fn inherit(file: &File, old: &Path) {
    let Ok(metadata) = old.metadata() else { return };
    let keeps_group = file.metadata().is_ok_and(|own| own.gid() == metadata.gid())
        || fchown(file, None, Some(metadata.gid())).is_ok();
    if let Ok(has_list) = inherit_access_list(file, old, keeps_group) {
        _ = file.set_permissions(Permissions::from_mode(mode(metadata.mode(), keeps_group, has_list)));
    }
    _ = fchown(file, Some(metadata.uid()), None);
}

/// Under another group, people move between the group and the others, so both get what both had.
fn mode(old: u32, keeps_group: bool, has_list: bool) -> u32 {
    let shared = if has_list { 0 } else { old & (old >> 3) & 0o7 };
    if keeps_group { old & 0o777 } else { old & 0o700 | shared << 3 | shared }
}

/// Returns whether `old` has an access control list. With one, the group's bits are only its mask.
#[cfg(target_os = "linux")]
fn inherit_access_list(file: &File, old: &Path, keeps_group: bool) -> io::Result<bool> {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
    use rustix::io::Errno;

    const NAME: &str = "system.posix_acl_access";
    let mut list = vec![0; 1 << 16];
    match getxattr(old, NAME, &mut list[..]) {
        Ok(length) if keeps_group => fsetxattr(file, NAME, &list[..length], XattrFlags::empty())?,
        Ok(_) => {}
        Err(Errno::NODATA | Errno::NOTSUP) => {
            // The folder may have handed one down.
            _ = fremovexattr(file, NAME);
            return Ok(false);
        }
        Err(cause) => return Err(cause.into()),
    }
    Ok(true)
}

#[cfg(not(target_os = "linux"))]
fn inherit_access_list(_: &File, _: &Path, _: bool) -> io::Result<bool> {
    Ok(false)
}

/// Whether the user who made the file `own` may replace `old`. In a sticky folder, such as `/tmp`, few may.
pub(super) fn may_replace(own: &Metadata, old: &Metadata, folder: &Metadata) -> bool {
    folder.mode() & 0o1000 == 0 || [0, old.uid(), folder.uid()].contains(&own.uid())
}

#[test]
fn another_group_gains_nothing() {
    assert_eq!(
        [0o640, 0o664, 0o604, 0o4755].map(|old| mode(old, false, false)),
        [0o600, 0o644, 0o600, 0o755]
    );
    assert_eq!([mode(0o664, false, true), mode(0o2660, true, true)], [0o600, 0o660]);
}
