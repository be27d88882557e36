//! Kubernetes' own spellings: quantities, label selectors, taints and tolerations.

use std::cmp::Ordering;

use crate::base::{ParseError, Parsed, Result};
use crate::model::{
    Amount, CPU, HOSTNAME_LABEL, LARGEST_AMOUNT, LabelTest, Labels, MILLI, PodSet, Pods, Request, Requests, Taint,
    Toleration, is_gpu_resource,
};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{number, word};

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.0),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

pub(super) fn at<'a>(setting: &'a Setting, path: &[&str]) -> Option<&'a Setting> {
    path.iter().try_fold(setting, |table, key| table.get(key))
}

pub(super) fn text_at(setting: &Setting, path: &[&str]) -> Result<Option<String>> {
    at(setting, path).map(Setting::as_text).transpose()
}

/// `9`, `1.5`, `500m`, `36Gi` or `2e3`.
pub fn quantity(text: &str) -> Parsed<f64> {
    let with_suffix = SUFFIXES.iter().find_map(|&(suffix, factor)| Some((text.trim().strip_suffix(suffix)?, factor)));
    let (digits, factor) = with_suffix.unwrap_or((text.trim(), 1.0));
    match number(digits) {
        Some(number) if number >= 0.0 => Ok(number * factor),
        Some(_) => {
            Err(ParseError::not_a("0 or more", text, "Kueue refuses a negative amount: write one such as 0, 4 or 36Gi"))
        }
        None => Err(ParseError::not_a("a quantity", text, "write one such as 4, 500m or 36Gi")),
    }
}

/// Rounded up, as Kueue does.
pub fn amount(resource: &str, text: &str) -> Parsed<Amount> {
    let exact = quantity(text)? * if resource == CPU { MILLI as f64 } else { 1.0 };
    if is_gpu_resource(resource) && exact.fract() != 0.0 {
        return Err(ParseError::not_a("a whole number", text, "Kubernetes divides a GPU only by MIG or time-slicing"));
    }
    // A decimal fraction such as 0.007 is a hair off in binary.
    let whole = if (exact - exact.round()).abs() < 1e-6 { exact.round() } else { exact.ceil() };
    Ok((whole as Amount).min(LARGEST_AMOUNT))
}

pub fn write_amount(resource: &str, amount: Amount) -> String {
    let binary =
        [("Ti", 40), ("Gi", 30), ("Mi", 20)].into_iter().find(|(_, power)| amount > 0 && amount % (1 << power) == 0);
    match (resource, binary) {
        (CPU, _) if amount % MILLI == 0 => (amount / MILLI).to_string(),
        (CPU, _) => format!("{amount}m"),
        (_, Some((suffix, power))) => format!("{}{suffix}", amount >> power),
        _ => amount.to_string(),
    }
}

pub fn amounts(table: Option<&Setting>) -> Result<Requests> {
    table.map(Fields::of).transpose()?;
    let entries = table.into_iter().flat_map(Setting::entries);
    entries.map(|entry| Ok((entry.key.clone(), entry.parse(|text| amount(&entry.key, text))?))).collect()
}

pub fn labels(table: Option<&Setting>) -> Result<Labels> {
    table.map(Fields::of).transpose()?;
    table.into_iter().flat_map(Setting::entries).map(|entry| Ok((entry.key.clone(), entry.as_text()?))).collect()
}

