//! `bobbin tune apply` and `revert`, the commands that write.

use anyhow::{Result, ensure};
use serde_json::json;

use super::finding::{Attempt, Change, Status};
use super::host::Host;
use super::saved::{self, Original, Saved};
use super::site::{Profile, Site};
use super::{Common, Writing, checks, output, verdict};

pub fn apply(common: &Common, profile: Profile, writing: &Writing) -> Result<()> {
    let host = Host::open(&common.root)?;
    let site = Site::survey(&host, common.file.as_deref(), profile)?;
    let (state, dry_run) = (writing.state_file(&host), writing.dry_run);
    let _lock = (!dry_run).then(|| saved::lock(&state)).transpose()?;
    let mut saved = Saved::load(&host, &state)?;

    let mut items = checks::all(&site);
    let changes = Vec::from_iter(items.iter().flat_map(|item| item.changes.iter().cloned()));
    if !dry_run {
        // Saved first, so that a run that is killed half way can be reverted too.
        changes.iter().for_each(|change| saved.remember(change));
        saved.store(&state)?;
    }
    let attempts = Vec::from_iter(changes.into_iter().map(|change| Attempt::make(&host, change, dry_run)));

    if !dry_run {
        // The kernel may take a write and not follow it, so what remains is judged afresh.
        items = checks::all(&site);
    }
    let findings = items.iter().filter(|item| item.is_finding()).count();
    items.retain(|item| item.status == Status::Manual || (item.is_finding() && !dry_run));
    let document =
        json!({ "profile": profile, "dry_run": dry_run, "state": state, "changes": attempts, "remaining": items });
    output::print(common.json, &document, || {
        let summary = match (attempts.is_empty(), dry_run) {
            (true, _) => "Nothing to change.".to_owned(),
            (false, true) => "This was a dry run: nothing was written.".to_owned(),
            (false, false) => format!("The old values are in {}, for `bobbin tune revert`.", state.display()),
        };
        vec![output::attempts(&attempts), output::items(&items), output::reasons(&items), summary]
    })?;
    let failed = attempts.iter().filter(|attempt| attempt.error.is_some()).count();
    ensure!(failed == 0, "{failed} of {} settings could not be changed", attempts.len());
    verdict(findings)
}

/// Puts back all that was saved, whatever settings file and profile `apply` was given.
pub fn revert(common: &Common, writing: &Writing) -> Result<()> {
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
