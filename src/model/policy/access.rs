//! Lists of who is let in.

#[derive(Clone, Debug, Default)]
pub enum Access {
    #[default]
    All,
    Only(Vec<String>),
    Except(Vec<String>),
}

impl Access {
    /// Whether something that goes by any of these names is let in.
    pub fn admits<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        let mut listed = |list: &[String]| names.any(|name| list.iter().any(|entry| entry.eq_ignore_ascii_case(name)));
        match self {
            Self::All => true,
            Self::Only(list) => listed(list),
            Self::Except(list) => !listed(list),
        }
    }
}
