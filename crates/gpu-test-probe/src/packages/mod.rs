//! Checks a Python environment: versions, imports, symbols, and the GPUs that its torch sees.
//!
//! One process answers everything. If an import crashes or hangs, another answers the rest.
//!
//! ```
//! use std::process::Command;
//! use gpu_test_probe::packages::Requirements;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), gpu_test_probe::packages::Error> {
//! let mut required = Requirements::default();
//! required.versions.push(("python".into(), "3".into()));
//! required.symbols.push(("math".into(), "no_such_name".into()));
//!
//! let findings = required.check(|| Command::new("python3")).await?;
//! assert_eq!(findings.unmet.len(), 1);
//! assert!(findings.unmet[0].starts_with("`math` lacks `no_such_name`"));
//! # Ok(())
//! # }
//! ```

mod findings;
mod interview;

use std::io;
use std::process::Command;
use std::time::Duration;

pub use self::findings::{Findings, Version};
use self::interview::Question;

/// What an interpreter must have. The default asks for nothing, and imports nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// Names with the leading components of their versions: `2.1` matches `2.1.0+cu121`, and not
    /// `2.10`. A name is `python`, `cuda` for `torch.version.cuda`, a distribution or a module.
    pub versions: Vec<(String, String)>,
    /// Modules to import, in this order and before all else.
    pub imports: Vec<String>,
    /// Modules, each with a name that it must have.
    pub symbols: Vec<(String, String)>,
    /// Known sets of imports and symbols.
    pub presets: Vec<Preset>,
    /// How many GPUs torch must see, if there is a torch.
    pub gpus: u32,
    /// How long one import may take. The default is five minutes.
    pub timeout: Duration,
}

/// The imports and symbols that show a well-known package to be whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Transformer Engine's torch extension, with its multi-tensor operators.
    TransformerEngine,
}

/// Why nothing could be checked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The interpreter could not be started.
    #[error("cannot start Python")]
    Io(#[from] io::Error),
    /// It ended or hung before it imported anything. This is how, with what it printed.
    #[error("{0}")]
    Unusable(String),
}

const TE_CORE: &str = "transformer_engine.common";
const TE_EXTENSION: &str = "transformer_engine_torch";
/// The parent package imports this, and swallows its errors.
const TE_LOADER: &str = "transformer_engine.pytorch";
const TE_SYMBOLS: [&str; 2] = ["multi_tensor_scale", "multi_tensor_compute_scale_and_scale_inv"];

impl Default for Requirements {
    fn default() -> Self {
        let (versions, imports, symbols, presets) = Default::default();
        Self { versions, imports, symbols, presets, gpus: 0, timeout: Duration::from_mins(5) }
    }
}

impl Requirements {
    /// Whether nothing is asked for, so that a check only finds the main versions.
    pub fn is_empty(&self) -> bool {
        *self == Self { timeout: self.timeout, ..Self::default() }
    }

    /// `python` makes the interpreter's command, with the tests' variables and working directory.
    /// Modules are found as under `python -m`. Dropping the future ends the process.
    pub async fn check(&self, python: impl Fn() -> Command) -> Result<Findings, Error> {
        let questions = self.questions();
        let replies = interview::ask(&questions, python, self.timeout).await?;
        Ok(Findings::of(self, &questions, &replies))
    }

    fn questions(&self) -> Vec<Question> {
        let mut wanted: Vec<(&str, Option<&str>)> = Vec::new();
        wanted.extend(self.imports.iter().map(|module| (module.as_str(), None)));
        let has_te = self.presets.contains(&Preset::TransformerEngine);
        if has_te {
            wanted.push((TE_CORE, None));
            wanted.extend(TE_SYMBOLS.map(|symbol| (TE_EXTENSION, Some(symbol))));
        }
        wanted.extend(self.symbols.iter().map(|(module, name)| (&**module, Some(&**name))));

        let mut questions = vec![Question::Glance];
        for name in distinct(wanted.iter().map(|&(module, _)| module)) {
            let symbols = wanted.iter().filter(|it| it.0 == name).filter_map(|it| it.1);
            questions.push(Question::Module {
                name: name.into(),
                symbols: distinct(symbols).into_iter().map(String::from).collect(),
                loaded_by: (has_te && name == TE_EXTENSION).then_some(TE_LOADER),
            });
        }
        let sources = self.versions.iter().filter_map(|(name, _)| source_of(name));
        questions.extend(
            distinct(sources).into_iter().map(|name| Question::Version { name: name.into() }),
        );
        questions.extend((self.gpus > 0).then_some(Question::Gpus));
        questions
    }
}

/// The package that knows this version.
fn source_of(name: &str) -> Option<&str> {
    match name {
        "python" => None,
        "cuda" => Some("torch"),
        _ => Some(name),
    }
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
