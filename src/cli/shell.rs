//! The interactive shell.

use std::io::{self, Write};

use bowyer::Statement;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Cmd, Config, Editor, Helper, KeyEvent};

use super::failure::Failure;
use super::runner::Runner;

const HELP: &str = "\
Statements end with a semicolon. Ctrl-C stops one, and Ctrl-D or `quit` leaves.

  SELECT * FROM 'data/*.parquet' LIMIT 5;
  CREATE MODEL m OPTIONS (label = 'y') AS SELECT * FROM 'train.csv';
  EVALUATE MODEL m ON SELECT * FROM 'test.csv';
  COPY (SELECT *, predict('m') AS y FROM 'new.csv') TO 'scored.parquet';
  SHOW MODELS;  DESCRIBE MODEL m;  DROP MODEL m;
";

const HISTORY_ENTRIES: usize = 1000;

pub fn run(runner: &Runner) -> Result<(), Failure> {
    // The prompt goes to the terminal even when the results go to a file.
    let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_ENTRIES)?.build();
    let mut editor = Editor::<_, DefaultHistory>::with_config(config)?;
    editor.set_helper(Some(WholeStatements));
    // Nothing is completed, and a pasted tab may be all that parts two words.
    editor.bind_sequence(KeyEvent::from('\t'), Cmd::Insert(1, "\t".into()));
    // The shell works without its history, as on a first run or in a read-only home.
    let history = std::env::home_dir().map(|home| home.join(".bowyer_history"));
    _ = history.as_ref().map(|file| editor.load_history(file));
    _ = writeln!(io::stderr(), "Bowyer {}. Type `help` for help.", env!("CARGO_PKG_VERSION"));

    loop {
        let entry = match editor.readline("bowyer> ") {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(entry.trim())?;
        _ = history.as_ref().map(|file| editor.append_history(file));
        match Command::of(&entry) {
            Some(Command::Quit) => break,
            Some(Command::Help) => _ = io::stderr().write_all(HELP.as_bytes()),
            None => {
                match Statement::parse_script(&entry).map_err(Failure::from).and_then(|s| runner.run(s)) {
                    Ok(()) => {}
                    Err(last @ (Failure::OutputClosed | Failure::Terminated)) => return Err(last),
                    Err(failure) => _ = failure.report(),
                }
            }
        }
    }
    Ok(())
}

/// Makes Enter start a new line until the statement is complete.
struct WholeStatements;

impl Validator for WholeStatements {
    fn validate(&self, entry: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let complete = Command::of(entry.input()).is_some() || is_complete(entry.input());
        Ok(if complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for WholeStatements {
    type Candidate = String;
}

impl Hinter for WholeStatements {
    type Hint = String;
}

impl Highlighter for WholeStatements {}

impl Helper for WholeStatements {}

/// Whether `text` holds no statement, or ends in a semicolon outside any string or comment.
fn is_complete(text: &str) -> bool {
    match Tokenizer::new(&GenericDialect, text).tokenize() {
        Ok(tokens) => {
            let last = tokens.into_iter().rfind(|token| !matches!(token, Token::Whitespace(_)));
            last.is_none_or(|token| token == Token::SemiColon)
        }
        // More lines can close a quote or a comment. Any other fault is the parser's to report.
        Err(error) => !["Unterminated", "EOF"].iter().any(|sign| error.message.contains(sign)),
    }
}

enum Command {
    Help,
    Quit,
}

impl Command {
    fn of(entry: &str) -> Option<Self> {
        match entry.trim().trim_end_matches(';').to_lowercase().as_str() {
            "help" | "\\?" | "\\h" | ".help" => Some(Self::Help),
            "quit" | "exit" | "\\q" | ".quit" | ".exit" => Some(Self::Quit),
            _ => None,
        }
    }
}

impl From<ReadlineError> for Failure {
    fn from(error: ReadlineError) -> Self {
        Self::about("cannot use the terminal", error)
    }
}

#[test]
fn a_statement_ends_at_a_semicolon_outside_strings_and_comments() {
    for complete in ["SELECT 1;", "SELECT\n1; -- done\n", "-- note\n", "SELECT ';';"] {
        assert!(is_complete(complete), "{complete}");
    }
    for open in
        ["SELECT 1", "SELECT 'a;", "SELECT 1 -- ;", "SELECT 1 /* ;", "SELECT \"a;", "SELECT 1; SELECT"]
    {
        assert!(!is_complete(open), "{open}");
    }
}
