//! What `validate` adds to the settings of a twin.

use crate::analysis::{Evidence, Measure};
use crate::base::{Origin, SimTime};
use crate::io::Dates;
use crate::model::Site;
use crate::settings::tree::{Setting, Value};

/// Settings that join those of the files, where a list is added to and not replaced.
pub struct Additions(pub(super) Vec<Setting>);

impl Additions {
    /// `None` if the evidence adds nothing.
    pub fn of(evidence: &Evidence, site: &Site) -> Option<Self> {
        let origin = Origin::named("the recording");
        let table = |pairs: &[(&str, &str)]| {
            Setting::table("", pairs.iter().map(|(key, text)| Setting::text(key, text, &origin)).collect(), &origin)
        };
        let date = |time: SimTime| Dates::default().write(time.0, "%Y-%m-%dT%H:%M:%SZ");
        let outages = evidence.absences.iter().map(|absence| {
            let names: Vec<_> = absence.nodes.iter().map(|&node| site.cluster.nodes[node].name.as_str()).collect();
            table(&[
                ("nodes", &names.join(",")),
                ("from", &date(absence.during.start)),
                ("until", &date(absence.during.end)),
                ("state", "drain"),
            ])
        });
        let caps = evidence.caps.iter().map(|cap| match cap.measure {
            Measure::Jobs => table(&[("user", &cap.user), ("GrpJobs", &cap.most.to_string())]),
            Measure::Gpus => table(&[("user", &cap.user), ("GrpTRES", &format!("gres/gpu={}", cap.most))]),
        });
        let exceptions = evidence.exceptions.iter().map(|id| Setting::text("", id, &origin));
        let delays = evidence.epilog.map(|time| table(&[("epilog", &format!("{}s", time.0))]));
        let lists = [
            ("delay", delays.into_iter().collect()),
            ("outage", outages.collect::<Vec<_>>()),
            ("cap", caps.collect()),
            ("exempt_jobs", exceptions.collect()),
        ]
        .into_iter()
        .filter(|(_, list)| !list.is_empty());
        let settings: Vec<_> = lists.map(|(key, list)| Setting::new(key, Value::List(list), &origin)).collect();
        (!settings.is_empty()).then_some(Self(settings))
    }

    pub(super) fn add_to(&self, tree: &mut Setting) {
        for list in &self.0 {
            let earlier = tree.get(&list.key).into_iter().flat_map(Setting::items);
            tree.put(Setting::new(
                &list.key,
                Value::List(earlier.chain(list.items()).cloned().collect()),
                &list.origin,
            ));
        }
    }
}
