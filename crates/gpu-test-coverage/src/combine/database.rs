//! coverage.py's SQLite format.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, Row, params};

use super::data::{Executed, Fragment, Kind, Source, Union};

/// The schema version of every coverage.py release since 5.0.
const VERSION: i64 = 7;
const SCHEMA: &str = "
    CREATE TABLE coverage_schema (version integer);
    CREATE TABLE meta (key text UNIQUE, value text);
    CREATE TABLE file (id integer PRIMARY KEY, path text UNIQUE);
    CREATE TABLE context (id integer PRIMARY KEY, context text UNIQUE);
    CREATE TABLE tracer (file_id integer PRIMARY KEY REFERENCES file, tracer text);
    CREATE TABLE line_bits (
        file_id integer REFERENCES file, context_id integer REFERENCES context, numbits blob,
        UNIQUE (file_id, context_id));
    CREATE TABLE arc (
        file_id integer REFERENCES file, context_id integer REFERENCES context,
        fromno integer, tono integer,
        UNIQUE (file_id, context_id, fromno, tono));";

/// Why a data file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NoFile,
    #[error("it is empty")]
    Empty,
    #[error("it is damaged, or not coverage data ({0})")]
    Damaged(#[from] rusqlite::Error),
    #[error("its format is version {0}, and only version {VERSION} is known")]
    Version(i64),
    #[error("it mixes lines with branches")]
    Mixed,
}

/// Returns whether a data file measured lines or branches, without reading all of it.
pub(super) fn kind(path: &Path) -> Option<Kind> {
    open(path).ok()?.1
}

pub(super) fn read(path: &Path) -> Result<Fragment, Unusable> {
    let (database, kind) = open(path)?;
    let (contexts, context_at) = names(&database, "SELECT id, context FROM context")?;
    let (paths, file_at) = names(&database, "SELECT id, path FROM file")?;
    let mut files: Vec<_> = paths.into_iter().map(|path| (path, Source::default())).collect();

    each_row(&database, "SELECT file_id, tracer FROM tracer", |row| {
        if let Some(&file) = file_at.get(&row.get(0)?) {
            files[file].1.tracer = row.get::<_, Option<_>>(1)?.unwrap_or_default();
        }
        Ok(())
    })?;
    // Like coverage.py, this leaves out rows whose file or context is not listed.
    let mut keep = |(file, context): (i64, i64), executed| {
        if let Some((&file, &context)) = file_at.get(&file).zip(context_at.get(&context)) {
            files[file].1.executed.insert(context, executed);
        }
    };
    each_row(&database, "SELECT file_id, context_id, numbits FROM line_bits", |row| {
        keep((row.get(0)?, row.get(1)?), Executed { lines: row.get(2)?, arcs: Vec::new() });
        Ok(())
    })?;
    let mut groups: Vec<((i64, i64), Executed)> = Vec::new();
    // The table's index has this order, so SQLite does not need to sort.
    let query = "SELECT file_id, context_id, fromno, tono FROM arc ORDER BY 1, 2, 3, 4";
    each_row(&database, query, |row| {
        let ids = (row.get(0)?, row.get(1)?);
        let arc = (row.get(2)?, row.get(3)?);
        match groups.last_mut() {
            Some((last, executed)) if *last == ids => executed.arcs.push(arc),
            _ => groups.push((ids, Executed { lines: Vec::new(), arcs: vec![arc] })),
        }
        Ok(())
    })?;
    for (ids, executed) in groups {
        keep(ids, executed);
    }
    Ok(Fragment { kind, contexts, files })
}

fn open(path: &Path) -> Result<(Connection, Option<Kind>), Unusable> {
    match fs::metadata(path)? {
        found if !found.is_file() => return Err(Unusable::NoFile),
        found if found.len() == 0 => return Err(Unusable::Empty),
        // SQLite would not say why it cannot open the file.
        _ => drop(File::open(path)?),
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(path, flags)?;
    // One transaction sees one state, even of a file that a stray process is still writing.
    database.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
    let version =
        database.query_row("SELECT version FROM coverage_schema", [], |row| row.get(0))?;
    if version != VERSION {
        return Err(Unusable::Version(version));
    }
    let query = "SELECT EXISTS (SELECT 1 FROM line_bits), EXISTS (SELECT 1 FROM arc)";
    let kind = match database.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?)))? {
        (true, true) => return Err(Unusable::Mixed),
        (true, false) => Some(Kind::Lines),
        (false, true) => Some(Kind::Arcs),
        (false, false) => None,
    };
    Ok((database, kind))
}

/// Reads a table of ids and names. Returns the names, and a map from each id to its name's index.
fn names(
    database: &Connection,
    query: &str,
) -> rusqlite::Result<(Vec<String>, HashMap<i64, usize>)> {
    let mut names = Vec::new();
    let mut index_of = HashMap::new();
    each_row(database, query, |row| {
        index_of.insert(row.get(0)?, names.len());
        names.push(row.get(1)?);
        Ok(())
    })?;
    Ok((names, index_of))
}

fn each_row(
    database: &Connection,
    query: &str,
    visit: impl FnMut(&Row<'_>) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    database.prepare(query)?.query_map([], visit)?.collect()
}

/// Returns once the new file would survive a power cut.
pub(super) fn write(union: &Union, path: &Path) -> io::Result<()> {
    let mut database = tempfile::NamedTempFile::new()?;
    fill(union, database.path()).map_err(io::Error::other)?;
    gpu_test_files::write_durably(path, |file| io::copy(&mut database, file).map(drop))
}

fn fill(union: &Union, path: &Path) -> rusqlite::Result<()> {
    let database = Connection::open(path)?;
    database.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN",
    )?;
    database.execute_batch(SCHEMA)?;
    database.execute("INSERT INTO coverage_schema VALUES (?)", [VERSION])?;
    if let Some(kind) = union.kind {
        database.execute("INSERT INTO meta VALUES ('has_arcs', ?)", [kind == Kind::Arcs])?;
    }
    let mut context = database.prepare("INSERT INTO context VALUES (?, ?)")?;
    let mut file = database.prepare("INSERT INTO file VALUES (?, ?)")?;
    let mut tracer = database.prepare("INSERT INTO tracer VALUES (?, ?)")?;
    let mut lines = database.prepare("INSERT INTO line_bits VALUES (?, ?, ?)")?;
    let mut arc = database.prepare("INSERT INTO arc VALUES (?, ?, ?, ?)")?;

    let context_ids: Vec<i64> = (1..).take(union.contexts.len()).collect();
    for (id, name) in context_ids.iter().zip(&union.contexts) {
        context.execute(params![id, name])?;
    }
    for (id, (path, source)) in (1_i64..).zip(&union.files) {
        file.execute(params![id, path])?;
        if !source.tracer.is_empty() {
            tracer.execute(params![id, source.tracer])?;
        }
        for (&context, executed) in &source.executed {
            if union.kind == Some(Kind::Lines) {
                lines.execute(params![id, context_ids[context], executed.lines])?;
            }
            for (from, to) in &executed.arcs {
                arc.execute(params![id, context_ids[context], from, to])?;
            }
        }
    }
    database.execute_batch("COMMIT")
}
