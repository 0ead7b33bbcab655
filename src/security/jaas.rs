//! The value of `sasl.jaas.config`: `Module flag name=value ...;`. No error quotes it, since it holds passwords.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Result, bail, ensure};

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Default)]
pub struct Jaas {
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

impl Jaas {
    pub fn parse(text: &str) -> Result<Self> {
        let tokens = tokens(text)?;
        let Some((Token::End, entry)) = tokens.split_last() else { bail!("it must end with a semicolon") };
        ensure!(!entry.contains(&Token::End), "it must hold exactly one login module");
        let [Token::Text(module), Token::Text(flag), options @ ..] = entry else {
            bail!("it must start with a login module and a flag such as `required`");
        };
        ensure!(FLAGS.iter().any(|known| known.eq_ignore_ascii_case(flag)), "`required` must follow the login module");
        let option = |(index, tokens): (usize, &[Token])| match tokens {
            [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.clone(), value.clone())),
            _ => bail!("option {} must be written as name=\"value\"", index + 1),
        };
        Ok(Self { module: module.clone(), options: options.chunks(3).enumerate().map(option).collect::<Result<_>>()? })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn options_after<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.options.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
    }
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    let (mut tokens, mut chars) = (Vec::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(c, &mut chars)?)),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().is_some_and(|c| c != '*' || chars.next_if_eq(&'/').is_none()) {}
            }
            '/' => while chars.next().is_some_and(|c| c != '\n') {},
            _ if c.is_whitespace() => {}
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(|&c| !c.is_whitespace() && !"=;\"'".contains(c)));
                tokens.push(Token::Text(std::iter::once(c).chain(rest).collect()));
            }
        }
    }
    Ok(tokens)
}

fn quoted(quote: char, chars: &mut Peekable<Chars<'_>>) -> Result<String> {
    let mut text = String::new();
    while let Some(c) = chars.next() {
        if c == quote {
            return Ok(text);
        }
        text.push(match (c == '\\').then(|| chars.next()).flatten() {
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            escaped => escaped.unwrap_or(c),
        });
    }
    bail!("a quote is not closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_bare_or_quoted_and_comments_are_skipped() {
        let text = "a.Module Required /* x=1 **/ user_a = \"p;=\\\"w\" // y=2\n user_b='' \"user_c@d\"=bare-1 ;";
        let jaas = Jaas::parse(text).unwrap();
        assert_eq!((jaas.module.as_str(), jaas.options.len()), ("a.Module", 3));
        assert_eq!(jaas.options_after("user_").collect::<Vec<_>>(), [("a", "p;=\"w"), ("b", ""), ("c@d", "bare-1")]);
    }

    #[test]
    fn a_mistake_is_named_without_quoting_the_text() {
        for (text, expected) in [
            ("M required a=\"hunter2\"", "semicolon"),
            ("M required a=\"hunter2;", "not closed"),
            ("M hunter2 a=b;", "must follow"),
            ("M required a=b hunter2;", "option 2"),
            ("M required; N required a=hunter2;", "exactly one"),
            (";", "must start"),
        ] {
            let error = Jaas::parse(text).err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
