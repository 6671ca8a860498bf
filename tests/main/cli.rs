//! The command line, through the real binary.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use crate::command::{DIAMONDS, Outcome, bowyer, signal};
use crate::scratch::Scratch;

const ENDLESS: &str = "SELECT value AS x FROM range(1000000000000)";

fn train(options: &str) -> String {
    format!("CREATE MODEL m OPTIONS (label = 'price', {options}) AS SELECT * FROM '{DIAMONDS}'")
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let scratch = Scratch::new();
    scratch.write("b.sql", "\u{feff}-- second\r\nSELECT ';' AS b FROM v;\r\n");
    let mut command = bowyer(&scratch, &["CREATE VIEW v AS SELECT 1 AS a; SELECT a FROM v"]);
    assert_eq!(
        command.args(["-f", "b.sql", "-c", "-- third\nSELECT 3 AS c"]).succeeds(),
        "a\n1\nb\n;\nc\n3\n"
    );
    assert_eq!(scratch.names(""), ["b.sql"], "no model, so no folder for models");
}

#[test]
fn a_script_comes_from_a_pipe() {
    let mut child = bowyer(&Scratch::new(), &[]).current_dir("/").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"SELECT 1 AS a;\nSELECT\n2 AS b").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"a\n1\nb\n2\n");
}

#[test]
fn the_first_error_stops_a_script() {
    let scratch = Scratch::new();
    assert_eq!(bowyer(&scratch, &["SELECT 1 AS a; SELECT nope", "SELECT 2"]).fails("nope"), "a\n1\n");
    assert_eq!(bowyer(&scratch, &["SELECT 1", "SELEC 2"]).fails("SELEC"), "");
    bowyer(&scratch, &[]).args(["-f", "gone.sql"]).fails("cannot read gone.sql");
    bowyer(&scratch, &[]).args(["--threads", "0"]).fails("from 1 to");
    bowyer(&scratch, &[]).args(["--memory-limit", "lots"]).fails("such as 512M");
}

#[test]
fn each_format_prints_nulls_structs_and_lists() {
    let scratch = Scratch::new();
    let query = "SELECT NULL::INT AS n, {a: 'x'} AS s, [1, 2] AS l, MAP {7: 0.5} AS m";
    let print = |format, query| bowyer(&scratch, &[query]).args(["--format", format]).succeeds();
    let object = r#"{"n":null,"s":{"a":"x"},"l":[1,2],"m":{"7":0.5}}"#;
    assert_eq!(print("ndjson", query), format!("{object}\n"));
    assert_eq!(print("json", query), format!("[{object}]\n"));
    assert_eq!(print("csv", query), "n,s,l,m\n,\"{\"\"a\"\":\"\"x\"\"}\",\"[1,2]\",\"{\"\"7\"\":0.5}\"\n");
    assert!(print("table", query).contains("| NULL | {a: x} | [1, 2] |"));

    let nothing = "SELECT 1 AS a WHERE false";
    assert_eq!(
        [print("csv", nothing), print("json", nothing), print("ndjson", nothing)],
        ["a\n", "[]\n", ""]
    );
    assert!(print("table", nothing).contains("| a |"));
    let many: Vec<serde_json::Value> =
        serde_json::from_str(&print("json", "SELECT * FROM range(20000)")).unwrap();
    assert_eq!(many.len(), 20000);
}

#[test]
fn results_stream_and_a_closed_pipe_ends_them_quietly() {
    let scratch = Scratch::new();
    let mut child = bowyer(&scratch, &[ENDLESS]).spawn().unwrap();
    let mut start = [0; 4];
    child.stdout.take().unwrap().read_exact(&mut start).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((&start, output.status.code(), &output.stderr[..]), (b"x\n0\n", Some(141), &b""[..]));
}

#[test]
fn threads_set_the_partitions_and_a_quoted_name_is_a_folder() {
    let scratch = Scratch::new();
    scratch.write("data/a.csv", "x\n1\n");
    let statements = [
        "SHOW datafusion.execution.target_partitions",
        "CREATE TABLE data AS SELECT * FROM 'data'; SELECT * FROM data",
    ];
    assert!(bowyer(&scratch, &statements).args(["--threads", "7"]).succeeds().ends_with(",7\nx\n1\n"));
}

#[test]
fn an_interrupted_or_killed_copy_keeps_the_old_file() {
    for (name, status) in [("INT", Some(130)), ("KILL", None)] {
        let scratch = Scratch::new();
        scratch.write("out/old.csv", "x\n7\n");
        let small_buffer = "SET datafusion.execution.objectstore_writer_buffer_size = 1000";
        let mut child =
            bowyer(&scratch, &[small_buffer, &format!("COPY ({ENDLESS}) TO 'out/old.csv'")]).spawn().unwrap();
        while scratch.names("out").len() == 1 {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }
        signal(&child, name);
        assert_eq!(child.wait().unwrap().code(), status);
        assert_eq!(bowyer(&scratch, &["SELECT * FROM 'out/'"]).succeeds(), "x\n7\n");
    }
}

#[test]
fn a_model_is_found_by_a_later_run() {
    let scratch = Scratch::new();
    let predict = format!("SELECT predict('m') AS p FROM '{DIAMONDS}' ORDER BY p DESC LIMIT 3");
    let first = bowyer(&scratch, &[&train("n_estimators = 3"), &predict]).arg("--quiet").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&first.stderr), "");
    assert_eq!(scratch.names("models"), ["m.bowyer"]);
    let later = bowyer(&scratch, &[&predict]).succeeds();
    assert!(later.lines().count() == 4 && first.stdout.ends_with(later.as_bytes()), "{later}");
    bowyer(&scratch, &[&predict]).args(["--models", "elsewhere"]).fails("'m'");
}

#[test]
fn training_stops_at_ctrl_c() {
    let scratch = Scratch::new();
    let mut child = bowyer(&scratch, &[&train("n_estimators = 100000"), "SELECT 1"]).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(progress.any(|line| line.starts_with("round 1 of 100000: rmse")));
    signal(&child, "INT");
    assert_eq!(progress.last().unwrap(), "interrupted");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(130), 0));
    assert!(!scratch.path("models/m.bowyer").exists());
}

#[test]
fn training_says_how_much_memory_it_needs() {
    let scratch = Scratch::new();
    bowyer(&scratch, &[&train("n_estimators = 1")]).args(["--memory-limit", "200K"]).fails("needs");
    bowyer(&scratch, &[&train("n_estimators = 1")]).args(["--memory-limit", "200M"]).succeeds();
}
