//! How the project in the current folder, and what its tests need, get installed.

use std::cmp::Reverse;
use std::path::Path;

use toml::{Table, Value};

use super::layout::imports_torch;
use super::skim;
use crate::base::error::{Failure, Result};
use crate::base::text_file;

/// The usual names of the extra, the group or the file with the tests' dependencies, the likeliest first.
const FOR_TESTS: [&str; 5] = ["test", "tests", "testing", "dev", "develop"];
const FRAMEWORKS: [&str; 6] = ["torch", "pytorch", "triton", "jax", "cupy", "tensorflow"];

pub(super) enum Installer {
    Pip,
    Uv,
    Conda(Conda),
}

pub(super) struct Conda {
    file: &'static str,
    pub(super) name: String,
}

impl Conda {
    fn read(here: &Path) -> Option<Self> {
        #[derive(serde::Deserialize)]
        struct File {
            name: Option<String>,
        }

        let file = first_file(["environment.yml", "environment.yaml"])?;
        let named = serde_saphyr::from_str::<File>(&skim(file)).ok().and_then(|file| file.name);
        let of_folder = || {
            let name = here.file_name().unwrap_or_default().to_string_lossy();
            name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-")
        };
        Some(Self { file, name: named.unwrap_or_else(of_folder) })
    }

    /// The command that creates the environment, or brings it up to date.
    pub(super) fn update(&self) -> String {
        let name = shell_words::quote(&self.name);
        format!("conda env update --name={name} --file {}", self.file)
    }
}

pub(super) struct Packaging {
    pub(super) installer: Installer,
    /// The file that makes the project a package, if it is one.
    pub(super) manifest: Option<&'static str>,
    /// Whether `setup.py` imports torch, and so has to build against the torch that the tests get.
    pub(super) builds_with_torch: bool,
    extra: Option<&'static str>,
    /// If only extras bring the GPU framework: those, with the one for a GPU runner first.
    framework_extras: Vec<String>,
    pub(super) group: Option<&'static str>,
    pub(super) requirements: Vec<String>,
    /// The names in Poetry's group for tests, which pip cannot read.
    pub(super) loose: Vec<String>,
    /// A dependency that wants a GPU.
    pub(super) framework: Option<&'static str>,
}

impl Packaging {
    pub(super) fn read(here: &Path) -> Result<Self> {
        let pyproject = Value::Table(pyproject()?);
        let at = |path: &[&str]| path.iter().try_fold(&pyproject, |table, key| table.get(key));
        let setup_py = skim("setup.py");
        let setup_cfg = skim("setup.cfg");

        let is_described = at(&["project"]).or(at(&["tool", "poetry"])).is_some();
        let is_off = |path: &[&str]| at(path).and_then(Value::as_bool) == Some(false);
        let is_application =
            is_off(&["tool", "poetry", "package-mode"]) || is_off(&["tool", "uv", "package"]);
        let is_built = at(&["build-system"]).is_some() && setup_cfg.contains("[metadata]");
        let manifest = if is_described && !is_application {
            Some("pyproject.toml")
        } else {
            first_file(["setup.py"]).or(if is_built { Some("setup.cfg") } else { None })
        };

        let extra = FOR_TESTS.into_iter().find(|name| {
            at(&["project", "optional-dependencies", name]).is_some()
                || at(&["tool", "poetry", "extras", name]).is_some()
                || is_extra_in_setup_py(name, &setup_py)
                || is_extra_in_setup_cfg(name, &setup_cfg)
        });
        let group = FOR_TESTS.into_iter().find(|name| at(&["dependency-groups", name]).is_some());
        let of_poetry = FOR_TESTS
            .into_iter()
            .find_map(|name| at(&["tool", "poetry", "group", name, "dependencies"]))
            .or(at(&["tool", "poetry", "dev-dependencies"]));
        let loose = of_poetry.and_then(Value::as_table).into_iter().flat_map(Table::keys);
        let loose =
            loose.filter(|name| name.starts_with(char::is_alphanumeric) && *name != "pytest");

        let installer = match Conda::read(here) {
            _ if Path::new("uv.lock").is_file() => Installer::Uv,
            Some(conda) => Installer::Conda(conda),
            None => Installer::Pip,
        };
        let requirements = match installer {
            Installer::Uv => Vec::new(),
            _ => requirements(),
        };
        let others =
            ["pyproject.toml", "setup.py", "setup.cfg", "environment.yml", "environment.yaml"];
        let texts: Vec<_> =
            requirements.iter().map(String::as_str).chain(others).map(skim).collect();
        let always = [
            at(&["project", "dependencies"]),
            extra.and_then(|name| at(&["project", "optional-dependencies", name])),
            group.and_then(|name| at(&["dependency-groups", name])),
        ];
        let mut installed: String = always.into_iter().flatten().map(text_of).collect();
        installed.extend(requirements.iter().map(skim));
        let main = at(&["project", "dependencies"]).map(text_of);
        let main = main.or(requirements.first().map(skim)).unwrap_or_default();
        let framework = main_framework(&main, &texts);
        let optional = at(&["project", "optional-dependencies"]).and_then(Value::as_table);
        Ok(Self {
            installer,
            manifest,
            builds_with_torch: imports_torch(&setup_py)
                || (framework == Some("torch") && imports_own_package(&setup_py)),
            extra,
            framework_extras: framework
                .zip(optional)
                .map(|(name, optional)| extras_with(name, optional, &installed))
                .unwrap_or_default(),
            group,
            requirements,
            loose: loose.cloned().collect(),
            framework,
        })
    }

