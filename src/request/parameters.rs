//! The parameters of a header such as Content-Type or Content-Disposition (RFC 9110, 5.6.6).

/// A header value like `form-data; name="email"`.
pub(super) struct Parameterized<'a> {
    pub kind: &'a [u8],
    parameters: Vec<Parameter<'a>>,
}

pub(super) struct Parameter<'a> {
    name: &'a [u8],
    pub value: Vec<u8>,
    is_quoted: bool,
}

/// Parsers differ on what the header says.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

impl<'a> Parameterized<'a> {
    pub(super) fn parse(header: &'a [u8]) -> Result<Self, Malformed> {
        let (kind, mut rest) = bare(header, b";")?;
        let mut parameters = Vec::new();
        while let [b';', item @ ..] = rest {
            let (name, after) = bare(item, b";=")?;
            // Clients do send `application/json; utf-8`, and a final semicolon.
            let [b'=', text @ ..] = after else {
                rest = after;
                continue;
            };
            let text = text.trim_ascii_start();
            let (value, after) = match text {
                [b'"', text @ ..] => quoted(text)?,
                _ => bare(text, b";").map(|(value, after)| (value.to_vec(), after))?,
            };
            parameters.push(Parameter { name, value, is_quoted: text.starts_with(b"\"") });
            rest = after.trim_ascii_start();
        }
        if rest.is_empty() { Ok(Self { kind, parameters }) } else { Err(Malformed) }
    }

    /// A parameter, unless it has two values or comes as `name*`, which only some parsers decode.
    pub(super) fn get(&self, name: &str) -> Result<Option<&Parameter<'a>>, Malformed> {
        let mut found: Option<&Parameter> = None;
        for parameter in &self.parameters {
            match crate::headers::strip_prefix_ignore_case(parameter.name, name) {
                Some([]) if found.is_none_or(|it| it.value == parameter.value) => {
                    found = Some(parameter);
                }
                Some([] | [b'*', ..]) => return Err(Malformed),
                _ => {}
            }
        }
        Ok(found)
    }
}

impl Parameter<'_> {
    /// The value to a parser that ends it at the first byte which needed quotes.
    pub(super) fn shortest(&self) -> &[u8] {
        let is_token =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        match self.value.iter().position(|byte| !is_token(byte)) {
            Some(end) if end > 0 && !self.is_quoted => &self.value[..end],
            _ => &self.value,
        }
    }
}

/// The text before any of `ends`, and what follows it.
fn bare<'a>(text: &'a [u8], ends: &[u8]) -> Result<(&'a [u8], &'a [u8]), Malformed> {
    let end = text.iter().position(|byte| ends.contains(byte)).unwrap_or(text.len());
    let (bare, rest) = text.split_at(end);
    if bare.contains(&b'"') { Err(Malformed) } else { Ok((bare.trim_ascii(), rest)) }
}

/// The text before the closing quote, unescaped, and what follows that quote.
fn quoted(mut text: &[u8]) -> Result<(Vec<u8>, &[u8]), Malformed> {
    let mut value = Vec::new();
    loop {
        match text {
            [] => return Err(Malformed),
            [b'"', rest @ ..] => return Ok((value, rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                value.push(*byte);
                text = rest;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(header: &str) -> Result<Option<Vec<u8>>, Malformed> {
        Ok(Parameterized::parse(header.as_bytes())?.get("name")?.map(|it| it.value.clone()))
    }

    #[test]
    fn a_quoted_value_hides_its_separators() {
        for header in [
            "form-data; name=email",
            r#"form-data;NAME="em\ail" ;"#,
            r#"form-data; note="a; name=b"; name="email"; filename*=utf-8''a"#,
            r#"form-data; note="\"; name=b"; flag; name=email; name="email""#,
        ] {
            assert_eq!(name(header), Ok(Some(b"email".to_vec())), "{header}");
        }
    }

    #[test]
    fn what_parsers_differ_on_is_malformed() {
        for header in [
            r#"form-data; name="email"#,
            r#"form-data; name="a"email"#,
            r#"form-data; note=a"; name="email""#,
            "form-data; name=a; name=email",
            "form-data; name*=utf-8''email",
            "form-data; name*0=em; name*1=ail",
        ] {
            assert_eq!(name(header), Err(Malformed), "{header}");
        }
    }
}
