//! Modules use only those before them, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::support::repository;

/// The children of a module, each of which may use only those before it.
const ORDERS: [(&str, &str); 2] = [
    (
        "",
        "base model alloc sched workload engine analysis io settings formats scenario store host study live report cli library",
    ),
    ("sched::slurm", "state rules observe driver plain fast"),
];
const FORBIDDEN: [(&str, &str); 5] = [
    ("formats", "sched"),
    ("formats", "workload"),
    ("formats", "engine"),
    ("formats", "analysis"),
    ("sched::slurm::fast", "sched::slurm::plain"),
];

type Module = Vec<String>;

#[derive(Default)]
struct Imports {
    private: Vec<Module>,
    exported: Vec<Module>,
}

fn path(text: &str) -> Module {
    text.split("::").map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
}

/// The paths of one `use`, from the crate's root. rustfmt leaves at most one level of braces in ours.
fn paths_in(module: &Module, statement: &str) -> Vec<Module> {
    let (prefix, names) = statement.trim_end_matches('}').split_once('{').unwrap_or(("", statement));
    let from_root = |name: &str| {
        let (mut whole, written) = (module.clone(), path(&format!("{prefix}{}", name.split(" as ").next().unwrap())));
        if !matches!(written.first()?.as_str(), "crate" | "self" | "super") {
            return None;
        }
        for name in written {
            match name.as_str() {
                "crate" => whole.clear(),
                "super" => _ = whole.pop(),
                "self" => {}
                _ => whole.push(name),
            }
        }
        Some(whole)
    };
    names.split(',').filter(|name| !name.trim().is_empty()).filter_map(from_root).collect()
}

fn read_folder(folder: &Path, module: &Module, all: &mut BTreeMap<Module, Imports>) {
    for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_string_lossy().into_owned();
        let inner = if name == "mod" || name == "lib" { module.clone() } else { [module.clone(), vec![name]].concat() };
        if file.is_dir() {
            read_folder(&file, &inner, all);
        } else if file.extension().is_some_and(|ending| ending == "rs") && inner != ["main"] {
            let (text, imports) = (fs::read_to_string(&file).unwrap(), all.entry(inner.clone()).or_default());
            for (keyword, paths) in [("\nuse ", &mut imports.private), ("\npub use ", &mut imports.exported)] {
                paths.extend(
                    text.split(keyword).skip(1).flat_map(|rest| paths_in(&inner, rest.split(';').next().unwrap())),
                );
            }
        }
    }
}

/// The file that defines what a path names, through any re-exports.
fn file_of(item: &Module, all: &BTreeMap<Module, Imports>) -> Module {
    let length = (0..=item.len()).rfind(|&length| all.contains_key(&item[..length])).unwrap();
    let exported = all[&item[..length]].exported.iter().find(|exported| exported.last() == item.get(length));
    exported.map_or_else(|| item[..length].to_vec(), |exported| file_of(exported, all))
}

fn imports_by_file() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut all = BTreeMap::new();
    read_folder(&repository().join("src"), &Vec::new(), &mut all);
    let files = |(module, imports): (&Module, &Imports)| {
        (module.clone(), imports.private.iter().map(|item| file_of(item, &all)).filter(|file| file != module).collect())
    };
    all.iter().map(files).collect()
}

#[test]
fn a_module_uses_only_those_before_it() {
    let imports = imports_by_file();
    assert!(imports[&path("sched::slurm::plain")].contains(&path("sched::slurm::rules::controller")));
    for (file, used) in imports.iter().flat_map(|(file, used)| used.iter().map(move |used| (file, used))) {
        for (parent, order) in ORDERS.map(|(parent, order)| (path(parent), order)) {
            let place = |module: &Module| {
                let name = module.strip_prefix(&parent[..])?.first()?;
                Some(
                    order
                        .split(' ')
                        .position(|known| known == name)
                        .unwrap_or_else(|| panic!("{name} has no place in the order")),
                )
            };
            assert!(place(file).zip(place(used)).is_none_or(|(file, used)| used <= file), "{file:?} uses {used:?}");
        }
        let is_forbidden = |&(user, module): &_| file.starts_with(&path(user)) && used.starts_with(&path(module));
        assert!(!FORBIDDEN.iter().any(is_forbidden), "{file:?} uses {used:?}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports_by_file();
    // Take away files that use none of those left, until only circles and what leads to them remain.
    while let Some(file) = left.keys().find(|file| left[*file].iter().all(|used| !left.contains_key(used))).cloned() {
        left.remove(&file);
    }
    assert!(left.is_empty(), "{:?}", left.keys().map(|file| file.join("/")).collect::<Vec<_>>());
}
