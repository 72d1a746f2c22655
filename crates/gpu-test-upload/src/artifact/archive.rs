//! An artifact's zip file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Contents;
use crate::actions::{Blocks, COMPRESSION_LEVEL, Cancellable};
use crate::error::Error;
use crate::files::{self, Staging};

/// The characters that GitHub forbids in the name of an artifact, or of a file or folder in one.
pub(super) const FORBIDDEN: [char; 11] = ['"', ':', '<', '>', '|', '*', '?', '\\', '/', '\r', '\n'];

/// Files of this size or more are stored as ZIP64. The margin below 4 GiB is more than deflate can
/// add to a file.
const NEEDS_ZIP64: u64 = 0xF000_0000;

pub(super) struct Member {
    path: PathBuf,
    pub(super) name: String,
    pub(super) is_renamed: bool,
}

pub(super) fn members(contents: Contents) -> Result<Vec<Member>, Error> {
    let (paths, root) = match contents {
        Contents::Matching(patterns, linked) => (patterns.files(linked)?, patterns.common_folder()),
        Contents::Listed { folder, files } if files.is_empty() => {
            return Err(Error::NoFiles(vec![folder.display().to_string()]));
        }
        Contents::Listed { folder, files } => {
            (files.iter().map(|file| folder.join(file)).collect(), folder)
        }
    };
    let member = |path: PathBuf| {
        let relative = path.strip_prefix(&root).unwrap_or(&path);
        let parts: Vec<_> =
            relative.iter().map(|part| encode_name(part.as_encoded_bytes())).collect();
        let is_renamed = relative.iter().zip(&parts).any(|(old, new)| old != new.as_str());
        Member { name: parts.join("/"), is_renamed, path }
    };
    Ok(paths.into_iter().map(member).collect())
}

/// Percent-encodes forbidden characters and invalid UTF-8 in a file name, so that one log named
/// after a test (`a.py::test`) does not get the whole artifact rejected.
fn encode_name(name: &[u8]) -> String {
    let encoded = |byte: &u8| format!("%{byte:02X}");
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u8::try_from(character) {
                Ok(byte) if FORBIDDEN.contains(&character) => text += &encoded(&byte),
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(encoded));
    }
    text
}

/// Starts to write the zip file in the background.
pub(super) fn pack(members: Vec<Member>) -> Blocks {
    Blocks::of(move |sink, cancel| {
        let mut zip = ZipWriter::new_stream(sink);
        for member in &members {
            add(&mut zip, member, cancel).map_err(Error::at(&member.path))?;
        }
        zip.finish().map(drop).map_err(|error| Error::Archive(error.into()))
    })
}

fn add(
    zip: &mut ZipWriter<impl Write + Seek>,
    member: &Member,
    cancel: &CancellationToken,
) -> io::Result<()> {
    let file = File::open(&member.path)?;
    let size = file.metadata()?.len();
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(COMPRESSION_LEVEL.into()))
        .large_file(size >= NEEDS_ZIP64);
    zip.start_file(&member.name, options)?;
    // Read only `size` bytes, since a log may still be growing.
    let content = Cancellable(file.take(size), cancel);
    io::copy(&mut io::BufReader::with_capacity(1 << 16, content), zip).map(drop)
}

/// Unpacks a zip file into `folder`. A symbolic link becomes a plain file that holds its target.
pub(super) fn unpack(archive: impl Read + Seek, folder: &Path) -> Result<(), Error> {
    let broken = |error: zip::result::ZipError| Error::Archive(error.into());
    let mut zip = ZipArchive::new(io::BufReader::new(archive)).map_err(broken)?;
    let staging = Staging::new(&files::real(&files::absolute(folder)?))?;
    staging.add_folder(Path::new(""), None).map_err(Error::at(folder))?;
    for index in 0..zip.len() {
        let mut member = zip.by_index(index).map_err(broken)?;
        let name = PathBuf::from(member.name().map_err(broken)?.as_ref());
        let added = if member.is_dir() {
            staging.add_folder(&name, None)
        } else {
            staging.add_file(&name).and_then(|mut file| io::copy(&mut member, &mut file).map(drop))
        };
        added.map_err(Error::in_member(&name))?;
    }
    Staging::commit(&[staging])
}
