use super::*;

const LISTENERS: &str = "listeners=SSL://:1,A.B://:2\nlistener.security.protocol.map=SSL:SSL,A.B:SASL_SSL";

#[test]
fn the_longest_prefix_wins() {
    let text = format!(
        "{LISTENERS}\nsasl.enabled.mechanisms=PLAIN,OAUTHBEARER\nssl.keystore.location=all\nconnections.max.reauth.ms=1
        listener.name.a.b.ssl.keystore.location=own\nlistener.name.a.b.plain.connections.max.reauth.ms=2"
    );
    let loaded = attempt(&text, &[]).unwrap();
    let [ssl, sasl] = &loaded.config.security.listeners[..] else { panic!() };
    assert_eq!([ssl, sasl].map(|it| it.settings.text("ssl.keystore.location")), [Some("all"), Some("own")]);
    let limits: Vec<i64> = sasl.mechanisms.iter().map(|(_, it)| it.get("connections.max.reauth.ms")).collect();
    assert_eq!((limits, ssl.mechanisms.len(), loaded.warnings.len()), (vec![2, 1], 0, 0));
}

#[test]
fn a_listener_with_sasl_asks_for_certificates_only_by_its_own_prefix() {
    let wishes = |setting: &str| {
        let listeners = attempt(&format!("{LISTENERS}\n{setting}=required"), &[]).unwrap().config.security.listeners;
        listeners.iter().map(|it| it.settings.get("ssl.client.auth")).collect::<Vec<String>>()
    };
    assert_eq!(wishes("ssl.client.auth"), ["required", "none"]);
    assert_eq!(wishes("listener.name.a.b.ssl.client.auth"), ["none", "required"]);
}

#[test]
fn settings_that_reach_no_listener_are_named() {
    let warned = warnings(&format!("{LISTENERS}\nsasl.jaas.config=x\nlistener.name.tls.ssl.client.auth=required"));
    let [jaas, misnamed] = &warned[..] else { panic!("{warned:?}") };
    assert!(jaas.starts_with("line 3: sasl.jaas.config has no effect, since it needs the prefix"), "{jaas}");
    assert!(misnamed.starts_with("line 4: listener.name.tls.ssl.client.auth has no effect"), "{misnamed}");
}
