//! Reads `CUDA_VISIBLE_DEVICES`, or another vendor's variable of that kind.
//!
//! Only the driver knows what an entry means. This code assumes only that the driver reads the
//! entries in order and stops at the first bad one, so that its GPU number n is entry n.

pub(crate) struct Visibility {
    pub(crate) variable: String,
    /// The variable's value. `None` shows every GPU.
    pub(crate) value: Option<String>,
}

impl Visibility {
    /// Whether the user asked for no GPU, in which case even a sick driver is of no concern.
    pub(crate) fn hides_all(&self) -> bool {
        self.entries().is_some_and(|entries| entries.is_empty())
    }

    /// The entries to check: those of the `listed` GPUs that the driver showed, and the MIG
    /// instances after them. CUDA lists only one MIG instance at a time, but can use each one
    /// alone.
    pub(crate) fn candidates(&self, listed: usize) -> Vec<String> {
        let Some(entries) = self.entries() else {
            return (0..listed).map(|ordinal| ordinal.to_string()).collect();
        };
        let counts = |(position, entry): &(usize, &str)| {
            *position < listed || (listed > 0 && entry.starts_with("MIG-"))
        };
        entries.into_iter().enumerate().take_while(counts).map(|(_, entry)| entry.into()).collect()
    }

    /// Explains why only `found` GPUs are visible, if the variable is the reason.
    pub(crate) fn note(&self, found: usize) -> Option<String> {
        let entries = self.entries()?;
        let setting = format!("{}={}", self.variable, self.value.as_ref()?);
        let repeated = (1..entries.len()).find(|&at| entries[..at].contains(&entries[at]));
        match (entries.get(found), repeated) {
            _ if entries.is_empty() => Some(format!("{setting} hides every GPU")),
            (Some(_), Some(at)) if found == 0 => {
                Some(format!("{setting} has `{}` twice, which hides every GPU", entries[at]))
            }
            (Some(entry), _) => Some(format!("{setting} ends at `{entry}`, which names no GPU")),
            (None, _) => None,
        }
    }

    /// The entries before the first empty or negative one, which is how people end the list on
    /// purpose.
    fn entries(&self) -> Option<Vec<&str>> {
        let entries = self.value.as_ref()?.split(',').map(str::trim);
        Some(entries.take_while(|entry| !entry.is_empty() && !entry.starts_with('-')).collect())
    }
}
