//! `gpu-test checkout`.

use gpu_test_checkout::Options;

use crate::base::error::Result;
use crate::cli::CheckoutArgs;
use crate::context::Context;
use crate::stages::checkout;

pub(super) async fn main(args: CheckoutArgs, Context { console, .. }: &Context) -> Result<()> {
    let settings = &args.flags;
    let checked_out = match args.url.zip(args.dir) {
        Some((url, dir)) => {
            checkout::of_repository(Options::new(url, dir), settings, console).await?
        }
        None => checkout::of_this_job(settings, console).await?,
    };
    console.data(&checked_out.commit);
    Ok(())
}
