//! Finds fragments (the data files of single processes), combines them and deletes them.

mod data;
mod database;
mod mapping;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{fs, io, panic, thread};

use self::data::{Fragment, Kind, Union};
use self::database::Unusable;
use self::mapping::{Mapper, Roots};
use crate::paths::{exists, real};
use crate::{Error, Problem, Settings};

/// More reader threads than this would only wait for the one thread that combines their data.
const MAX_READERS: usize = 8;
/// The suffixes of the temporary files that SQLite keeps beside a database.
const SIDE_FILES: [&str; 3] = ["-journal", "-wal", "-shm"];

/// A data file, or a folder with fragments directly in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Input {
    /// The path of the file or folder.
    pub path: PathBuf,
    /// Pairs of a folder as this data records it (on any operating system) and that folder's
    /// location now. The old folder `.` matches all relative paths. The longest match is applied
    /// first, and then `[paths]`.
    pub roots: Vec<(String, PathBuf)>,
}

impl Input {
    /// Creates an input with no `roots`, whose paths are mapped by `[paths]` alone.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), roots: Vec::new() }
    }
}

/// What to combine. Relative paths start at the folder that the settings were read in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Combine {
    /// The settings that give the fragments' names and map the source paths in them.
    pub settings: Settings,
    /// The files and folders to combine. If empty, the folder of the settings' data file is
    /// searched.
    pub inputs: Vec<Input>,
    /// A data file to add to, if it exists. Its paths are not mapped, and it is not deleted. To
    /// append to the output, name the output here.
    pub start_from: Option<PathBuf>,
    /// The file to write, instead of the settings' data file.
    pub output: Option<PathBuf>,
    /// Whether to keep the fragments after combining them, instead of deleting them.
    pub keep: bool,
    /// Source files of this machine that the result lists even if no fragment does, as never run.
    pub sources: Vec<PathBuf>,
}

/// What [`Combine::run`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Combined {
    /// The file that was written, as an absolute path.
    pub output: PathBuf,
    /// The number of fragments that were combined.
    pub fragments: usize,
    /// The fragments that could not be combined. They were not deleted.
    pub skipped: Vec<Problem>,
    /// The fragments that were combined but could not be deleted.
    pub undeleted: Vec<Problem>,
    /// The number of source files in the combined data.
    pub sources: usize,
    /// The source files in the combined data that are not on this machine, as absolute paths.
    pub absent: Vec<PathBuf>,
}

impl Combine {
    /// Creates the equivalent of a plain `coverage combine`.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            inputs: Vec::new(),
            start_from: None,
            output: None,
            keep: false,
            sources: Vec::new(),
        }
    }

    /// Writes the combined data, and only then deletes the fragments. If this returns an error, no
    /// file has changed.
    ///
    /// If some fragments measured lines and others branches, only one kind is used: that of
    /// `start_from`, or else that of the majority.
    pub fn run(&self) -> Result<Combined, Error> {
        let output = self.absolute(self.output.as_ref().unwrap_or(&self.settings.data_file));
        let (found, mut searched) = self.find()?;
        let mut union = Union::default();
        let start = self.start_from.as_ref().map(|path| self.absolute(path));
        let start = start.filter(|path| path.exists());
        if let Some(path) = &start {
            let unusable = |reason: String| Error::Input(Problem::new(path, reason));
            let data = database::read(path).map_err(|why| unusable(why.to_string()))?;
            union.add(data).map_err(unusable)?;
        }
        union.kind = union.kind.or_else(|| majority_kind(found.keys()));

        let mut used = Vec::new();
        let mut skipped = Vec::new();
        let mut mapper = Mapper::new(&self.settings);
        let paths: Vec<_> = found.keys().collect();
        for ((path, roots), fragment) in found.iter().zip(read_ahead(&paths)) {
            let added = fragment.map_err(|why| why.to_string()).and_then(|mut fragment| {
                let roots = Roots::new(roots, &self.settings);
                for (name, _) in &mut fragment.files {
                    *name = mapper.map(name, &roots);
                }
                union.add(fragment)
            });
            match added {
                Ok(()) => used.push(path),
                Err(reason) => skipped.push(Problem::new(path, reason)),
            }
        }
        if used.is_empty() && start.is_none() {
            searched.extend(self.start_from.iter().map(|path| self.absolute(path)));
            return Err(Error::NoData { searched, skipped });
        }
        if let Some(problem) = skipped.iter().find(|problem| real(&problem.path) == real(&output)) {
            return Err(Error::Input(problem.clone()));
        }
        let no_roots = Roots::new(&[], &self.settings);
        for path in &self.sources {
            union.files.entry(mapper.map(&path.to_string_lossy(), &no_roots)).or_default();
        }
        database::write(&union, &output).map_err(Error::io("write", &output))?;

        let kept: Vec<_> = start.iter().chain([&output]).map(|path| real(path)).collect();
        let to_delete = used.iter().filter(|path| !self.keep && !kept.contains(&real(path)));
        let undeleted = to_delete.filter_map(|path| remove(path).err()).collect();
        let sources = union.files.keys().map(|name| self.absolute(name.as_ref()));
        let absent = sources.filter(|path| !exists(path)).collect();
        let sources = union.files.len();
        Ok(Combined { output, fragments: used.len(), skipped, undeleted, sources, absent })
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        self.settings.directory.join(path).components().collect()
    }

    /// Returns the fragments with their roots, and the places that were searched.
    fn find(&self) -> Result<(Fragments<'_>, Vec<PathBuf>), Error> {
        let data_file = self.absolute(&self.settings.data_file);
        let prefix = format!("{}.", data_file.file_name().unwrap_or_default().display());
        let own_folder = data_file.parent().filter(|_| self.inputs.is_empty());
        let given = self.inputs.iter().map(|input| (self.absolute(&input.path), &input.roots[..]));

        let mut found = Fragments::new();
        let mut searched = Vec::new();
        for (path, roots) in given.chain(own_folder.map(|folder| (folder.into(), &[][..]))) {
            if path.is_file() {
                found.insert(path.clone(), roots);
                searched.push(path);
                continue;
            }
            searched.push(path.join(format!("{prefix}*")));
            match fragments_in(&path, &prefix) {
                Ok(fragments) => found.extend(fragments.into_iter().map(|path| (path, roots))),
                Err(error) if own_folder.is_some() && error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(Error::Input(Problem::new(&path, error))),
            }
        }
        Ok((found, searched))
    }
}

