//! Regular expressions as Kafka takes them, in the syntax of RE2/J. The regex crate refuses some of those and reads
//! others differently, such as `[a&&b]` and `\<`, so each is rewritten in a form that has only one meaning.

use std::collections::BTreeSet;

use regex::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_REPEATS: u32 = 1000;
const NOTHING: &str = "[a&&b]";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "word",
    "xdigit",
];

/// What the names to be matched are made of. A class of all Unicode is large once compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alphabet {
    Ascii,
    Unicode,
}

/// Matches only a whole name. This is too slow for the reactor.
pub fn compile(pattern: &str, alphabet: Alphabet) -> Option<Regex> {
    let rewriter = Rewriter {
        rest: pattern,
        alphabet,
        out: String::new(),
        flags: Flags::default(),
        outer: Vec::new(),
        names: BTreeSet::new(),
        has_operand: false,
    };
    RegexBuilder::new(&format!(r"\A(?:{})\z", rewriter.run()?)).size_limit(MAX_COMPILED_BYTES).build().ok()
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    has_lines: bool,
    dot_takes_newline: bool,
}

/// Its methods give `None` for a malformed pattern.
struct Rewriter<'a> {
    rest: &'a str,
    alphabet: Alphabet,
    out: String,
    flags: Flags,
    /// Of each group that is open.
    outer: Vec<Flags>,
    names: BTreeSet<&'a str>,
    /// There is something to repeat.
    has_operand: bool,
}

