//! A certificate's subject as text, spelled as Java's RFC 2253 form is, so that ACLs carry over from Kafka.

use x509_parser::asn1_rs::{Any, Class, Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub fn rfc2253(name: &X509Name<'_>) -> String {
    let mut parts: Vec<_> = name.iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

/// Whether the most specific CN stands for `host`. A star stands for the first label.
pub fn is_common_name(name: &X509Name<'_>, host: &str) -> bool {
    let Some(common) = name.iter_common_name().last().and_then(|common| text(common.attr_value())) else {
        return false;
    };
    match (common.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.contains('.') && domain.eq_ignore_ascii_case(rest),
        _ => common.eq_ignore_ascii_case(host),
    }
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|&(_, keyword)| keyword);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return format!("{keyword}={}", escape(&text));
    }
    let hex: String = value.to_der_vec().unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}=#{hex}", keyword.unwrap_or(&oid))
}

fn text(value: &Any<'_>) -> Option<String> {
    match (value.class() == Class::Universal).then(|| value.tag())? {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            str::from_utf8(value.data).ok().map(str::to_owned)
        }
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (units, []) = value.data.as_chunks() else { return None };
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}

fn escape(value: &str) -> String {
    let blanks = [' ', '\r'];
    let inner = value.len() - value.trim_start_matches(blanks).len()..value.trim_end_matches(blanks).len();
    let escape = |(at, c): (usize, char)| match c {
        '\0' => r"\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => format!("\\{c}"),
        _ => c.to_string(),
    };
    value.char_indices().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use x509_parser::prelude::FromDer;

    use super::*;

    const CN: &[u8] = &[0x55, 4, 3];
    const O: &[u8] = &[0x55, 4, 10];
    const EMAIL: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];

    fn der(tag: u8, content: &[u8]) -> Vec<u8> {
        [&[tag, content.len() as u8], content].concat()
    }

    fn name(parts: &[(&[u8], u8, &[u8])]) -> Vec<u8> {
        let part =
            |&(oid, tag, value): &(&[u8], u8, &[u8])| der(0x31, &der(0x30, &[der(6, oid), der(tag, value)].concat()));
        der(0x30, &parts.iter().flat_map(part).collect::<Vec<_>>())
    }

    #[test]
    fn the_most_specific_part_comes_first_and_no_value_can_pass_for_another_part() {
        let der = name(&[(O, 0x1e, b"\0\xe9"), (CN, 0x0c, b" a,CN=b c "), (EMAIL, 0x16, b"a@b")]);
        let expected = r"1.2.840.113549.1.9.1=#1603614062,CN=\ a\,CN\=b c\ ,O=é";
        assert_eq!(rfc2253(&X509Name::from_der(&der).unwrap().1), expected);
    }

    #[test]
    fn a_star_stands_for_one_label() {
        for (common, host, expected) in [
            ("Broker", "broker", true),
            ("*.b.c", "a.b.c", true),
            ("*.b.c", "x.a.b.c", false),
            ("*.b.c", "b.c", false),
            ("*.c", "b.c", false),
        ] {
            let der = name(&[(CN, 0x0c, common.as_bytes())]);
            assert_eq!(is_common_name(&X509Name::from_der(&der).unwrap().1, host), expected, "{common} {host}");
        }
    }
}