/// Fragments, each with its input's roots. Sorted by path as coverage.py sorts them, since the
/// aliases that `relative_files` implies depend on the order in which paths are seen.
type Fragments<'a> = BTreeMap<PathBuf, &'a [(String, PathBuf)]>;

fn fragments_in(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut fragments = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if text.starts_with(prefix) && !SIDE_FILES.iter().any(|end| text.ends_with(end)) {
            fragments.push(folder.join(name));
        }
    }
    Ok(fragments)
}

/// Returns the kind that most fragments have. Using the first fragment's kind would let one stray
/// file exclude all the others.
fn majority_kind<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Option<Kind> {
    let kinds: Vec<_> = paths.filter_map(|path| database::kind(path)).collect();
    let count = |kind: &Kind| kinds.iter().filter(|&other| other == kind).count();
    [Kind::Lines, Kind::Arcs].into_iter().filter(|kind| count(kind) > 0).max_by_key(count)
}

/// Reads the fragments in parallel, a batch at a time, so that memory does not grow with their
/// number.
fn read_ahead(paths: &[&PathBuf]) -> impl Iterator<Item = Result<Fragment, Unusable>> {
    let readers = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_READERS);
    paths.chunks(readers).flat_map(|batch| {
        thread::scope(|scope| {
            let start =
                |path| thread::Builder::new().spawn_scoped(scope, move || database::read(path));
            let reading: Vec<_> = batch.iter().map(|path| (path, start(path))).collect();
            let read = reading.into_iter().map(|(path, thread)| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|why| panic::resume_unwind(why)),
                // The machine has no thread to spare.
                Err(_) => database::read(path),
            });
            read.collect::<Vec<_>>()
        })
    })
}

