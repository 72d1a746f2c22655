//! What an interpreter must have, and the questions that find out.

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};

use super::query::Question;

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

/// The imports and symbols that show a well-known package to be fully installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Transformer Engine's torch extension, with its multi-tensor operators.
    TransformerEngine,
}

pub(super) const TE_CORE: &str = "transformer_engine.common";
const TE_EXTENSION: &str = "transformer_engine_torch";
/// The module that loads the extension. Its parent package imports it and hides any error.
const TE_LOADER: &str = "transformer_engine.pytorch";
const TE_SYMBOLS: [&str; 2] = ["multi_tensor_scale", "multi_tensor_compute_scale_and_scale_inv"];

impl Default for Requirements {
    fn default() -> Self {
        Self {
            versions: Vec::new(),
            imports: Vec::new(),
            symbols: Vec::new(),
            presets: Vec::new(),
            gpus: 0,
            timeout: Duration::from_mins(5),
        }
    }
}

impl Requirements {
    /// Whether nothing is asked for, so that a check only finds the main versions.
    pub fn is_empty(&self) -> bool {
        *self == Self { timeout: self.timeout, ..Self::default() }
    }

    pub(super) fn questions(&self) -> Vec<Question> {
        let mut modules: IndexMap<&str, IndexSet<&str>> =
            self.imports.iter().map(|module| (module.as_str(), IndexSet::new())).collect();
        let has_te = self.presets.contains(&Preset::TransformerEngine);
        if has_te {
            modules.entry(TE_CORE).or_default();
            modules.entry(TE_EXTENSION).or_default().extend(TE_SYMBOLS);
        }
        for (module, symbol) in &self.symbols {
            modules.entry(module).or_default().insert(symbol);
        }

        let mut questions = vec![Question::MainVersions];
        for (name, symbols) in modules {
            let symbols = symbols.into_iter().map(String::from).collect();
            let loaded_by = if has_te && name == TE_EXTENSION { Some(TE_LOADER) } else { None };
            questions.push(Question::Module { name: name.into(), symbols, loaded_by });
        }
        let sources = self.versions.iter().filter_map(|(name, _)| source_of(name));
        for name in sources.collect::<IndexSet<_>>() {
            questions.push(Question::Version { name: name.into() });
        }
        if self.gpus > 0 {
            questions.push(Question::Gpus);
        }
        questions
    }
}

/// The package to import to find the version called `name`.
pub(super) fn source_of(name: &str) -> Option<&str> {
    match name {
        "python" => None,
        "cuda" => Some("torch"),
        _ => Some(name),
    }
}
