//! The names of units, such as `postgresql@15-main.service`.

use std::fmt;

const LONGEST: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnitName {
    pub prefix: String,
    /// What follows the `@`, which is empty in a template.
    pub instance: Option<String>,
    /// The type, such as `service`.
    pub suffix: String,
}

impl UnitName {
    pub fn parse(text: &str) -> Option<Self> {
        let (stem, suffix) = text.rsplit_once('.')?;
        let (prefix, instance) = stem.split_once('@').map_or((stem, None), |(prefix, rest)| (prefix, Some(rest)));
        let is_valid = !prefix.is_empty()
            && text.len() <= LONGEST
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c));
        is_valid.then(|| Self { prefix: prefix.into(), instance: instance.map(Into::into), suffix: suffix.into() })
    }

    pub fn is_template(&self) -> bool {
        self.instance.as_deref() == Some("")
    }

    pub fn template(&self) -> Option<Self> {
        self.instance.as_ref().filter(|instance| !instance.is_empty()).map(|_| self.with_instance(""))
    }

    pub fn with_instance(&self, instance: &str) -> Self {
        Self { instance: Some(instance.to_owned()), ..self.clone() }
    }

    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self { suffix: suffix.to_owned(), ..self.clone() }
    }

    /// The name without its type.
    pub fn stem(&self) -> String {
        self.instance.as_ref().map_or_else(|| self.prefix.clone(), |instance| format!("{}@{instance}", self.prefix))
    }

    pub fn process(&self) -> String {
        valid_name(&self.stem())
    }

    /// The names whose drop-ins apply, the most specific first: its own, its template's, and those of its prefixes.
    pub fn drop_in_names(&self) -> Vec<Self> {
        let dashes = self.prefix.rmatch_indices('-').map(|(at, _)| at).filter(|at| *at > 0);
        let shorter: Vec<_> = dashes.map(|at| Self { prefix: self.prefix[..=at].to_owned(), ..self.clone() }).collect();
        let mut names = vec![self.clone()];
        names.extend(self.template());
        names.extend(shorter.iter().map(|name| Self { instance: None, ..name.clone() }));
        names.extend(shorter.iter().filter_map(|name| Some([name.clone(), name.template()?])).flatten());
        names
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.stem(), self.suffix)
    }
}

/// Returns the nearest text that dacapo takes as a name.
pub fn valid_name(text: &str) -> String {
    const LONGEST_NAME: usize = 128;
    let name = text.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "-");
    let name = if name.starts_with(|c: char| c.is_ascii_alphanumeric()) { name } else { format!("unit{name}") };
    name.chars().take(LONGEST_NAME).collect()
}

/// Undoes `systemd-escape`, which writes `/` as `-` and other characters as `\xNN`.
pub fn unescape(text: &str) -> Option<String> {
    let text = text.replace('-', "/");
    let mut parts = text.split('\\');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.strip_prefix('x')?.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok().filter(|byte| *byte != 0)?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}
