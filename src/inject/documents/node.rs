//! A value in a document.

use serde_json::Value;

#[derive(Clone)]
pub enum Node {
    /// A scalar with no quotes. It is written back as it is, so its type stays for Kubernetes to decide.
    Plain(String),
    /// A scalar that is a string whatever it looks like.
    Text(String),
    /// A scalar with one of YAML's own tags, such as `binary`.
    Tagged {
        tag: Box<str>,
        text: Box<str>,
    },
    List(Vec<Node>),
    /// The keys are scalars, and each comes once.
    Table(Vec<(Node, Node)>),
}

static NULL: Node = Node::Plain(String::new());

impl Node {
    /// Makes a table of those values that are not null, if there are any.
    pub fn table_of<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Node>)>) -> Option<Node> {
        let given = entries.into_iter().filter_map(|(key, value)| Some((Node::Text(key.to_owned()), value?)));
        let entries: Vec<_> = given.filter(|(_, value)| !value.is_null()).collect();
        (!entries.is_empty()).then_some(Node::Table(entries))
    }

    /// What is missing is null.
    pub fn get(&self, key: &str) -> &Node {
        let Node::Table(entries) = self else { return &NULL };
        entries.iter().find(|(it, _)| it.text() == Some(key)).map_or(&NULL, |(_, value)| value)
    }

    /// Follows keys that are joined by dots.
    pub fn at(&self, path: &str) -> &Node {
        path.split('.').fold(self, Node::get)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Node::Table(entries) = self else { return None };
        entries.iter_mut().find(|(it, _)| it.text() == Some(key)).map(|(_, value)| value)
    }

    pub fn items(&self) -> &[Node] {
        if let Node::List(items) = self { items } else { &[] }
    }

    pub fn items_mut(&mut self, key: &str) -> &mut [Node] {
        if let Some(Node::List(items)) = self.get_mut(key) { items } else { &mut [] }
    }

    /// Sets a key of this table.
    pub fn set(&mut self, key: &str, value: impl Into<Node>) {
        if let Some(old) = self.get_mut(key) {
            *old = value.into();
        } else if let Node::Table(entries) = self {
            entries.push((Node::Text(key.to_owned()), value.into()));
        }
    }

    /// Adds to the list under a key of this table, which is made if there is none.
    pub fn push(&mut self, key: &str, item: impl Into<Node>) {
        match self.get_mut(key) {
            Some(Node::List(items)) => items.push(item.into()),
            _ => self.set(key, Node::List(vec![item.into()])),
        }
    }

    pub fn is_null(&self) -> bool {
        match self {
            Node::Plain(text) => matches!(&**text, "" | "~" | "null" | "Null" | "NULL"),
            Node::Tagged { tag, .. } => &**tag == "null",
            Node::Text(_) | Node::List(_) | Node::Table(_) => false,
        }
    }

    /// The text of any scalar but null.
    pub fn text(&self) -> Option<&str> {
        match self {
            _ if self.is_null() => None,
            Node::Plain(text) | Node::Text(text) => Some(text),
            Node::Tagged { text, .. } => Some(text),
            Node::List(_) | Node::Table(_) => None,
        }
    }

    /// Kubernetes reads YAML 1.1, which has these words for true.
    pub fn is_true(&self) -> bool {
        self.unquoted().is_some_and(|text| ["true", "yes", "y", "on"].iter().any(|it| text.eq_ignore_ascii_case(it)))
    }

    /// In YAML 1.1 a leading zero means octal. Kubernetes also takes a float that is whole.
    pub fn integer(&self) -> Option<i64> {
        let text = self.unquoted()?.replace('_', "");
        let in_radix = |(prefix, radix)| i64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
        let whole = || text.parse::<f64>().ok().filter(|number| number.fract() == 0.0).map(|number| number as i64);
        [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter().find_map(in_radix).or_else(whole)
    }

    fn unquoted(&self) -> Option<&str> {
        self.text().filter(|_| !matches!(self, Node::Text(_)))
    }

    /// This is exact only for what was JSON to begin with.
    pub fn to_json(&self) -> Value {
        match self {
            Node::Plain(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
            Node::Text(_) | Node::Tagged { .. } => self.text().into(),
            Node::List(items) => items.iter().map(Node::to_json).collect(),
            Node::Table(entries) => {
                entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value.to_json())).collect()
            }
        }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        match value {
            Value::Null | Value::Bool(_) | Value::Number(_) => Node::Plain(value.to_string()),
            Value::String(text) => Node::Text(text),
            Value::Array(items) => Node::List(items.into_iter().map(Node::from).collect()),
            Value::Object(entries) => {
                Node::Table(entries.into_iter().map(|(key, value)| (Node::Text(key), value.into())).collect())
            }
        }
    }
}
