//! What commands print, and how they end.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use crate::base::{Origin, Result, printable};
use crate::scenario::schema::with_right_place;

pub fn finish(result: Result<String>) -> ExitCode {
    match result.and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            complain(&format!("error: {}", with_right_place(problem)));
            ExitCode::from(1)
        }
    }
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Origin::named("standard output").problem(format!("cannot be written: {error}"), "send it elsewhere"))
        }
        _ => Ok(()),
    }
}

/// Users' text as one word of a command that they may paste.
pub fn as_word(text: &str) -> String {
    shlex::try_quote(&printable(text)).unwrap_or_default().into_owned()
}

pub fn complain(text: &str) {
    // There is nowhere left to report a failure to.
    writeln!(std::io::stderr(), "{text}").ok();
}
