//! `gpu-test cache`.

use crate::base::error::{Failure, Result};
use crate::base::values;
use crate::cli::{CacheArgs, Direction};
use crate::context::Context;
use crate::settings::{CacheSettings, EnvSpec};
use crate::stages::cache::Caches;

pub(super) async fn main(args: CacheArgs, Context { console, .. }: &Context) -> Result<()> {
    let settings = if args.paths.is_empty() {
        CacheSettings::from_file(&EnvSpec::load(&args.environment, None, console)?)?
    } else {
        vec![CacheSettings::from_args(&args)?]
    };
    if settings.is_empty() {
        return Err(Failure::usage("there is nothing to cache")
            .with_hint("name a path, or add `cache` to gpu-test.yml"));
    }
    let Some(mut caches) = Caches::open(&settings, values::limit(args.stall_limit), console).await
    else {
        return Ok(());
    };
    match args.direction {
        Direction::Restore => caches.restore(console).await,
        Direction::Save => caches.save(console).await,
    }
    Ok(())
}
