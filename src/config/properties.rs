//! Java's properties syntax, in the encodings that editors save it in.

use std::str::Chars;

use super::report::{Origin, Report};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
const BOM: char = '\u{feff}';
pub const NOT_TEXT: &str = "it is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8";
const BAD_ESCAPE: &str = r"\u must be followed by four hex digits; write \\ for a backslash";

#[derive(Debug)]
pub struct Property {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

/// UTF-8, or the UTF-16 that a byte order mark announces. Bytes that do not fit become U+FFFD, which a comment may
/// hold and a setting may not.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') { Err(NOT_TEXT) } else { Ok(text.into()) }
}

pub fn parse(text: &str, report: &mut Report) -> Vec<Property> {
    let text = text.replace("\r\n", "\n");
    let mut lines =
        text.split(['\n', '\r']).map(|line| line.trim_start_matches(BOM).trim_start_matches(BLANKS)).zip(1..);
    let mut properties = Vec::new();
    while let Some((mut line, number)) = lines.next() {
        if line.starts_with(['#', '!']) || line.trim().is_empty() || line == "\\" {
            continue;
        }
        let mut whole = String::new();
        while continues(line) {
            whole.push_str(&line[..line.len() - 1]);
            line = lines.next().map_or("", |(line, _)| line);
        }
        whole.push_str(line);

        let origin = Origin::Line(number);
        let (key, value) = split(&whole);
        match (unescape(key), unescape(value)) {
            (Ok(key), Ok(value)) => properties.push(Property { key: key.trim().to_owned(), value, origin }),
            (Err(why), _) | (_, Err(why)) => report.error(origin, why.into()),
        }
    }
    properties
}

/// A value on its own, with a file's escapes. The end of a line that is not continued is part of it.
pub fn parse_value(text: &str) -> Result<String, &'static str> {
    let mut whole = String::new();
    for line in text.lines().map(|line| line.trim_start_matches(BLANKS)) {
        whole.extend(if continues(line) { [&line[..line.len() - 1], ""] } else { [line, "\n"] });
    }
    unescape(whole.strip_suffix('\n').unwrap_or(&whole))
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

/// Works in UTF-16, since two `\u` escapes may make one character.
fn unescape(text: &str) -> Result<String, &'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(NOT_TEXT);
    }
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            Some('u') => {
                units.push(hex_unit(&mut chars).ok_or(BAD_ESCAPE)?);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some(other) => other,
            None => c,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

fn hex_unit(chars: &mut Chars) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(usize, String)> {
        let mut report = Report::default();
        let properties = parse(text, &mut report);
        report.finish(None).unwrap();
        let row = |Property { key, value, origin }| match origin {
            Origin::Line(line) => (line, format!("{key}|{value}")),
            _ => unreachable!(),
        };
        properties.into_iter().map(row).collect()
    }

    #[test]
    fn separators_and_escapes_are_javas() {
        for (line, expected) in [
            ("a=1", "a|1"),
            ("  a : 1", "a|1"),
            ("a\t1 2", "a|1 2"),
            ("a = = 1", "a|= 1"),
            ("a", "a|"),
            ("a=b # c", "a|b # c"),
            (r"a\=b\ c\\=d\:e", r"a=b c\|d:e"),
            (r"a=\t\q\u00e9\uD83E\uDDF5", "a|\tqé🧵"),
            ("a=1\\", "a|1"),
        ] {
            assert_eq!(read(line), [(1, expected.to_owned())], "{line}");
        }
    }

    #[test]
    fn a_continued_value_is_reported_at_its_first_line() {
        let text = "# comment \\\r\na=1,\\\r\n   #2,\\\r\t3\n! other\nb=x\\\\\nc=\\\n\nd=4";
        let expected = [(2, "a|1,#2,3"), (6, r"b|x\"), (7, "c|"), (9, "d|4")];
        assert_eq!(read(text), expected.map(|(line, row)| (line, row.to_owned())));
    }

    #[test]
    fn every_encoding_reads_the_same() {
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [
            "a=é".into(),
            "\u{feff}a=é".into(),
            b"a=\xc3\xa9\n# \xe9".to_vec(),
            utf16("\u{feff}a=é", u16::to_le_bytes),
            utf16("\u{feff}a=é", u16::to_be_bytes),
        ] {
            assert_eq!(read(&decode(&bytes).unwrap()), [(1, "a|é".to_owned())], "{bytes:?}");
        }
    }

    #[test]
    fn another_encoding_is_named_as_the_cause() {
        assert_eq!([decode(b"\x7fELF\x02\0\0"), decode(b"a\0=\0")], [Err(NOT_TEXT), Err(NOT_TEXT)]);
        let mut report = Report::default();
        parse(&decode(b"# \xe9\na=\xe9").unwrap(), &mut report);
        let error = report.finish(None).unwrap_err().to_string();
        assert!(error.contains(&format!("line 2: {NOT_TEXT}")) && !error.contains("line 1"), "{error}");
    }
}
