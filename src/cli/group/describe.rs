//! A group's members, and where it stands in each partition.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use crate::cli::output::{Output, Report, Table, escape, note, row};
use crate::client::Cluster;
use crate::client::coordinator::{self, Group};
use crate::client::offsets::{Point, look_up_available};

pub fn run(named: Vec<String>, cluster: &mut Cluster, out: Output) -> Result<()> {
    let mut reports = Vec::new();
    for name in &named {
        let group = coordinator::describe(cluster, name)?.with_context(|| format!("there is no group {name}"))?;
        reports.push(report(cluster, name, &group)?);
    }
    if named.is_empty() {
        for (_, listed) in coordinator::list(cluster)? {
            if let Some(group) = coordinator::describe(cluster, &listed.group_id)? {
                reports.push(report(cluster, &listed.group_id, &group)?);
            }
        }
    }
    out.show(reports)
}

fn report(cluster: &mut Cluster, name: &str, group: &Group) -> Result<Report> {
    let committed = coordinator::committed(cluster, name)?;
    let owners: BTreeMap<_, _> = group.members.iter().flat_map(|m| m.partitions.iter().map(move |p| (p, m))).collect();
    let partitions = Vec::from_iter(BTreeSet::from_iter(committed.keys().chain(owners.keys().copied()).cloned()));
    let starts = look_up_available(cluster, &partitions, Point::Start)?;
    let ends = look_up_available(cluster, &partitions, Point::End)?;

    let (mut offsets, mut total_lag) = (Vec::new(), 0);
    for partition in &partitions {
        let [at, start, end] = [&committed, &starts, &ends].map(|offsets| offsets.get(partition).copied());
        let (lag, headroom) = (end.zip(at).map(|(end, at)| end - at), at.zip(start).map(|(at, start)| at - start));
        if headroom.is_some_and(i64::is_negative) {
            note(format!("warning: records of {partition} were deleted before group {} read them", escape(name)));
        }
        total_lag += lag.unwrap_or(0).max(0);
        let member = owners.get(partition).map(|member| &*member.id);
        offsets.push(row![&*partition.topic, partition.index, at, end, lag, headroom, member]);
    }
    let members = group.members.iter();
    let members = members.map(|m| row![&*m.id, m.instance.as_deref(), &*m.client_id, &*m.host, m.partitions.len()]);
    Ok(Report::default()
        .fact("group", name)
        .fact("protocol", group.protocol)
        .fact("state", &*group.state)
        .fact("coordinator", group.coordinator)
        .fact("assignor", Some(&*group.assignor).filter(|assignor| !assignor.is_empty()))
        .fact("lag", total_lag)
        .table("offsets", Table::new(&["topic", "partition", "offset", "end", "lag", "headroom", "member"], offsets))
        .table("members", Table::new(&["member", "instance", "client_id", "host", "partitions"], members)))
}
