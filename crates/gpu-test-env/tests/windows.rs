//! The conventions of Windows for variables and shells.
#![cfg(windows)]

use std::fs;

use gpu_test_env::Environment;

#[test]
fn a_name_is_one_variable_however_it_is_spelt() {
    let mut environment = Environment::from_iter([("Path", r"C:\old"), ("lower", "1")]);
    environment.prepend("PATH", [r"D:\new"]);
    let all: Vec<_> = environment.iter().map(|(name, _)| name).collect();
    assert_eq!(all, ["lower", "PATH"]);
    assert_eq!(environment.get("path").unwrap(), r"D:\new;C:\old");
}

#[test]
fn home_is_the_users_profile_unless_it_is_set() {
    let mut environment = Environment::from_iter([("UserProfile", r"C:\Users\me")]);
    assert_eq!(environment.expand("$HOME").unwrap(), r"C:\Users\me");
    environment.set("HOME", "D:");
    assert_eq!(environment.expand("$HOME").unwrap(), "D:");
}

#[test]
fn bash_is_gits_and_never_wsls() {
    let root = tempfile::tempdir().unwrap();
    let [wsl, git, bash] = [r"system32\bash.exe", r"Git\cmd\git.exe", r"Git\bin\bash.exe"]
        .map(|name| root.path().join(name));
    for file in [&wsl, &git, &bash] {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    let mut environment = Environment::default();
    environment.prepend("PATH", wsl.parent());
    assert_eq!(environment.which("bash"), None);
    environment.prepend("PATH", git.parent());
    assert_eq!(environment.which("bash"), Some(bash));
}
