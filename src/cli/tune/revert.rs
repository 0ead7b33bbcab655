//! `bobbin tune revert`. It puts back all that was saved, whatever settings file and profile `apply` was given.

use anyhow::{Result, ensure};
use serde_json::json;

use super::finding::{Attempt, Change};
use super::host::Host;
use super::saved::{self, Original, Saved};
use super::{Common, Writing, output};

pub fn run(common: &Common, writing: &Writing) -> Result<()> {
    let host = Host::open(&common.root)?;
    let (state, dry_run) = (writing.state_file(&host), writing.dry_run);
    let lock = (!dry_run && state.exists()).then(|| saved::lock(&state)).transpose()?;
    let mut saved = Saved::load(&host, &state)?;

    // A setting that has gone with its device needs nothing.
    let undo = |original: &Original| Change::to(&host, &original.path, &original.value);
    let changes = saved.originals.iter().rev().filter_map(undo);
    let attempts = Vec::from_iter(changes.map(|change| Attempt::make(&host, change, dry_run || lock.is_none())));
    let failed = Vec::from_iter(attempts.iter().filter(|attempt| attempt.error.is_some()));
    if lock.is_some() {
        saved.originals.retain(|original| failed.iter().any(|attempt| attempt.change.path == original.path));
        saved.store(&state)?;
    }

    output::print(common.json, &json!({ "dry_run": dry_run, "state": state, "changes": attempts }), || {
        let summary = match (attempts.is_empty(), dry_run) {
            (true, _) => "Nothing to revert.",
            (false, true) => "This was a dry run: nothing was written.",
            (false, false) => "",
        };
        vec![output::attempts(&attempts), summary.to_owned()]
    })?;
    ensure!(failed.is_empty(), "{} settings could not be put back, and stay in {}", failed.len(), state.display());
    Ok(())
}
