//! The command line: scripts and the shell.

mod args;
#[cfg(feature = "cluster")]
mod cluster;
mod failure;
mod output;
mod progress;
mod runner;
mod shell;
mod termination;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use bowyer::Statement;

use args::{Args, Input};
use failure::Failure;
use runner::Runner;

pub fn main() -> ExitCode {
    run().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Failure> {
    let (args, mut inputs) = Args::read();
    #[cfg(feature = "cluster")]
    if let Some(cluster::Role::Worker(worker)) = &args.role {
        return worker.serve();
    }
    if inputs.is_empty() && !io::stdin().is_terminal() {
        inputs.push(Input::Pipe);
    }
    // A slip in the last script shows now, and not after an hour of training.
    let scripts = inputs.iter().map(parse).collect::<Result<Vec<_>, _>>()?;

    let runner = Runner::start(&args)?;
    let result = if inputs.is_empty() { shell::run(&runner) } else { runner.run(scripts.concat()) };
    runner.stop(result.is_err());
    result
}

fn parse(input: &Input) -> Result<Vec<Statement>, Failure> {
    let (name, text) = match input {
        Input::Command(text) => return Ok(Statement::parse_script(text)?),
        Input::File(path) => (path.display().to_string(), std::fs::read_to_string(path)),
        Input::Pipe => ("standard input".into(), io::read_to_string(io::stdin())),
    };
    let text = text.map_err(|cause| Failure::about(format_args!("cannot read {name}"), cause))?;
    Statement::parse_script(text.trim_start_matches('\u{feff}')).map_err(|error| match error.into() {
        Failure::Error(message) => Failure::about(name, message),
        other => other,
    })
}
