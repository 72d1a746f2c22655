//! The keys under `upload`.

use serde::{Deserialize, Deserializer};

use super::shapes::List;
use super::{Scope, Value};

/// Gives each service the keys that all of them have, as well as its own.
macro_rules! services {
    ($($service:ident: $name:ident { $($key:ident: $type:ty,)+ })+) => {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct Uploads {
            $(#[serde(deserialize_with = "even_if_bare")] $service: Option<$name>,)+
        }

        $(
            #[derive(Default, Deserialize)]
            #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
            pub(crate) struct $name {
                when: Option<Value>,
                required: Option<Value>,
                $(pub(crate) $key: Option<$type>,)+
            }

            impl<'a> Scope<'a> {
                pub(crate) fn $service(&self) -> Section<'a, $name> {
                    let tops = self.tops.iter();
                    let levels: Vec<_> =
                        tops.filter_map(|top| top.upload.as_ref()?.$service.as_ref()).collect();
                    let policy = (!levels.is_empty()).then(|| PolicyKeys {
                        when: levels.iter().rev().find_map(|keys| keys.when.as_ref()),
                        required: levels.iter().rev().find_map(|keys| keys.required.as_ref()),
                    });
                    Section { levels, policy }
                }
            }
        )+
    };
}

services! {
    artifact: ArtifactKeys {
        name: Value,
        paths: List<Value>,
        retention: Value,
    }
    codecov: CodecovKeys {
        flags: List<Value>,
        name: Value,
        files: List<Value>,
        test_results: Value,
        url: Value,
        slug: Value,
        service: Value,
        deadline: Value,
    }
    flagcicd: FlagcicdKeys {
        url: Value,
        file: Value,
        name: Value,
        file_format: Value,
        file_type: Value,
        project: Value,
        job: Value,
        deadline: Value,
    }
}

/// One service's keys, at the top level and then in the platform.
pub(crate) struct Section<'a, K> {
    levels: Vec<&'a K>,
    /// There is none if the file does not name the service.
    pub(crate) policy: Option<PolicyKeys<'a>>,
}

pub(crate) struct PolicyKeys<'a> {
    pub(crate) when: Option<&'a Value>,
    pub(crate) required: Option<&'a Value>,
}

impl<'a, K> Section<'a, K> {
    /// The most specific value of a key.
    pub(crate) fn pick<T>(&self, key: impl Fn(&'a K) -> &'a Option<T>) -> Option<&'a T> {
        self.levels.iter().rev().find_map(|keys| key(keys).as_ref())
    }
}

/// A key with nothing after it turns its service on.
fn even_if_bare<'de, D, K>(from: D) -> Result<Option<K>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Default,
{
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
}
