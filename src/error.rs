//! The one error type.

use std::borrow::Cow;
use std::{fmt, io};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Its message names the cause and the next step.
#[derive(Clone)]
pub struct Error {
    pub(crate) kind: ErrorKind,
    /// What went wrong: a clause, or else whole sentences.
    pub(crate) cause: Cow<'static, str>,
    /// What to do about it, in the same form.
    pub(crate) fix: Option<Cow<'static, str>>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, parameter or environment variable has a value that cannot be used.
    InvalidOption,
    /// A dump or profile cannot be read.
    InvalidData,
    /// The process is not set up to be profiled this way, or the platform cannot be.
    Unavailable,
    /// The profiler has too much to do, or too little memory. Try again shortly.
    Busy,
    /// The operating system refused something, such as a port or a file.
    Io,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: Cow::Owned(cause.into()), fix: None }
    }

    /// For when an allocation would abort the process.
    pub(crate) fn out_of_memory(cause: &'static str, fix: &'static str) -> Self {
        Self { kind: ErrorKind::Busy, cause: Cow::Borrowed(cause), fix: Some(Cow::Borrowed(fix)) }
    }

    pub(crate) fn invalid_option(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidOption, cause)
    }

    pub(crate) fn invalid_data(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidData, cause)
    }

    pub(crate) fn unavailable(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, cause)
    }

    pub(crate) fn busy(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Busy, cause)
    }

    /// `action` completes the sentence "cannot ...".
    pub(crate) fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"))
    }

    /// Names the file, parameter or variable that the error is about.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause).into(), ..self }
    }

    pub(crate) fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(Cow::Owned(fix.into())), ..self }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.cause.ends_with('.') { " " } else { "; " };
        f.write_str(&self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(f, "{separator}{fix}"))
    }
}

// An error returned from `main` is printed with `Debug`, so that must read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "heaplens: {self}")
    }
}

impl std::error::Error for Error {}

/// So that `?` works in a function that returns [`io::Result`]. [`io::Error::downcast`] gives the error back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidOption => io::ErrorKind::InvalidInput,
            ErrorKind::InvalidData => io::ErrorKind::InvalidData,
            ErrorKind::Unavailable => io::ErrorKind::Unsupported,
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Io => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_through_an_io_result_with_its_cause_and_fix() {
        let main = || -> io::Result<()> { Ok(Err(Error::invalid_option("no port").with_fix("give one"))?) };
        let error = main().unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (io::ErrorKind::InvalidInput, "no port; give one"));
        assert_eq!(error.downcast::<Error>().unwrap().kind(), ErrorKind::InvalidOption);
    }
}
