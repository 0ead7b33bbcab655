//! Decides which log directory a partition lives in.

use super::Wanted;
use super::survey::Survey;
use crate::env::Env;
use crate::storage::cleaner::sweeper::remove_set_aside;
use crate::storage::{At, StorageError, if_present, layout};
use crate::types::Id;

/// The directory that has the replica or, failing that, one whose damaged journal may have known it. Any copies that
/// a move between directories has left are cleared away.
pub async fn home_of(env: &impl Env, partition: &Wanted, surveys: &[Survey]) -> Result<Option<usize>, StorageError> {
    let mut homes: Vec<_> = (0..surveys.len()).filter(|&home| surveys[home].knows(partition.id)).collect();
    let generation = |home: usize| surveys[home].generation_of(partition.id);
    homes.sort_by_key(|&home| generation(home).unwrap_or(0));
    let best = homes.pop_if(|&mut best| generation(best).unwrap_or(0) >= 0);
    for other in homes {
        let (root, name) = (&surveys[other].root, layout::partition_dir_name(&partition.topic, partition.id.index));
        if let Some(best) = best {
            if generation(other).is_none_or(|other| other >= generation(best).unwrap_or(0)) {
                let (first, second) =
                    (surveys[best.min(other)].root.display(), surveys[best.max(other)].root.display());
                return Err(StorageError::Mismatch(format!(
                    "partition {name} is in both {first} and {second}: remove the copy"
                )));
            }
            // The checkpoint that gives it its generation may be one that a killed process had not yet synced.
            let checkpoints = surveys[best].root.join(layout::JOURNALS);
            if_present(env.sync_dir(&checkpoints).await).at(&checkpoints)?;
        }
        // An unfinished copy may be all that is left of the partition.
        let (dir, suffix) = (root.join(name), if best.is_some() { layout::DELETED } else { layout::STRAY });
        let aside = layout::set_aside(&dir, Id::generate(|| env.random()), suffix);
        if if_present(env.rename(&dir, &aside).await).at(&dir)?.is_some() && best.is_some() {
            remove_set_aside(env, root, vec![aside]).await?;
        }
    }
    Ok(best.or_else(|| surveys.iter().position(Survey::has_damaged_journal)))
}
