//! File system operations on Linux and macOS.

pub(crate) use std::fs::remove_file as unlink;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::{ByteSlice, ByteVec};

/// A path below which no file can exist.
pub(crate) const NULL_DEVICE: &str = "/dev/null";

/// Allows a folder to be emptied and removed.
pub(crate) fn make_writable(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Finds a file system mounted below `folder`. Always `None` on macOS, which has no `/proc`.
pub(crate) fn mount_below(folder: &Path) -> Option<PathBuf> {
    let table = fs::read("/proc/self/mounts").ok()?;
    let points = table.lines().filter_map(|line| line.split_str(" ").nth(1));
    points.map(unescape).find(|point| point.starts_with(folder) && point != folder)
}

/// The kernel writes a space, a tab, a newline or a backslash as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    path.into_path_buf_lossy()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_read_as_the_kernel_writes_them() {
        assert_eq!(unescape(br"/data/my\040sets\134x"), Path::new(r"/data/my sets\x"));
        assert!(mount_below(Path::new("/")).is_some());
        assert_eq!(mount_below(tempfile::tempdir().unwrap().path()), None);
    }
}
