use super::*;

fn environment(variables: &[(&'static str, &str)]) -> Environment {
    let variables = variables.iter().map(|&(name, value)| (name, value.to_owned())).collect();
    Environment { variables, secrets_dir: "/absent".into() }
}

fn sources(loaded: &Loaded) -> Vec<String> {
    loaded.config.sources().iter().map(|it| format!("{}={} ({})", it.key, it.value, it.origin)).collect()
}

#[test]
fn a_variable_wins_over_the_file_and_loses_to_an_override() {
    let variables =
        [("KAFKA_NODE_ID", "2"), ("KAFKA_NUM_PARTITIONS", "7"), ("KAFKA_CLUSTER_ID", "other"), ("CLUSTER_ID", "abc")];
    let file = "node.id=1\nnum.partitions=3\nbroker.rack=r";
    let loaded = load_in(&environment(&variables), file, &["node.id=3"]).unwrap();
    assert_eq!(
        sources(&loaded),
        [
            "broker.rack=r (line 3)",
            "cluster.id=abc (CLUSTER_ID)",
            "node.id=3 (--override)",
            "num.partitions=7 (KAFKA_NUM_PARTITIONS)"
        ]
    );
    assert_eq!((loaded.config.node_id, loaded.config.num_partitions, loaded.warnings.len()), (NodeId(3), 7, 0));
}

#[test]
fn names_and_escapes_are_read_as_in_kafkas_image_and_secrets_stay_hidden() {
    let variables = [
        ("KAFKA_LISTENERS", "MY_DOOR://:1"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "MY_DOOR:SASL_PLAINTEXT"),
        ("KAFKA_LISTENER_NAME_MY__DOOR_SASL_ENABLED_MECHANISMS", "SCRAM-SHA-512"),
        ("KAFKA_LISTENER_NAME_MY__DOOR_SCRAM___SHA___512_SASL_JAAS_CONFIG", "M required \\\n  a=hunter2\\nb=c\nd=e;"),
    ];
    let loaded = load_in(&environment(&variables), "", &[]).unwrap();
    let (mechanism, settings) = &loaded.config.security.listeners[0].mechanisms[0];
    assert_eq!(mechanism, "SCRAM-SHA-512");
    assert_eq!(settings.text("sasl.jaas.config"), Some("M required a=hunter2\nb=c\nd=e;"));
    let shown = sources(&loaded).concat();
    assert!(shown.contains("my_door.scram-sha-512.sasl.jaas.config=[hidden]") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(loaded.warnings, [""; 0]);
}

#[test]
fn variables_of_the_jvm_and_of_kubernetes_are_no_settings() {
    let variables = [
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_OPTS", "-Dx"),
        ("KAFKA_JMX_PORT", "9999"),
        ("KAFKA_HOME", "/opt/kafka"),
        ("KAFKA_4", "1"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_PORT_9092_TCP", "tcp://10.0.0.1:9092"),
        ("KAFKA_PORT_9092_TCP_PORT", "9092"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("KAFKA_SERVICE_PORT", "9092"),
        ("KAFKA_SSL_SERVICE_PORT_TCP_CLIENTS", "9093"),
        ("KAFKA_SASL_0_PORT_9094_TCP_ADDR", "10.0.0.2"),
        ("CLUSTER_ID", ""),
    ];
    let loaded = load_in(&environment(&variables), "node.id=1", &[]).unwrap();
    assert_eq!((sources(&loaded), loaded.warnings), (vec!["node.id=1 (line 1)".to_owned()], Vec::new()));
}

#[test]
fn a_mistake_names_its_variable_and_no_secret() {
    for (name, words) in [
        ("KAFKA_SSL_KEY_PASWORD", "unknown setting"),
        ("KAFKA_SSL_KEY_CREDENTIALS", "this must name a readable file"),
        ("KAFKA_SSL_KEY_PASSWORD", r"\u must be"),
    ] {
        let value = if words.starts_with('\\') { r"hunter2\u" } else { "hunter2" };
        let error = load_in(&environment(&[(name, value)]), "", &[]).unwrap_err();
        assert!(error.contains(&format!("{name}: {words}")) && !error.contains("hunter2"), "{error}");
    }
    let warnings = load_in(&environment(&[("KAFKA_NUM_PARTITION", "2")]), "", &[]).unwrap().warnings;
    assert!(warnings[0].starts_with("KAFKA_NUM_PARTITION: unknown") && warnings[0].ends_with("num.partitions"));
}

#[test]
fn stores_and_their_passwords_are_found_among_the_secrets() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("creds"), "hunter2\n").unwrap();
    let variables = [
        ("KAFKA_LISTENERS", "SSL://:1"),
        ("KAFKA_SSL_KEYSTORE_FILENAME", "store.p12"),
        ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "creds"),
    ];
    let loaded = load_in(&Environment { secrets_dir: dir.path().into(), ..environment(&variables) }, "", &[]).unwrap();
    let settings = &loaded.config.security.listeners[0].settings;
    assert_eq!(settings.text("ssl.keystore.location"), dir.path().join("store.p12").to_str());
    assert_eq!(settings.text("ssl.keystore.password"), Some("hunter2"));
}

#[test]
fn one_list_of_listeners_follows_the_other_unless_the_files_fits() {
    let image = "listeners=PLAINTEXT://:1,SSL://:2\nadvertised.listeners=PLAINTEXT://a:1,SSL://a:2";
    let own = "listeners=PLAINTEXT://a:1,C://a:2\ncontroller.listener.names=C";
    let private = "listeners=PLAINTEXT://127.0.0.1:1,SSL://:2";
    for (file, variable, bound, advertised) in [
        (private, ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://b:3"), "PLAINTEXT://127.0.0.1:3", "PLAINTEXT://b:3"),
        (image, ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://b:3"), "PLAINTEXT://:3", "PLAINTEXT://b:3"),
        (image, ("KAFKA_LISTENERS", "PLAINTEXT://b:3"), "PLAINTEXT://b:3", "PLAINTEXT://b:3"),
        (own, ("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://b:3"), "PLAINTEXT://a:1", "PLAINTEXT://b:3"),
    ] {
        let config = load_in(&environment(&[variable]), file, &[]).unwrap().config;
        assert_eq!(
            (shown(&config.listeners).concat(), shown(&config.advertised).concat()),
            (bound.into(), advertised.into())
        );
    }
}

#[test]
fn an_unknown_variable_that_asks_for_security_stops_the_start() {
    for name in
        ["KAFKA_CFG_SASL_ENABLED_MECHANISMS", "KAFKA_AUTHORIZER_CLASS", "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP"]
    {
        let refusal = load_in(&environment(&[(name, "hunter2")]), "", &[]).err().unwrap();
        assert!(refusal.contains(name) && !refusal.contains("hunter2"), "{refusal}");
    }
}
