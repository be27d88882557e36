//! The `Kueue` object of OpenShift's operator, as the Configuration that the operator writes from it.

use super::words::text_at;
use crate::base::Result;
use crate::settings::toml_settings::parse_value;
use crate::settings::tree::Setting;

pub(super) const GROUP: &str = "kueue.openshift.io";

pub(super) fn configuration(object: &Setting) -> Result<Setting> {
    let says = |path: &[&str], word: &str| -> Result<bool> {
        Ok(text_at(object, &[&["spec", "config"], path].concat())?.is_some_and(|text| text.eq_ignore_ascii_case(word)))
    };
    let waits_for_pods = says(&["gangScheduling", "policy"], "ByWorkload")?;
    let is_sequential = says(&["gangScheduling", "byWorkload", "admission"], "Sequential")?;
    let settings = [
        ("manageJobsWithoutQueueName", says(&["workloadManagement", "labelPolicy"], "None")?.to_string()),
        ("managedJobsNamespaceSelector", format!(r#"{{ matchLabels = {{ "{GROUP}/managed" = "true" }} }}"#)),
        ("fairSharing", format!("{{ enable = {} }}", says(&["preemption", "preemptionPolicy"], "FairSharing")?)),
        (
            "waitForPodsReady",
            format!(r#"{{ enable = {waits_for_pods}, timeout = "5m", blockAdmission = {is_sequential} }}"#),
        ),
    ];
    let entry =
        |(key, text): (&str, String)| Ok(Setting::new(key, parse_value(&text, &object.origin)?, &object.origin));
    Ok(Setting::table("kueue", settings.into_iter().map(entry).collect::<Result<_>>()?, &object.origin))
}
