//! Evens out loads until no chain of hand-overs leads from a member to one with two fewer.
//!
//! Load flows from the members above a level to those below it. Those that stay above, with all whom they
//! could give to, then have nothing more to do with the rest, so each side is balanced by itself.

use super::counts::Counts;
use super::search::{Reached, Search, Steps};
use crate::coordinator::group::assignor::bits::Bits;
use crate::coordinator::group::assignor::numbering::Numbering;

pub fn balance(counts: &mut Counts, numbering: &Numbering) {
    let mut search = Search::new(numbering);
    let mut sides: Vec<Vec<usize>> = vec![(0..numbering.members()).collect()];
    while let Some(side) = sides.pop() {
        let loads = side.iter().map(|&member| counts.load(member));
        let (Some(least), Some(most)) = (loads.clone().min(), loads.clone().max()) else { continue };
        let mean = loads.sum::<usize>() / side.len();
        search.confine_to(&side);
        match most - least {
            0 => {}
            1 => undo_needless_moves(counts, &mut search, &side, least),
            _ => {
                let heavy = level_out(counts, &mut search, &side, mean.clamp(least + 1, most - 1));
                let (heavy, light) = side.iter().partition(|&&member| heavy.contains(member));
                sides.extend([heavy, light]);
            }
        }
    }
}

/// Shifts all the load that can go from above `level` to below it. Returns the heavy side.
fn level_out(counts: &mut Counts, search: &mut Search, side: &[usize], level: usize) -> Bits {
    let mut wanting = Bits::of(counts.members(), side.iter().copied().filter(|&member| counts.load(member) < level));
    let mut givers = side.to_vec();
    loop {
        let dead_ends = drain(counts, search, &givers, &mut wanting, level, level);
        givers.retain(|&member| counts.load(member) > level);
        let mut reached = search.nothing_reached();
        if givers.iter().all(|&giver| search.find(counts, giver, &wanting, Steps::Any, &mut reached).is_none()) {
            return reached.members;
        }
        search.lower_prices(&dead_ends);
    }
}

/// Among members that have `least` or one more, chooses those with more so that the fewest partitions move.
fn undo_needless_moves(counts: &mut Counts, search: &mut Search, side: &[usize], least: usize) {
    loop {
        let (mut givers, others): (Vec<usize>, Vec<usize>) =
            side.iter().partition(|&&member| counts.load(member) > least);
        // Only a chain that ends at a lower price than it starts can save a move.
        let Some(top) = givers.iter().map(|&member| search.price(member)).max() else { return };
        let mut wanting = Bits::of(counts.members(), others.into_iter().filter(|&member| search.price(member) < top));
        if wanting.is_empty() {
            return;
        }
        givers.retain(|&member| search.price(member) == top);
        let dead_ends = drain(counts, search, &givers, &mut wanting, least, least + 1);
        search.lower_prices(&dead_ends);
    }
}

/// Takes `givers` down to `floor` and `wanting` up to `ceiling`, as far as tight steps allow.
/// Returns all that the givers who are stuck can reach.
fn drain(
    counts: &mut Counts,
    search: &mut Search,
    givers: &[usize],
    wanting: &mut Bits,
    floor: usize,
    ceiling: usize,
) -> Reached {
    let mut dead_ends = search.nothing_reached();
    for &giver in givers {
        while counts.load(giver) > floor
            && let Some(taker) = search.shift(counts, giver, wanting, &mut dead_ends)
        {
            wanting.set(taker, counts.load(taker) < ceiling);
        }
    }
    dead_ends
}
