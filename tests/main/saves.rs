//! A local save keeps a file's permissions and links, and a stopped process leaves nothing behind.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::process::Child;
use std::time::Duration;

use crate::command::{DIAMONDS, Outcome, bowyer, signal};
use crate::scratch::Scratch;

const TRAIN: &str = "CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 2) AS SELECT value AS x, value * 0.5 AS label FROM range(99)";
const IN_PARTS: &str = "SET datafusion.execution.objectstore_writer_buffer_size = 1000";

/// Each way to write a file, and that file.
fn writers() -> [(String, &'static str); 4] {
    [
        (TRAIN.into(), "models/m.bowyer"),
        ("EXPORT MODEL m TO 'out/m.json'".into(), "out/m.json"),
        ("COPY (SELECT 1 AS x) TO 'out/small.parquet'".into(), "out/small.parquet"),
        (format!("{IN_PARTS}; COPY (FROM range(90000)) TO 'out/large.csv'"), "out/large.csv"),
    ]
}

fn set_mode(scratch: &Scratch, file: &str, mode: u32) {
    fs::set_permissions(scratch.path(file), Permissions::from_mode(mode)).unwrap();
}

fn mode(scratch: &Scratch, file: &str) -> u32 {
    scratch.path(file).metadata().unwrap().mode() & 0o777
}

fn wait_until(child: &mut Child, is_ready: impl Fn() -> bool) {
    while !is_ready() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_owner_and_group() {
    let scratch = Scratch::new();
    scratch.write("usual", "");
    for (statement, file) in writers() {
        bowyer(&scratch, &[&statement]).succeeds();
        assert_eq!(mode(&scratch, file), mode(&scratch, "usual"), "{file}");
        // Only root can give a file away.
        _ = chown(scratch.path(file), Some(1234), Some(5678));
        for wanted in [0o600, 0o664] {
            scratch.write(file, "old");
            set_mode(&scratch, file, wanted);
            let owners = || scratch.path(file).metadata().map(|file| (file.uid(), file.gid())).unwrap();
            let before = owners();
            bowyer(&scratch, &[&statement]).succeeds();
            assert!(scratch.read(file) != b"old");
            assert_eq!((mode(&scratch, file), owners()), (wanted, before), "{file}");
        }
    }
}

#[test]
fn a_link_stays_and_its_target_is_replaced() {
    let scratch = Scratch::new();
    for (statement, file) in writers() {
        scratch.write("private/target", "old");
        set_mode(&scratch, "private/target", 0o600);
        fs::create_dir_all(scratch.path(file).parent().unwrap()).unwrap();
        symlink("../private/target", scratch.path(file)).unwrap();
        bowyer(&scratch, &[&statement]).succeeds();
        assert!(scratch.path(file).is_symlink() && scratch.read("private/target") != b"old", "{file}");
        assert_eq!(mode(&scratch, "private/target"), 0o600);
        fs::remove_file(scratch.path(file)).unwrap();
        bowyer(&scratch, &[TRAIN]).succeeds();
    }
    symlink("new.csv", scratch.path("dangling.csv")).unwrap();
    bowyer(&scratch, &["COPY (SELECT 1 AS x) TO 'dangling.csv'"]).succeeds();
    assert_eq!(scratch.read("new.csv"), b"x\n1\n");
    symlink("loop.csv", scratch.path("loop.csv")).unwrap();
    bowyer(&scratch, &["COPY (SELECT 1 AS x) TO 'loop.csv'"]).fails("Cannot write to 'loop.csv'");
}

#[test]
fn a_read_only_file_is_replaced_only_by_root() {
    let scratch = Scratch::new();
    for (statement, file) in writers() {
        bowyer(&scratch, &[&statement]).succeeds();
        set_mode(&scratch, file, 0o400);
        match File::options().write(true).open(scratch.path(file)) {
            Ok(_) => bowyer(&scratch, &[&statement]).succeeds(),
            Err(_) => bowyer(&scratch, &[&statement]).fails("the file is read-only"),
        };
        assert_eq!(mode(&scratch, file), 0o400);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_replaced_file_keeps_its_access_list() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    // The owner and the user 1234 may read. The group may not, though the mode shows 640.
    let entries =
        [(1u16, 6u16, u32::MAX), (2, 4, 1234), (4, 0, u32::MAX), (16, 4, u32::MAX), (32, 0, u32::MAX)];
    let mut list = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    let (scratch, name) = (Scratch::new(), "system.posix_acl_access");
    scratch.write("a.csv", "old");
    _ = setxattr(scratch.path("a.csv"), name, &list, XattrFlags::empty());
    let read = |mut buffer: [u8; 64]| getxattr(scratch.path("a.csv"), name, &mut buffer).map(|_| buffer);
    let before = read([0; 64]);
    bowyer(&scratch, &["COPY (SELECT 1 AS x) TO 'a.csv'"]).succeeds();
    assert_eq!(read([0; 64]), before);
}

#[test]
fn a_staged_file_is_private_and_goes_at_sigterm() {
    let scratch = Scratch::new();
    scratch.write("out/a.csv", "old");
    let endless = "COPY (FROM range(1000000000000)) TO 'out/a.csv'";
    let mut child = bowyer(&scratch, &[IN_PARTS, endless]).spawn().unwrap();
    wait_until(&mut child, || scratch.path("out/a.csv#1").exists());
    let staged = mode(&scratch, "out/a.csv#1");
    signal(&child, "TERM");
    assert_eq!((child.wait().unwrap().code(), staged), (Some(143), 0o600));
    assert_eq!((scratch.names("out").len(), scratch.read("out/a.csv")), (1, b"old".to_vec()));
}

#[test]
fn a_checkpoint_stays_private() {
    let scratch = Scratch::new();
    let train = format!(
        "CREATE MODEL m OPTIONS (label = 'price', n_estimators = 1000000, checkpoint = 'state') AS SELECT carat, price FROM '{DIAMONDS}'"
    );
    let until = |is_ready: &dyn Fn() -> bool| {
        let mut child = bowyer(&scratch, &[&train]).arg("--quiet").spawn().unwrap();
        wait_until(&mut child, is_ready);
        signal(&child, "TERM");
        assert_eq!(child.wait().unwrap().code(), Some(143));
    };
    until(&|| scratch.path("state").exists());
    set_mode(&scratch, "state", 0o600);
    let first = scratch.read("state");
    until(&|| scratch.read("state") != first);
    assert_eq!(mode(&scratch, "state"), 0o600);
}

#[test]
fn spool_files_are_private_and_go_at_sigterm() {
    let scratch = Scratch::new();
    let train = "CREATE MODEL m AS SELECT random() AS x, value AS label FROM range(1000000000000)";
    let mut command = bowyer(&scratch, &[train]);
    let mut child =
        command.env("TMPDIR", scratch.path("tmp")).args(["--memory-limit", "32M"]).spawn().unwrap();
    let pattern = scratch.expand("$dir/tmp/*/*");
    let spooled = || glob::glob(&pattern).unwrap().find_map(|file| file.ok()?.metadata().ok());
    wait_until(&mut child, || spooled().is_some());
    let file = spooled();
    signal(&child, "TERM");
    assert_eq!((child.wait().unwrap().code(), file.unwrap().mode() & 0o777), (Some(143), 0o600));
    assert_eq!(scratch.names("tmp"), [""; 0]);
}

#[test]
fn sigterm_ends_a_process_whose_output_nobody_reads() {
    let scratch = Scratch::new();
    let mut child = bowyer(&scratch, &["SELECT repeat('a', 1000) FROM range(1000000)"]).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 2000]).unwrap();
    signal(&child, "TERM");
    assert_eq!(child.wait().unwrap().code(), Some(143));
}
