//! A write that is cut short, or cannot start, leaves the old file whole.

use std::process::Command;

use crate::command::{DIAMONDS, Outcome, bowyer};
use crate::scratch::Scratch;

fn train(rounds: usize) -> String {
    format!(
        "CREATE OR REPLACE MODEL m OPTIONS (label = 'price', n_estimators = {rounds}) AS SELECT carat, price FROM '{DIAMONDS}'"
    )
}

/// The command, unable to write more than 4 KiB to a file. There it is killed, unless `survives`.
fn with_little_room(scratch: &Scratch, statement: &str, survives: bool) -> Command {
    let trap = if survives { "trap '' XFSZ" } else { "ulimit -c 0" };
    let mut command = Command::new("/bin/sh");
    command.env_clear().current_dir(scratch.path(""));
    command.args([
        "-c",
        &format!("{trap}; ulimit -f 8; exec \"$0\" -c \"$1\""),
        env!("CARGO_BIN_EXE_bowyer"),
        statement,
    ]);
    command
}

#[test]
fn a_full_disk_or_death_while_writing_keeps_the_old_file() {
    let scratch = Scratch::new();
    let copy = |rows, file| format!("COPY (SELECT value * 7919 AS x FROM range({rows})) TO 'out/{file}'");
    bowyer(
        &scratch,
        &[&train(3), "EXPORT MODEL m TO 'out/m.json'", &copy(1, "a.csv"), &copy(1, "a.parquet")],
    )
    .succeeds();
    let in_parts = "SET datafusion.execution.objectstore_writer_buffer_size = 1000";
    for (statement, file) in [
        (train(4), "models/m.bowyer"),
        ("EXPORT MODEL m TO 'out/m.json'".into(), "out/m.json"),
        (copy(9000, "a.parquet"), "out/a.parquet"),
        (format!("{in_parts}; {}", copy(9000, "a.csv")), "out/a.csv"),
    ] {
        let (old, (folder, name)) = (scratch.read(file), file.split_once('/').unwrap());
        let names = scratch.names(folder);
        with_little_room(&scratch, &statement, true).fails(name);
        assert_eq!(scratch.names(folder), names, "{statement}");
        assert_eq!(with_little_room(&scratch, &statement, false).output().unwrap().status.code(), None);
        assert!(scratch.read(file) == old, "{statement}");
    }
    let parts = "COPY (SELECT value > 5 AS k, value AS x FROM range(9000)) TO 'parts/' STORED AS CSV PARTITIONED BY (k)";
    with_little_room(&scratch, parts, true).fails("parts");
    assert_eq!((scratch.names("parts").len(), scratch.names("parts/k=false").len()), (2, 0));

    // What the dead processes left behind is neither read nor in the way.
    assert_eq!(bowyer(&scratch, &["SELECT * FROM 'out/a.c*'"]).succeeds(), "x\n0\n");
    assert_eq!(bowyer(&scratch, &["SHOW MODELS"]).succeeds().lines().count(), 2);
    bowyer(&scratch, &[&train(4)]).succeeds();
}

#[cfg(target_os = "linux")]
#[test]
fn a_place_that_takes_no_files_is_refused_before_any_work() {
    let scratch = Scratch::new();
    bowyer(&scratch, &[&train(1)]).succeeds();
    for statement in [
        "COPY (SELECT 1) TO '/proc/x.csv'",
        "EXPORT MODEL m TO '/proc/m.json'",
        "CREATE EXTERNAL TABLE t (x INT) STORED AS CSV LOCATION '/proc/t/'; INSERT INTO t VALUES (1)",
        &train(1_000_000).replace("(label", "(checkpoint = '/proc/m', label"),
    ] {
        bowyer(&scratch, &[statement]).fails("no file can be made in /proc");
    }
    bowyer(&scratch, &[&train(1_000_000)]).args(["--models", "/proc"]).fails("no file can be made in /proc");

    let _socket = std::os::unix::net::UnixListener::bind(scratch.path("socket.csv")).unwrap();
    bowyer(&scratch, &["COPY (SELECT 1) TO 'socket.csv'"]).fails("not a file or a folder");
}
