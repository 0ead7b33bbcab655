//! `bobbin config check`.

use std::path::Path;
use std::process::Command;

/// The values that Apache Kafka 4 ships for a single node.
const STOCK: &str = "\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=2
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

#[derive(Debug, PartialEq)]
struct Verdict {
    code: i32,
    out: String,
    err: String,
}

fn check_path(file: &Path, overrides: &[&str]) -> Verdict {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bobbin"));
    command.args(["config", "check"]).arg(file).args(overrides.iter().flat_map(|pair| ["--override", pair]));
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Verdict { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

fn check(contents: impl AsRef<[u8]>, overrides: &[&str]) -> Verdict {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    check_path(file.path(), overrides)
}

#[test]
fn kafkas_stock_file_is_valid_and_every_key_is_known() {
    let Verdict { code, out, err } = check(STOCK, &["node.id=7"]);
    assert_eq!(code, 0, "{err}");
    for line in
        ["node id        7\n", "listeners      PLAINTEXT://:9092\n", "advertised     PLAINTEXT://localhost:9092\n"]
    {
        assert!(out.contains(line), "{out}");
    }
    assert!(err.lines().count() == 2 && err.contains("num.io.threads") && !err.contains("unknown"), "{err}");
}

#[test]
fn a_controller_shows_its_voters_and_no_client_listeners() {
    let file = "process.roles=controller\nnode.id=2\nlisteners=C://:9093\ncontroller.listener.names=C
                controller.quorum.voters=1@a:9093,2@b:9093,3@[::1]:9093";
    let Verdict { code, out, err } = check(file, &[]);
    assert_eq!((code, err.as_str()), (0, ""));
    for line in ["roles          controller\n", "voters         1@a:9093,2@b:9093,3@[::1]:9093\n", "C://:9093\n"] {
        assert!(out.contains(line), "{out}");
    }
    assert!(!out.contains("advertised"), "{out}");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{}", STOCK.replace('\n', " \r\n"));
    let expected = check(STOCK, &[]);
    assert_eq!(check(&text, &[]), expected);
    assert_eq!(check(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &[]), expected);
}

#[test]
fn bad_settings_exit_1_and_are_all_named() {
    let Verdict { code, out, err } = check("log.segment.bytes=huge\nssl.key.pasword=hunter2", &["num.partitions=0"]);
    assert_eq!((code, out.as_str()), (1, ""));
    assert_eq!(
        err.lines().skip(1).collect::<Vec<_>>(),
        [
            r#"  line 1: log.segment.bytes is "huge", but must be a whole number from 1048576 to 2147483647"#,
            r#"  line 2: unknown setting "ssl.key.pasword"; the nearest known one is ssl.key.password"#,
            r#"  --override: num.partitions is "0", but must be a whole number from 1 to 2147483647"#,
        ]
    );
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let dir = tempfile::tempdir().unwrap();
    for (Verdict { code, err, .. }, why) in [
        (check_path(&dir.path().join("absent"), &[]), "absent: No such file"),
        (check_path(dir.path(), &[]), "Is a directory"),
        (check(b"PK\x03\x04\0\0", &[]), "not text"),
        (check("#".repeat(2 << 20), &[]), "larger than 1 MiB"),
    ] {
        assert!(code == 1 && err.contains(why), "{err}");
    }
}