    /// The extras to install.
    pub(super) fn extras(&self) -> impl Iterator<Item = &str> {
        self.extra.into_iter().chain(self.framework_extras.first().map(String::as_str))
    }

    pub(super) fn findings(&self) -> Vec<String> {
        let mut findings =
            Vec::from_iter(self.manifest.map(|file| format!("a package, in {file}")));
        if self.builds_with_torch {
            findings.push("a build that imports torch".into());
        }
        match &self.installer {
            Installer::Pip => {}
            Installer::Uv => findings.push("uv.lock".into()),
            Installer::Conda(Conda { name, file }) => {
                findings.push(format!("the conda environment {name}, in {file}"));
            }
        }
        findings.extend(self.extra.map(|name| format!("the extra `{name}`")));
        if let (Some(framework), [first, others @ ..]) =
            (self.framework, &self.framework_extras[..])
        {
            let choice =
                format!("; put one of {} in its place if that fits better", others.join(", "));
            let choice = if others.is_empty() { "" } else { &choice };
            findings.push(format!("{framework} in the extra `{first}`{choice}"));
        }
        findings.extend(self.group.map(|name| format!("the dependency group `{name}`")));
        if !self.loose.is_empty() {
            findings.push(format!("Poetry's {}", self.loose.join(", ")));
        }
        [findings, self.requirements.clone()].concat()
    }
}

/// The framework that uses the GPUs. A JAX project often has torch too, for its data loaders.
fn main_framework(main_dependencies: &str, all_files: &[String]) -> Option<&'static str> {
    let has_gpu_build =
        |name: &&str| all_files.iter().any(|text| text.contains(&format!("{name}[cuda")));
    let is_main = |name: &&str| mentions(main_dependencies, name);
    let is_named = |name: &&str| all_files.iter().any(|text| mentions(text, name));
    let first = |test: &dyn Fn(&&str) -> bool| FRAMEWORKS.into_iter().find(|name| test(name));
    first(&has_gpu_build).or(first(&is_main)).or(first(&is_named))
}

