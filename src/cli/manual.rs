//! `bobbin completions` and `bobbin man`, both made from the definition of the command line.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::output::print;

pub fn completions(shell: Shell, mut program: clap::Command) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "bobbin", &mut script);
    print(script)
}

pub fn man(output: Option<PathBuf>, program: clap::Command) -> Result<()> {
    if let Some(directory) = output {
        let written = fs::create_dir_all(&directory).and_then(|()| clap_mangen::generate_to(program, &directory));
        return written.with_context(|| format!("cannot write to {}", directory.display()));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(program).render(&mut page)?;
    print(page)
}
