//! A cache's archive: a gzipped tar file whose top-level names are `0`, `1` and so on, one for each
//! of the entry's paths.
//!
//! With numbers in place of paths, a member cannot name any other location, and `~` may differ
//! between the machine that saves and the one that restores.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{Archive, Builder, EntryType, Header};
use tokio_util::sync::CancellationToken;
use walkdir::{DirEntry, WalkDir};

use super::Entry;
use crate::actions::{Blocks, COMPRESSION_LEVEL, Cancellable};
use crate::error::Error;
use crate::files::{self, Staging, system};

/// The name of this layout, which is part of every entry's version. Change it when the layout
/// changes.
pub(super) const FORMAT: &str = "gpu-test numbered tar.gz 1";

pub(super) fn has_content(entry: &Entry) -> bool {
    let mut found = entry.paths.iter().flat_map(|path| WalkDir::new(files::real(path))).flatten();
    found.any(|found| !found.file_type().is_dir() && !entry.excluded.contains(found.path()))
}

/// Starts to write the archive in the background.
pub(super) fn pack(entry: Entry) -> Blocks {
    Blocks::of(move |sink, cancel| write(&entry, sink, cancel))
}

fn write(entry: &Entry, sink: impl Write, cancel: &CancellationToken) -> Result<(), Error> {
    let mut tar = Builder::new(GzEncoder::new(sink, Compression::new(COMPRESSION_LEVEL.into())));
    for (index, path) in entry.paths.iter().enumerate().filter(|(_, path)| path.exists()) {
        let root = files::real(path);
        for found in WalkDir::new(&root).sort_by_file_name() {
            let found = found.map_err(files::walk_error)?;
            if entry.excluded.contains(found.path()) {
                continue;
            }
            let mut name = PathBuf::from(index.to_string());
            name.extend(found.path().strip_prefix(&root).into_iter().flatten());
            add(&mut tar, &name, &found, cancel).map_err(Error::at(found.path()))?;
        }
    }
    tar.into_inner().and_then(GzEncoder::finish).map(drop).map_err(Error::Archive)
}

/// Sockets, pipes and devices are left out. Hard links become copies.
fn add(
    tar: &mut Builder<impl Write>,
    name: &Path,
    found: &DirEntry,
    cancel: &CancellationToken,
) -> io::Result<()> {
    let metadata = found.metadata()?;
    let mut header = Header::new_gnu();
    header.set_metadata(&metadata);
    if metadata.is_symlink() {
        header.set_mode(system::link_mode(&metadata));
        tar.append_link(&mut header, name, fs::read_link(found.path())?)
    } else if metadata.is_dir() {
        tar.append_data(&mut header, name, io::empty())
    } else if metadata.is_file() {
        let mut content = File::open(found.path())?.take(metadata.len());
        tar.append_data(&mut header, name, Cancellable(&mut content, cancel))?;
        if content.limit() == 0 {
            Ok(())
        } else {
            Err(io::Error::other("it shrank while it was read"))
        }
    } else {
        Ok(())
    }
}

pub(super) fn unpack(archive: impl Read, entry: &Entry) -> Result<(), Error> {
    let stagings =
        entry.targets.iter().map(|target| Staging::new(target)).collect::<Result<Vec<_>, _>>()?;
    let mut tar = Archive::new(BufReader::with_capacity(1 << 16, GzDecoder::new(archive)));
    for member in tar.entries().map_err(Error::Archive)? {
        let mut member = member.map_err(Error::Archive)?;
        let name = member.path().map_err(Error::Archive)?.into_owned();
        extract(&mut member, &name, entry, &stagings).map_err(Error::in_member(&name))?;
    }
    // gzip's checksum comes after the end of the tar file.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(Error::Archive)?;
    Staging::commit(&stagings)
}

fn extract(
    member: &mut tar::Entry<'_, impl Read>,
    name: &Path,
    entry: &Entry,
    stagings: &[Staging],
) -> io::Result<()> {
    let mut parts = name.iter();
    let index = parts.next().and_then(|first| first.to_str()?.parse::<usize>().ok());
    let (staging, target) = index
        .and_then(|index| stagings.get(index).zip(entry.targets.get(index)))
        .ok_or_else(|| io::Error::other("it is in none of the cache's paths"))?;
    let inner = parts.as_path();
    if entry.excluded.contains(&target.join(inner)) {
        return Ok(());
    }
    match member.header().entry_type() {
        EntryType::Directory => staging.add_folder(inner, Some(member.header().mode()?)),
        EntryType::Symlink => {
            let original = member.link_name()?.unwrap_or_default();
            staging.add_link(inner, &original, member.header().mode().unwrap_or_default())
        }
        EntryType::Regular => {
            let mut file = staging.add_file(inner)?;
            if io::copy(member, &mut file)? != member.size() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            system::set_mode(&file, member.header().mode()?)?;
            // Restore the modification time, which Python's bytecode cache and build tools rely on.
            let time =
                SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(member.header().mtime()?));
            time.map_or(Ok(()), |time| file.set_modified(time))
        }
        _ => Err(io::Error::other("it is not a file, a folder or a symbolic link")),
    }
}