impl<'a> Rewriter<'a> {
    fn run(mut self) -> Option<String> {
        let mut follows_repeat = false;
        while !self.rest.is_empty() {
            let (is_brace, repeat) = (self.rest.starts_with('{'), self.repeat());
            match repeat {
                Some((least, most)) => {
                    let is_sound = most.unwrap_or(least) <= MAX_REPEATS && most.is_none_or(|most| least <= most);
                    (is_sound && self.has_operand && !follows_repeat).then_some(())?;
                    // Laziness makes no difference to whether a whole name matches.
                    self.skip("?");
                    self.out += &format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default());
                }
                None => self.item()?,
            }
            // RE2/J does not let a literal brace be repeated either.
            follows_repeat = repeat.is_some() || is_brace;
        }
        self.outer.is_empty().then_some(self.out)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|first| self.rest = &self.rest[first.len_utf8()..])
    }

    /// Takes `end` too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    /// Takes a repetition, if one is next. A brace that starts none is a literal.
    fn repeat(&mut self) -> Option<(u32, Option<u32>)> {
        let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        if let Some((_, bounds)) = signs.into_iter().find(|(sign, _)| self.skip(sign)) {
            return Some(bounds);
        }
        let text = self.rest.strip_prefix('{')?;
        let (inside, after) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != ',')?);
        let number = |digits: &str| {
            let is_number = !digits.is_empty() && !digits.contains(',') && (digits == "0" || !digits.starts_with('0'));
            is_number.then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let bounds = match inside.split_once(',').unwrap_or((inside, inside)) {
            (least, "") => (number(least)?, None),
            (least, most) => (number(least)?, Some(number(most)?)),
        };
        self.rest = after.strip_prefix('}')?;
        Some(bounds)
    }

    fn item(&mut self) -> Option<()> {
        let anchors = [(r"\A", r"\A"), (r"\z", r"\z"), (r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)")];
        if let Some((_, anchor)) = anchors.into_iter().find(|(escape, _)| self.skip(escape)) {
            self.push_operand(anchor);
        } else if self.skip(r"\Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|c| self.push_class(&range(c.into(), c.into())));
        } else if self.starts_class_escape() {
            let class = self.class_escape()?;
            self.push_class(&class);
        } else if self.rest.starts_with(['(', ')', '|', '^', '$', '.', '[']) {
            self.operator()?;
        } else {
            let code = self.character()?;
            self.push_class(&range(code, code));
        }
        Some(())
    }

    fn operator(&mut self) -> Option<()> {
        match self.next()? {
            '(' => self.open()?,
            ')' => {
                self.flags = self.outer.pop()?;
                self.push_operand(")");
            }
            '|' => {
                self.out.push('|');
                self.has_operand = false;
            }
            '^' => self.push_operand(if self.flags.has_lines { "(?m:^)" } else { "^" }),
            '$' => self.push_operand(if self.flags.has_lines { "(?m:$)" } else { "$" }),
            '.' => self.push_class(if self.flags.dot_takes_newline { r"[\n[^\n]]" } else { r"[^\n]" }),
            _ => {
                let class = self.bracketed()?;
                self.push_class(&class);
            }
        }
        Some(())
    }

    fn push_operand(&mut self, operand: &str) {
        self.out += operand;
        self.has_operand = true;
    }

    fn push_class(&mut self, class: &str) {
        let flag = if self.flags.ignores_case { "i" } else { "" };
        let within = if self.alphabet == Alphabet::Ascii { "&&[:ascii:]" } else { "" };
        self.push_operand(&format!("(?{flag}:[{class}{within}])"));
    }

    /// After a `(`, which may also just set flags.
    fn open(&mut self) -> Option<()> {
        let outer = self.flags;
        if self.skip("?P<") || self.skip("?<") {
            let name = self.until(">")?;
            let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            (is_word && self.names.insert(name)).then_some(())?;
        } else if self.skip("?") {
            let (letters, rest) = self.rest.split_at(self.rest.find([':', ')'])?);
            let (on, off) = letters.split_once('-').filter(|(_, off)| !off.is_empty()).unwrap_or((letters, ""));
            for (letter, is_on) in on.chars().map(|c| (c, true)).chain(off.chars().map(|c| (c, false))) {
                match letter {
                    'i' => self.flags.ignores_case = is_on,
                    'm' => self.flags.has_lines = is_on,
                    's' => self.flags.dot_takes_newline = is_on,
                    'U' => {}
                    _ => return None,
                }
            }
            self.rest = rest;
            if self.next()? == ')' {
                return Some(());
            }
        }
        self.outer.push(outer);
        self.out += "(?:";
        self.has_operand = false;
        Some(())
    }

    /// After a `[`.
    fn bracketed(&mut self) -> Option<String> {
        let (negation, mut items) = (if self.skip("^") { "^" } else { "" }, String::new());
        while items.is_empty() || !self.skip("]") {
            if self.rest.starts_with("[:") && self.rest.contains(":]") {
                let name = self.until(":]")?.strip_prefix("[:")?;
                POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)).then_some(())?;
                items += &format!("[:{name}:]");
            } else if self.starts_class_escape() {
                items += &self.class_escape()?;
            } else {
                let low = self.character()?;
                let high = if !self.rest.starts_with("-]") && self.skip("-") { self.character()? } else { low };
                items += &(low <= high).then(|| range(low, high))?;
            }
        }
        Some(format!("[{negation}{items}]"))
    }

    fn starts_class_escape(&self) -> bool {
        self.rest.strip_prefix('\\').is_some_and(|rest| rest.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'p', 'P']))
    }

    fn class_escape(&mut self) -> Option<String> {
        self.skip("\\");
        let letter = self.next()?;
        let mut is_negated = letter.is_ascii_uppercase();
        let class = match letter.to_ascii_lowercase() {
            'd' => "0-9".into(),
            's' => r"\t\n\f\r ".into(),
            'w' => "0-9A-Za-z_".into(),
            _ if self.skip("{") => {
                is_negated ^= self.skip("^");
                property(self.until("}")?)?
            }
            _ => property(&self.next()?.to_string())?,
        };
        Some(format!("[{}{class}]", if is_negated { "^" } else { "" }))
    }

    /// A plain or an escaped one.
    fn character(&mut self) -> Option<u32> {
        if !self.skip("\\") {
            return self.next().map(u32::from);
        }
        let octal = self.rest.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
        // One digit alone would refer to a group.
        if octal > 1 || self.rest.starts_with('0') {
            return self.number(octal, 8);
        }
        match self.next()? {
            'x' if self.skip("{") => {
                let code = self.number(self.rest.find('}')?, 16).filter(|&code| code <= char::MAX.into());
                self.skip("}");
                code
            }
            'x' => self.number(2, 16),
            'a' => Some(7),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            other => (!other.is_ascii_alphanumeric()).then_some(other.into()),
        }
    }

    fn number(&mut self, len: usize, radix: u32) -> Option<u32> {
        let (digits, rest) = self.rest.split_at_checked(len).filter(|(digits, _)| !digits.starts_with('+'))?;
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok()
    }
}

