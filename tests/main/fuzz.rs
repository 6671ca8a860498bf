//! Mutated statements and files get a result or a clear error. `BOWYER_FUZZ=100` runs 100 times as many.

use bowyer::Statement;

use crate::dice::{Dice, cases};
use crate::scratch::Scratch;

impl Dice {
    /// `text` with a few bytes dropped, or replaced by some of `pieces`.
    fn mutate(&mut self, text: &str, pieces: &[&[u8]]) -> Vec<u8> {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..1 + self.below(3) {
            let start = self.below(bytes.len());
            let end = bytes.len().min(start + self.pick(&[0, 0, 1, 1, 2, 7]));
            let piece = if self.below(4) == 0 { &[] } else { self.pick(pieces) };
            bytes.splice(start..end, piece.iter().copied());
        }
        bytes
    }
}

/// Whether the outcome is a result. An error must not be a bug's.
#[track_caller]
fn is_accepted<T>(outcome: bowyer::Result<T>, input: &str) -> bool {
    let message = outcome.err().map(|error| error.to_string());
    let is_bug = |message: &&String| ["panic", "Internal error"].iter().any(|sign| message.contains(sign));
    assert_eq!(message.as_ref().filter(is_bug), None, "{input}");
    message.is_none()
}

#[test]
fn statements_parse_or_are_refused() {
    let statements = [
        "CREATE OR REPLACE MODEL m OPTIONS (a = -1.5e3, b = ['x', [2]], c = {k: +1}, d = hparam_range(1, 2)) AS SELECT 1",
        "CREATE MODEL IF NOT EXISTS \"m\" FROM 'a.json' OPTIONS (format = 'xgboost'); CREATE MODEL a FROM MODEL b",
        "EXPORT MODEL m TO 'a' OPTIONS (format = html); DROP MODEL IF EXISTS m; SHOW MODELS; DESCRIBE MODEL m",
        "EVALUATE MODEL m ON SELECT predict('m', *) FROM trees('m')",
    ];
    let pieces = "( ) [ ] { } , ; ' \" - -- /* = : é 9223372036854775808 1e999 MODEL OPTIONS NULL".split(' ');
    let pieces = Vec::from_iter(pieces.map(str::as_bytes));
    let mut accepted = 0;
    for mut dice in cases(5000) {
        let statement = dice.pick(&statements);
        let text = String::from_utf8_lossy(&dice.mutate(statement, &pieces)).into_owned();
        accepted += usize::from(is_accepted(Statement::parse_script(&text), &text));
    }
    assert!(accepted > 100, "{accepted}");
    for nesting in ["[", "- ", "{a: ", "hparam_candidates(", "("] {
        let text = format!("CREATE MODEL m OPTIONS (a = {}", nesting.repeat(20_000));
        assert!(!is_accepted(Statement::parse_script(&text), nesting));
    }
}

#[tokio::test]
async fn any_value_of_any_option_trains_or_is_refused() {
    let table = bowyer::options_markdown();
    let names = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let names = Vec::from_iter(names.filter(|&name| name != "checkpoint"));
    let values = "0|1|2|3|-1|0.5|0.999999999999|1e-320|1e308|1e999|9223372036854775807|true|''|'x'|'s'|[]|['x']|[['x', 's']]|\
                  {x: 1}|{}|hparam_range(2, 1)|hparam_range(1, 3)|hparam_log_range(0, 1)|hparam_candidates([])|'dart'|'fm'";
    let values = Vec::from_iter(values.split('|'));
    let (scratch, mut accepted) = (Scratch::new(), 0);
    scratch
        .rows(
            "CREATE TABLE t AS SELECT value % 7 AS x, 's' || (value % 3) AS s, value / 9.0 AS y FROM range(40)",
        )
        .await;
    for mut dice in cases(400) {
        let options = Vec::from_iter(
            (0..1 + dice.below(2)).map(|_| format!("{} = {}", dice.pick(&names), dice.pick(&values))),
        );
        let label = dice.pick(&["y", "y > 2", "'c' || floor(y)"]);
        let script = format!(
            "CREATE OR REPLACE MODEL m OPTIONS ({}) AS SELECT x, s, {label} AS label FROM t; SELECT predict('m') FROM t",
            options.join(", ")
        );
        accepted += usize::from(is_accepted(scratch.try_rows(&script).await, &script));
    }
    assert!(accepted > 10, "{accepted}");
}

#[tokio::test]
async fn a_csv_file_that_is_accepted_can_be_read() {
    let files = [
        "day,at\n31/01/2024,31/01/2024 10:00\n1/2/2024,\n",
        "city,price,sold,at\nOslo,1.5,true,2024-01-31\n\"Bonn, DE\",-20,false,2024-02-01 10:00:00\nRome,NA,,\n",
        "Flats\r\ncity;price;rooms\r\nOslo;1,5;3\r\nBonn;-20,25;\r\n;;\r\nRome;7;4\r\n",
    ];
    let pieces = ",|;|\t|\n|\r|\"| |.|-|+|e|0|99999999999999999999|NA|inf|\u{feff}|\u{a0}|\0".split('|');
    let pieces = Vec::from_iter(pieces.map(str::as_bytes).chain([&b"\xff"[..]]));
    let (scratch, mut accepted, mut unreadable) = (Scratch::new(), 0, Vec::new());
    for mut dice in cases(300) {
        let (name, file) = (format!("{}.csv", dice.case), dice.pick(&files));
        let bytes = dice.mutate(file, &pieces);
        scratch.write(&name, &bytes);
        let (query, shown) = (format!("SELECT * FROM '$dir/{name}'"), bytes.escape_ascii().to_string());
        if is_accepted(scratch.try_rows(&format!("DESCRIBE '$dir/{name}'")).await, &shown) {
            unreadable.extend(scratch.try_rows(&query).await.err().map(|error| format!("{shown}: {error}")));
            accepted += 1;
        }
    }
    assert!(unreadable.is_empty(), "{}", unreadable.join("\n"));
    assert!(accepted > 30, "{accepted}");
}
