//! What is at a path afterwards.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use gpu_test_files::{Lock, write};

fn write_new(path: &Path) {
    write(path, |file| file.write_all(b"new")).unwrap();
}

#[test]
fn a_plain_file_keeps_its_mode_and_survives_a_failed_write() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o660)).unwrap();

    let half =
        write(&path, |file| file.write_all(b"ne").and(Err(io::ErrorKind::StorageFull.into())));
    assert!(half.is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");

    write_new(&path);
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_link_of_either_kind_is_written_through() {
    let folder = tempfile::tempdir().unwrap();
    let [original, soft, hard] = ["original", "soft", "hard"].map(|name| folder.path().join(name));
    fs::write(&original, "").unwrap();
    symlink(&original, &soft).unwrap();
    fs::hard_link(&original, &hard).unwrap();
    for link in [soft, hard] {
        fs::write(&original, "old and long").unwrap();
        write_new(&link);
        assert_eq!(fs::read_to_string(&original).unwrap(), "new");
    }
}

#[test]
fn a_lock_has_one_holder_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lock");
    fs::write(&path, "a holder that was killed").unwrap();
    let lock = Lock::try_take(&path).unwrap().unwrap();
    lock.sign("first").unwrap();
    assert!(Lock::try_take(&path).unwrap().is_none());
    assert_eq!(fs::read_to_string(&path).unwrap(), "first");
    drop(lock);
    assert!(!path.exists());
}