/// A label selector, or one of a node affinity's terms.
pub fn label_tests(selector: &Setting) -> Result<Vec<LabelTest>> {
    let mut fields = Fields::of(selector)?;
    let mut tests: Vec<_> = labels(fields.get("matchLabels"))?.iter().map(LabelTest::equals).collect();
    for expression in fields.list("matchExpressions")?.iter().chain(fields.list("matchFields")?) {
        let mut fields = Fields::of(expression)?;
        let operators = [
            ("In", (true, false, None)),
            ("NotIn", (true, true, None)),
            ("Exists", (false, false, None)),
            ("DoesNotExist", (false, true, None)),
            ("Gt", (true, false, Some(Ordering::Greater))),
            ("Lt", (true, false, Some(Ordering::Less))),
        ];
        let (has_values, is_negated, order) = fields.require("operator", "In", |text| word(text, &operators))?;
        let values =
            fields.get("values").into_iter().flat_map(Setting::items).map(Setting::as_text).collect::<Result<_>>()?;
        let key = fields.require("key", "team", |text| {
            Ok(if text == "metadata.name" { HOSTNAME_LABEL } else { text }.to_owned())
        })?;
        tests.push(LabelTest { key, values: has_values.then_some(values), is_negated, order });
        fields.finish()?;
    }
    fields.finish().map(|()| tests)
}

pub fn taints(list: Option<&Setting>) -> Result<Vec<Taint>> {
    let mut taints = Vec::new();
    for taint in list.into_iter().flat_map(Setting::items) {
        let mut fields = Fields::of(taint)?;
        fields.ignore(&["timeAdded"]);
        let effects = ["NoSchedule", "NoExecute", "PreferNoSchedule"].map(|effect| (effect, effect));
        let effect = fields.require("effect", "NoSchedule", |text| word(text, &effects))?;
        let key = fields.require("key", "spot", |text| Ok(text.to_owned()))?;
        let taint = Taint { key, value: fields.text("value")?.unwrap_or_default(), effect: effect.into() };
        taints.extend((effect != "PreferNoSchedule").then_some(taint));
        fields.finish()?;
    }
    Ok(taints)
}

pub fn tolerations(list: Option<&Setting>) -> Result<Vec<Toleration>> {
    let toleration = |setting: &Setting| {
        let mut fields = Fields::of(setting)?;
        fields.ignore(&["tolerationSeconds"]);
        let compares =
            fields.parse("operator", |text| word(text, &[("Equal", true), ("", true), ("Exists", false)]))?;
        let value = Some(fields.text("value")?.unwrap_or_default()).filter(|_| compares.unwrap_or(true));
        let mut part = |key| Ok(fields.text(key)?.filter(|text| !text.is_empty()));
        let toleration = Toleration { key: part("key")?, effect: part("effect")?, value };
        fields.finish().map(|()| toleration)
    };
    list.into_iter().flat_map(Setting::items).map(toleration).collect()
}

/// What a manifest asks for, a word for each part.
pub fn describe(request: &Request, pods: &Pods) -> Vec<String> {
    let of_set = |set: &PodSet| {
        let amounts = set.requests.iter().map(|(name, amount)| format!("{name}={}", write_amount(name, *amount)));
        let others = [
            (set.count > 1).then(|| format!("parallelism={}", set.count)),
            (!set.node_terms.is_empty()).then(|| "nodeSelector".into()),
        ];
        amounts.chain(others.into_iter().flatten()).collect::<Vec<_>>()
    };
    let mut words = pods.sets.iter().map(of_set).collect::<Vec<_>>().join(&"+".to_owned());
    words.extend(request.qos.as_ref().map(|class| format!("priority-class={class}")));
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MEMORY;

    #[test]
    fn quantities_follow_the_kubernetes_api() {
        let cpus = ["9", "1.5", "500m", "0.007", "100u", "2e3"].map(|text| amount(CPU, text).unwrap());
        assert_eq!(cpus, [9000, 1500, 500, 7, 1, 2_000_000]);
        let bytes = ["36Gi", "129M", "129e6", "1.5Ki", "400m"].map(|text| amount(MEMORY, text).unwrap());
        assert_eq!(bytes, [36 << 30, 129_000_000, 129_000_000, 1536, 1]);
        assert!(["-1", "4GB", "nan", "inf", "", "1K"].iter().all(|text| quantity(text).is_err()));
    }
}