/// Surrogates can be named, but no name has one.
fn range(low: u32, high: u32) -> String {
    let (low, high) = (char::from_u32(low).unwrap_or('\u{e000}'), char::from_u32(high).unwrap_or('\u{d7ff}'));
    if low <= high { format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(low), u32::from(high)) } else { NOTHING.into() }
}

/// A general category or a script. The regex crate then checks that it exists.
fn property(name: &str) -> Option<String> {
    let is_name =
        name.starts_with(|c: char| c.is_ascii_uppercase()) && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    is_name.then(|| match name {
        "Any" => r"\p{Any}".into(),
        "Cs" => NOTHING.into(),
        _ if name.len() <= 2 && name != "Yi" => format!(r"\p{{gc={name}}}"),
        _ => format!(r"\p{{sc={name}}}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_re2() {
        let cases = [
            ("a|ab", "ab", "abc"),
            ("(^a.*)|(^b)", "abc", "bc"),
            (r"\Qa.b\E-\d+", "a.b-12", "axb-12"),
            (r"\Qab\E+\Q(", "abb(", "abab("),
            (r"\\Q|x", "x", "Q"),
            ("a{,2}{x}{01}{", "a{,2}{x}{01}{", "a"),
            ("a{2}b{1,}?c{0,1}", "aabb", "abb"),
            (r"\141\0?\x62\x{00063}", "abc", "141"),
            (r"\<a\>\_", "<a>_", "a_"),
            ("[a&&b][[x][a~~b]", "&[~", "cxa"),
            (r"[\w-.]+[]-]", "a-.]", "a+]"),
            ("[+--][^[:^alpha:]]", ",a", ",1"),
            (r"(?ii)a(?-i)b(?)(?i:c)d", "AbCd", "AbCD"),
            (r"(?P<1>a)(?<b>b(?i)|c)d", "aCd", "aCD"),
            (r"\pL\p{^Lu}\P{Greek}[\p{Cs}\x{d800}a]", "Abca", "ABca"),
            (r"[^.]{1,1000}\b", "abc", "a.c"),
        ];
        for (pattern, matched, other) in cases {
            for alphabet in [Alphabet::Ascii, Alphabet::Unicode] {
                let regex = compile(pattern, alphabet).unwrap_or_else(|| panic!("{pattern} is refused"));
                assert!(regex.is_match(matched) && !regex.is_match(other), "{pattern}");
            }
        }
        assert!(compile(r"\pL{1,249}", Alphabet::Ascii).unwrap().is_match("abc"));
        let is_match = |pattern, id| compile(pattern, Alphabet::Unicode).unwrap().is_match(id);
        assert!(is_match("a.[é]", "aüé") && is_match("(?i)É", "é") && !is_match(r"\w", "é"));
    }

    #[test]
    fn malformed_and_huge_patterns_are_refused() {
        let malformed = r"a)|(b [ [] [b-a] [[:x:]] a\ (a)\1 \8 \e \C \x1 \x{110000} \p{letter} \u0061 * a** a*+ a{+ (*) a{1001}
            a{2,1} (?x)a (?-)a (?=a) (?P<a>)(?P<a>) ((a{1000}){1000}){1000}";
        for pattern in malformed.split_whitespace() {
            assert!(compile(pattern, Alphabet::Ascii).is_none(), "{pattern}");
        }
    }
}
