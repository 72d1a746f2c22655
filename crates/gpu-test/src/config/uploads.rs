//! The keys under `upload`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::schema::{choice, one_of, switch};
use super::shapes::List;
use super::{Scope, Value};
use crate::base::values::UploadWhen;

/// Gives each service the keys that all of them have, as well as its own.
macro_rules! services {
    ($(
        $(#[$doc:meta])*
        $service:ident: $name:ident { $($(#[$about:meta])* $key:ident: $type:ty,)+ }
    )+) => {
        /// The services to send the results to. A key with nothing after it turns its service on.
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct Uploads {
            $($(#[$doc])* #[serde(deserialize_with = "even_if_bare")] $service: Option<$name>,)+
        }

        $(
            #[derive(Default, Deserialize, JsonSchema)]
            #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
            pub(crate) struct $name {
                /// After what kind of run. `failure` includes a failed set-up. Default: `always`.
                #[schemars(transform = choice::<UploadWhen>)]
                when: Option<Value>,
                /// `true` fails the run if the upload fails, or in CI is not made. By default a failure
                /// is a warning.
                #[schemars(transform = switch)]
                required: Option<Value>,
                $($(#[$about])* pub(crate) $key: Option<$type>,)+
            }

            impl Scope {
                pub(crate) fn $service(&self) -> Section<'_, $name> {
                    let tops = self.tops.iter();
                    let levels: Vec<_> =
                        tops.filter_map(|top| top.upload.as_ref()?.$service.as_ref()).collect();
                    let policy = levels.first().map(|_| PolicyKeys {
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
    /// A GitHub Actions artifact. See docs/guides/uploads.md#github-artifacts.
    artifact: ArtifactKeys {
        /// Its name. By default one that no other job or step of the workflow run has.
        name: Value,
        /// Files, folders and patterns, instead of gpu-test's own files. `!PATTERN` takes files away.
        paths: List<Value>,
        /// Days to keep it. By default, and at most, the repository's setting.
        retention: Value,
    }
    /// Coverage and test results, to Codecov. See docs/guides/uploads.md#codecov.
    codecov: CodecovKeys {
        /// Codecov's flags, also split at commas.
        flags: List<Value>,
        /// By default the workflow, the job and its label.
        name: Value,
        /// Coverage reports. By default the first of `coverage.xml`, `.lcov` and `.json` in the
        /// results folder.
        files: List<Value>,
        /// `false` keeps `junit.xml` back.
        #[schemars(transform = switch)]
        test_results: Value,
        /// A self-hosted Codecov.
        url: Value,
        /// `owner/name`. By default from the CI job or git's `origin`.
        slug: Value,
        /// The repository's host. By default from the CI job or git's `origin`.
        #[schemars(transform = one_of(&["github", "gitlab", "bitbucket", "github_enterprise", "gitlab_enterprise", "bitbucket_server"]))]
        service: Value,
        /// The time limit for all attempts. Default: 5m.
        deadline: Value,
    }
    /// A coverage report, to a `FlagCICD` server. See docs/guides/uploads.md#flagcicd.
    flagcicd: FlagcicdKeys {
        /// Where to post. There is no default.
        url: Value,
        /// By default `coverage.json` in the results folder.
        file: Value,
        /// The file name that the server is told, which tells a matrix's jobs apart.
        name: Value,
        /// A label. Default: `json`.
        file_format: Value,
        /// A label. Default: `pytest`.
        file_type: Value,
        /// By default the GitHub repository.
        project: Value,
        /// By default the CI job's name.
        job: Value,
        /// The time limit for all attempts. Default: 5m.
        deadline: Value,
    }
}

/// One service's keys, at the top level and then in the platform.
pub(crate) struct Section<'a, K> {
    levels: Vec<&'a K>,
    /// `None` if the file does not name the service.
    pub(crate) policy: Option<PolicyKeys<'a>>,
}

pub(crate) struct PolicyKeys<'a> {
    pub(crate) when: Option<&'a Value>,
    pub(crate) required: Option<&'a Value>,
}

impl<'a, K> Section<'a, K> {
    /// The most specific value of a key.
    pub(crate) fn get<T>(&self, key: impl Fn(&'a K) -> &'a Option<T>) -> Option<&'a T> {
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