/// The `extras` that bring `framework`, unless what is `installed` anyway does. The likeliest to be
/// meant for an NVIDIA GPU comes first, and of those the newest.
fn extras_with(framework: &str, extras: &Table, installed: &str) -> Vec<String> {
    let is_plain =
        |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    let has_it =
        |(name, list): &(&String, &Value)| is_plain(name) && mentions(&text_of(list), framework);
    let mut names: Vec<_> = extras.iter().filter(has_it).map(|(name, _)| name.clone()).collect();
    let is_cuda =
        |name: &str| name.starts_with("cu") || name.contains("cuda") || name.contains("gpu");
    let is_chosen = names.iter().any(|name| installed.contains(&format!("[{name}]")));
    // A plain `jax` is a CPU build, to which an extra adds the GPU's.
    if is_chosen || (mentions(installed, framework) && framework != "jax") {
        return Vec::new();
    }
    names.retain(|name| is_cuda(name) || !mentions(installed, framework));
    names.sort_by_key(|name| Reverse((is_cuda(name), !name.contains("cpu"), name.clone())));
    names
}

/// The requirements in a list, a line for each.
fn text_of(list: &Value) -> String {
    let items = list.as_array().into_iter().flatten().filter_map(Value::as_str);
    items.flat_map(|item| [item, "\n"]).collect()
}

fn first_file<T: AsRef<Path>>(paths: impl IntoIterator<Item = T>) -> Option<T> {
    paths.into_iter().find(|path| path.as_ref().is_file())
}

fn pyproject() -> Result<Table> {
    let Some(path) = first_file([Path::new("pyproject.toml")]) else { return Ok(Table::new()) };
    let text = text_file::read(path)?;
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        Failure::usage(format!(
            "pyproject.toml:{}: {}",
            before.split('\n').count(),
            error.message()
        ))
    })
}

/// The requirements file of the project, and then that of its tests.
fn requirements() -> Vec<String> {
    let own = ["", "/requirements", "/base", "/common", "/runtime", "/main"];
    let own = own.map(|name| format!("requirements{name}.txt"));
    let of_tests = FOR_TESTS.into_iter().flat_map(|name| {
        let stems = ["-", "_"].into_iter().flat_map(move |joint| {
            let stem = format!("requirements{joint}{name}");
            [format!("requirements/{stem}"), stem, format!("{name}{joint}requirements")]
        });
        let stems = stems.chain([format!("requirements/{name}"), format!("{name}/requirements")]);
        stems.map(|stem| stem + ".txt")
    });
    first_file(own).into_iter().chain(first_file(of_tests)).collect()
}

/// Guesses from the text. Running `setup.py` would be certain, but may start a compiler; and a wrong
/// guess is harmless, since pip only warns of an extra that does not exist.
/// As for its version. The package then imports torch, as a rule.
fn imports_own_package(setup_py: &str) -> bool {
    let imports =
        setup_py.lines().filter_map(|it| it.strip_prefix("from ").or(it.strip_prefix("import ")));
    imports
        .filter_map(|rest| rest.split([' ', '.']).next())
        .any(|name| !name.is_empty() && Path::new(name).join("__init__.py").is_file())
}

fn is_extra_in_setup_py(name: &str, source: &str) -> bool {
    let source: String = source.replace('\'', "\"").split_whitespace().collect();
    let Some(start) = source.find("extras") else { return false };
    let forms = [
        format!("\"{name}\":"),
        format!("[\"{name}\"]="),
        format!("({name}="),
        format!(",{name}="),
    ];
    source.contains("extras_require") && forms.iter().any(|form| source[start..].contains(form))
}

fn is_extra_in_setup_cfg(name: &str, text: &str) -> bool {
    let section = text.lines().skip_while(|line| line.trim() != "[options.extras_require]").skip(1);
    let mut lines = section.take_while(|line| !line.starts_with('['));
    lines.any(|line| line.split_once('=').is_some_and(|(key, _)| key.trim_end() == name))
}

/// Whether `text` has `name` as a whole word, outside comments.
fn mentions(text: &str, name: &str) -> bool {
    let code = text.lines().filter_map(|line| line.split('#').next());
    code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).any(|word| word == name)
}