fn remove(path: &Path) -> Result<(), Problem> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Problem::new(path, error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::data::{Executed, Source};
    use super::*;

    fn project() -> (TempDir, Combine) {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::read(folder.path(), None, |_| None).unwrap();
        (folder, Combine::new(settings))
    }

    fn lines(bits: &[u8]) -> Executed {
        Executed { lines: bits.into(), arcs: Vec::new() }
    }

    fn arcs(arcs: &[(i32, i32)]) -> Executed {
        Executed { lines: Vec::new(), arcs: arcs.into() }
    }

    /// Writes the data file `name`, in which `tracer` measured `a.py` in one context.
    fn write(folder: &TempDir, name: &str, context: &str, tracer: &str, executed: Executed) {
        let kind = if executed.arcs.is_empty() { Kind::Lines } else { Kind::Arcs };
        let source = Source { tracer: tracer.into(), executed: [(0, executed)].into() };
        let data = Union {
            kind: Some(kind),
            contexts: [context.into()].into(),
            files: [("a.py".into(), source)].into(),
        };
        database::write(&data, &folder.path().join(name)).unwrap();
    }

    /// What ran of `a.py` in one context, according to the combined file.
    fn executed(combined: &Combined, context: &str) -> Executed {
        let mut data = database::read(&combined.output).unwrap();
        let index = data.contexts.iter().position(|name| name == context).unwrap();
        data.files[0].1.executed.remove(&index).unwrap()
    }

    fn file_names(folder: &TempDir) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap().flatten();
        let mut names: Vec<_> =
            entries.map(|file| file.file_name().display().to_string()).collect();
        names.sort();
        names
    }

    #[test]
    fn lines_are_united_within_each_context_and_the_fragments_are_deleted() {
        let (folder, combine) = project();
        write(&folder, ".coverage.1", "unit", "", lines(&[0b0110]));
        write(&folder, ".coverage.2", "qa", "", lines(&[0b1000]));
        write(&folder, ".coverage.3", "unit", "", lines(&[0b1100, 0b0001]));

        let combined = combine.run().unwrap();
        assert_eq!(executed(&combined, "unit").lines, [0b1110, 0b0001]);
        assert_eq!(executed(&combined, "qa").lines, [0b1000]);
        assert_eq!((combined.fragments, combined.sources, combined.absent.len()), (3, 1, 1));
        assert_eq!(file_names(&folder), [".coverage"]);
    }

    #[test]
    fn the_kind_that_fewer_fragments_have_is_skipped_even_if_it_comes_first() {
        let (folder, combine) = project();
        write(&folder, ".coverage.1", "", "", lines(&[0b10]));
        write(&folder, ".coverage.2", "", "", arcs(&[(1, 2), (2, -1)]));
        write(&folder, ".coverage.3", "", "", arcs(&[(-1, 1), (1, 2)]));

        let combined = combine.run().unwrap();
        assert_eq!(executed(&combined, "").arcs, [(-1, 1), (1, 2), (2, -1)]);
        assert!(combined.skipped[0].reason.starts_with("it measured lines"));
        assert_eq!(file_names(&folder), [".coverage", ".coverage.1"]);
    }

    #[test]
    fn unusable_fragments_add_nothing_and_are_kept() {
        let (folder, combine) = project();
        write(&folder, ".coverage.1", "", "", lines(&[0b10]));
        write(&folder, ".coverage.2", "", "cython", lines(&[0b100]));
        fs::write(folder.path().join(".coverage.3"), "").unwrap();
        fs::write(folder.path().join(".coverage.4"), "not SQLite").unwrap();
        fs::write(folder.path().join(".coverage.5-journal"), "SQLite's own").unwrap();

        let combined = combine.run().unwrap();
        assert_eq!(executed(&combined, "").lines, [0b10]);
        let [plugin, empty, damaged] = &combined.skipped[..] else { panic!("{combined:?}") };
        assert!(plugin.reason.contains("with cython"), "{plugin}");
        assert_eq!(empty.reason, "it is empty");
        assert!(damaged.reason.starts_with("it is damaged"), "{damaged}");
        assert!(combined.skipped.iter().all(|problem| problem.path.exists()));
    }

    #[test]
    fn earlier_data_is_replaced_unless_it_is_the_start() {
        let (folder, mut combine) = project();
        write(&folder, ".coverage", "", "", lines(&[0b010]));
        write(&folder, ".coverage.1", "", "", lines(&[0b100]));

        combine.keep = true;
        combine.start_from = Some(".coverage".into());
        assert_eq!(executed(&combine.run().unwrap(), "").lines, [0b110]);
        combine.start_from = None;
        assert_eq!(executed(&combine.run().unwrap(), "").lines, [0b100]);
    }

    #[test]
    fn no_fragment_is_deleted_if_the_output_cannot_be_written() {
        let (folder, mut combine) = project();
        write(&folder, ".coverage.1", "", "", lines(&[0b10]));
        fs::write(folder.path().join("file"), "").unwrap();

        combine.output = Some("file/combined".into());
        assert!(matches!(combine.run(), Err(Error::Io { action: "write", .. })));
        assert_eq!(file_names(&folder), [".coverage.1", "file"]);
    }
}
