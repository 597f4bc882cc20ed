//! Fills the placeholders of a config's headers, JSON bodies and pages.
//!
//! It takes one pass, so a value is never taken for a placeholder itself. Braces with anything else
//! in them stay as they are.

/// What stands for a placeholder.
pub(crate) enum Filling {
    Text(String),
    /// In JSON's notation.
    Number(String),
    /// There is no such value for this request.
    Absent,
}

/// Gives the filling for what is between the braces, or `None` if that is no placeholder.
pub(crate) type Values<'a> = &'a dyn Fn(&str) -> Option<Filling>;

/// `None` if a value is absent: the header is then left out.
pub(crate) fn header(template: &str, values: Values) -> Option<String> {
    let mut is_whole = true;
    let filled = fill(template, values, &mut |filling, out, _| match filling {
        Filling::Text(text) | Filling::Number(text) => {
            out.extend(text.chars().filter(|it| !it.is_control()));
        }
        Filling::Absent => is_whole = false,
    });
    is_whole.then_some(filled)
}

/// `template` is compact JSON. A string that is one numeric placeholder becomes a number.
pub(crate) fn json(template: &str, values: Values) -> String {
    fill(template, values, &mut |filling, out, rest| {
        let is_whole_value = out.ends_with('"')
            && !out.ends_with("\\\"")
            && rest.starts_with('"')
            && !rest.starts_with("\":");
        let bare = match &filling {
            Filling::Number(number) if is_whole_value => number,
            Filling::Absent if is_whole_value => "null",
            Filling::Absent => return,
            Filling::Text(text) | Filling::Number(text) => {
                let quoted = serde_json::Value::from(text.as_str()).to_string();
                return out.push_str(&quoted[1..quoted.len() - 1]);
            }
        };
        out.pop();
        out.push_str(bare);
        *rest = &rest[1..];
    })
}

pub(crate) fn html(template: &str, values: Values) -> String {
    fill(template, values, &mut |filling, out, _| {
        let (Filling::Text(text) | Filling::Number(text)) = filling else { return };
        for character in text.chars() {
            match character {
                '&' | '<' | '>' | '"' | '\'' => out.push_str(&format!("&#{};", character as u32)),
                _ => out.push(character),
            }
        }
    })
}

/// What may be meant as a placeholder, without the braces.
pub(crate) fn placeholders(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(|after| Some(split_name(after)?.0))
}

/// The word before a closing brace, and what follows that.
fn split_name(after_brace: &str) -> Option<(&str, &str)> {
    let is_word = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '-' | ':');
    let (name, rest) = after_brace.split_at(after_brace.find(|it| !is_word(it))?);
    Some((name, rest.strip_prefix('}')?))
}

/// `put` adds a filling to the text so far, and may take from the rest of the template.
fn fill(
    template: &str,
    values: Values,
    put: &mut dyn FnMut(Filling, &mut String, &mut &str),
) -> String {
    let (mut filled, mut rest) = (String::with_capacity(template.len() + 32), template);
    while let Some((before, after)) = rest.split_once('{') {
        filled.push_str(before);
        match split_name(after).and_then(|(name, after)| Some((values(name)?, after))) {
            Some((filling, after)) => {
                rest = after;
                put(filling, &mut filled, &mut rest);
            }
            None => {
                rest = after;
                filled.push('{');
            }
        }
    }
    filled + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(name: &str) -> Option<Filling> {
        match name {
            "text" => Some(Filling::Text("a\"<b>\n{number}".to_owned())),
            "number" => Some(Filling::Number("1.5".to_owned())),
            "absent" => Some(Filling::Absent),
            _ => None,
        }
    }

    #[test]
    fn a_value_stays_text_in_each_kind_of_template() {
        assert_eq!(json(r#"{"m":"{text}{other}"}"#, &values), r#"{"m":"a\"<b>\n{number}{other}"}"#);
        assert_eq!(html("p{a:b} {text}", &values), "p{a:b} a&#34;&#60;b&#62;\n{number}");
        assert_eq!(header("{text}", &values).unwrap(), "a\"<b>{number}");
    }

    #[test]
    fn only_a_whole_value_becomes_a_number() {
        let template =
            r#"{"{number}":["{number}","{number} s","\"{number}","{absent}","x{absent}"]}"#;
        assert_eq!(json(template, &values), r#"{"1.5":[1.5,"1.5 s","\"1.5",null,"x"]}"#);
    }

    #[test]
    fn a_header_with_an_absent_value_is_left_out() {
        assert_eq!(header("in {absent}", &values), None);
    }
}
