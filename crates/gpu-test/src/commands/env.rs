//! `gpu-test env`: prints the environment, or becomes a command that runs in it.

use std::collections::BTreeMap;

use gpu_test_env::Environment;

use crate::base::error::{Failure, Result};
use crate::base::os;
use crate::cli::EnvArgs;
use crate::console::Console;
use crate::context::Context;
use crate::environment::{EnvBuilder, TempResources, put_python_on_path};
use crate::settings::EnvSpec;
use crate::stages::require::check_health;

pub(super) async fn main(args: EnvArgs, Context { console, .. }: &Context) -> Result<()> {
    let spec = &EnvSpec::load(&args.environment, args.suite.as_deref(), console)?;
    let builder = EnvBuilder::new(spec, console);
    let mut temp = TempResources::new()?;
    builder.trust_workspace(&temp).await;
    let mut env = builder.build(spec, None, &temp).await?;
    if let Err(sick) = check_health(&builder.gpus(spec, &env).await?.machine, false) {
        console.warning(&sick.reason);
    }
    put_python_on_path(spec, &mut env, &temp)?;

    // This process will not be there to remove `TEMP_DIR` later. So the folder is kept only if another
    // variable refers to it.
    let folder = temp.folder().to_string_lossy().into_owned();
    let referring =
        env.variables.iter().filter(|(_, value)| value.to_string_lossy().contains(&folder));
    match referring.map(|(name, _)| name == "TEMP_DIR").collect::<Vec<_>>()[..] {
        [] => {}
        [true] => env.variables.remove("TEMP_DIR"),
        _ => temp.keep_folder(),
    }
    drop(temp);

    let Some((program, arguments)) = args.command.split_first() else {
        print(&env.variables, args.json, console);
        return Ok(());
    };
    builder.show(&env);
    console.end_step();
    console.flush().await;
    let error = os::exec(&env.variables, program, arguments);
    Err(Failure::usage(format!("cannot run `{}`: {error}", program.display())))
}

fn print(environment: &Environment, as_json: bool, console: &Console) {
    // Masked first, so that the quotes around a value stay whole.
    let masked = environment.iter().map(|(name, value)| {
        (name.to_string_lossy(), console.mask(&value.to_string_lossy()).into_owned())
    });
    if as_json {
        console.json(&masked.collect::<BTreeMap<_, _>>());
    } else {
        let lines = masked.map(|(name, value)| {
            format!("{}={}", shell_words::quote(&name), shell_words::quote(&value))
        });
        console.data(&lines.collect::<Vec<_>>().join("\n"));
    }
}
