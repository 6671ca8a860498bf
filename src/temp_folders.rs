//! The folders of temporary files, which a cleaner may remove while a process idles.

use std::fs::DirBuilder;

use datafusion::execution::DiskManager;

/// Makes again those that `disk` has used and that are gone. Any failure shows when a file is needed.
pub(crate) fn restore(disk: &DiskManager) {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    for folder in disk.temp_dir_paths() {
        _ = builder.recursive(true).create(folder);
    }
}

/// Also makes the system's own, if `disk` has yet to make its folder there.
pub(crate) fn prepare(disk: &DiskManager) {
    if disk.tmp_files_enabled() && disk.temp_dir_paths().is_empty() {
        _ = std::fs::create_dir_all(std::env::temp_dir());
    }
    restore(disk);
}
