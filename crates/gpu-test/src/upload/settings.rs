//! What the settings of the services have alike.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use gpu_test_upload::Address;

use crate::config::{Resolver, Value};
use crate::{hint, values};

/// A flag outranks the file, whose value is then not read: it may need what only a run has.
pub(super) fn fill<T>(
    flag: &mut Option<T>,
    from_file: impl FnOnce() -> Result<Option<T>>,
) -> Result<()> {
    if flag.is_none() {
        *flag = from_file()?;
    }
    Ok(())
}

pub(super) fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

/// Its error does not quote the URL, which may hold a password.
pub(super) fn address(resolver: Resolver<'_>, value: Option<&Value>) -> Result<Option<Address>> {
    let Some((value, text)) = value.zip(resolver.text(value)?) else { return Ok(None) };
    let wrong = |hint| hint::error(format!("{}: invalid URL", resolver.place(value)), hint);
    parsed(&text).map(Some).map_err(wrong)
}

/// Zero is no limit, as for every other time.
pub(super) fn deadline(text: &str) -> Result<Duration, String> {
    values::time(text).map(|time| values::limit(Some(time)).unwrap_or(Duration::MAX))
}
