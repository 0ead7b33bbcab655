//! `bobbin completions` and `bobbin man`, both made from the definition of the command line.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::output::print;

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for every command into this directory, instead of printing the main page.
    #[arg(long, value_name = "DIRECTORY")]
    output: Option<PathBuf>,
}

pub fn completions(args: Completions, mut program: clap::Command) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "bobbin", &mut script);
    print(script)
}

pub fn man(args: Man, program: clap::Command) -> Result<()> {
    if let Some(directory) = args.output {
        let written = fs::create_dir_all(&directory).and_then(|()| clap_mangen::generate_to(program, &directory));
        return written.with_context(|| format!("cannot write to {}", directory.display()));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(program).render(&mut page)?;
    print(page)
}
