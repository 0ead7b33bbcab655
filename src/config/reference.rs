//! Writes the reference half of docs/configuration.md from the table.

use std::collections::BTreeMap;
use std::{env, fs};

use super::kind::Kind;
use super::setting::{Setting, Status};
use super::table::TABLE;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str = "<!-- The rest is generated from src/config/table by `UPDATE_DOCS=1 cargo test reference`. -->\n";

fn reference() -> String {
    [broker_settings(), topic_settings(), refused_settings(), ignored_settings()].concat()
}

fn broker_settings() -> String {
    let rows = TABLE.broker.values().filter(|setting| setting.status == Status::Works && setting.topic.is_none());
    let live = |setting: &Setting| if setting.is_dynamic { " Dynamic." } else { "" };
    let rows = rows.map(|s| format!("| `{}` | {} | {} | {}{} |\n", s.name, default(s), allowed(s), s.meaning, live(s)));
    "\n## Broker settings\n\n| Name | Default | Allowed | Meaning |\n|---|---|---|---|\n".to_owned()
        + &rows.collect::<String>()
}

fn topic_settings() -> String {
    let mut out =
        "\n## Topic settings\n\nA topic that does not set one takes the first of its broker settings that is set. \
                   Those are dynamic, except the ones in hours or minutes.\n\n\
                   | Name | Broker settings | Default | Allowed | Meaning |\n|---|---|---|---|---|\n"
            .to_owned();
    let mut topics: Vec<_> = TABLE.topic.values().collect();
    topics.sort_by_key(|topic| topic.setting.meaning.is_empty());
    for topic in topics {
        let setting = &topic.setting;
        let meaning = match (setting.meaning, setting.status) {
            ("", Status::NoEffect(reason)) => format!("No effect {}.", reason.text()),
            ("", Status::Refused(what)) => format!("Refused unless it is the default: it asks for {what}."),
            (meaning, _) => meaning.to_owned(),
        };
        let synonyms = names(topic.synonyms.iter().map(|&(name, _)| name));
        out +=
            &format!("| `{}` | {synonyms} | {} | {} | {meaning} |\n", setting.name, default(setting), allowed(setting));
    }
    out
}

fn refused_settings() -> String {
    let mut out = "\n## Settings that stop start-up\n\nAn unknown `ssl.*` or `sasl.*` key stops start-up, also after \
                   `listener.name.NAME.`. So do these, unless they are empty or at their default.\n\n\
                   | Name | Default | Asks for |\n|---|---|---|\n"
        .to_owned();
    for setting in TABLE.broker.values() {
        if let Status::Refused(what) = setting.status {
            out += &format!("| `{}` | {} | {what} |\n", setting.name, default(setting));
        }
    }
    out
}

fn ignored_settings() -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for setting in TABLE.broker.values() {
        if let Status::NoEffect(reason) = setting.status {
            groups.entry(reason).or_default().push(setting.name);
        }
    }
    let mut out = "\n## Broker settings without effect\n\nThese are checked against Kafka's types and ranges, then \
                   reported in a warning. So are a listener's own forms of keys other than those of TLS and SASL, \
                   `listener.name.NAME.KEY`. \
                   `zookeeper.*`, `password.*`, `rsm.*` and `rlmm.*` are reported unchecked.\n"
        .to_owned();
    for (reason, keys) in groups {
        out += &format!("\n### No effect {}\n\n{}\n", reason.text(), names(keys.into_iter()));
    }
    out
}

fn names<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn default(setting: &Setting) -> String {
    setting.default.as_ref().filter(|value| !value.is_empty()).map_or("unset".into(), |value| format!("`{value}`"))
}

fn allowed(setting: &Setting) -> String {
    match setting.kind {
        Kind::Whole { min: i64::MIN, .. } => "any whole number".into(),
        kind => kind.allowed().replace("a whole number from ", "").replace("a comma-separated ", ""),
    }
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("the page has lost its marker");
    let current = format!("{prose}{MARKER}{}", reference());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/configuration.md is stale: run `UPDATE_DOCS=1 cargo test reference`");
    }
}
