//! The policies to try on a purchase: a layout for each kind of server, a reservation for each course, shared nodes and a cap for users.

use std::collections::BTreeMap;

use super::space::{ServerCounts, Space};
use crate::base::Result;
use crate::model::{Division, Group, Lever, Promise, PromiseKind, Rhythm};
use crate::scenario::{Base, Input};
use crate::study::seats::seats;
use crate::study::variant::Variant;

/// One choice for each kind of server, then for each course, then for sharing nodes, then for the cap. Choice 0 leaves the scenario as it is.
pub type Policy = Vec<usize>;

/// For a reservation or the cap: set one. The choice after it removes the one that the scenario has.
const SET: usize = 1;
/// On a larger cluster hardly any user takes half of the GPUs, so a cap at that is not worth its runs.
const MOST_GPUS_CAPPED: u32 = 64;

/// A course with a promise that every student is seated, and the seats that there are.
#[derive(Clone)]
pub struct Seating {
    pub course: String,
    pub students: u32,
    pub seats: u32,
}

/// The seats of one course on one node.
struct NodeSeats {
    node: String,
    group: String,
    seats: u32,
}

pub struct Policies<'a> {
    space: Space<'a>,
    base: &'a Base,
    input: &'a Input,
    courses: Vec<&'a Group>,
    /// By the settings of the hardware and its layouts, for each course.
    seats: BTreeMap<Variant, Vec<Vec<NodeSeats>>>,
}

/// The students who come to a class, but for rare days.
fn students(course: &Group) -> u32 {
    let Rhythm::Class { attendance, .. } = course.rhythm else { return 0 };
    let (all, expected) = (f64::from(course.count), f64::from(course.count) * attendance);
    (expected + 2.0 * (expected * (1.0 - attendance)).sqrt()).min(all).ceil() as u32
}

impl<'a> Policies<'a> {
    pub fn new(space: Space<'a>, base: &'a Base, input: &'a Input) -> Self {
        let is_promised = |group: &Group| {
            space
                .scenario
                .promises
                .iter()
                .any(|promise| [&group.name, &group.account, Promise::EVERYONE].contains(&promise.to.as_str()))
        };
        let courses = space
            .scenario
            .groups()
            .iter()
            .filter(|group| matches!(group.rhythm, Rhythm::Class { .. }) && is_promised(group));
        Self { space, base, input, courses: courses.collect(), seats: BTreeMap::new() }
    }

    fn is_stated(&self, path: &[&str]) -> bool {
        self.input.written(path).0.is_some_and(|text| !text.is_empty())
    }

    /// How many choices there are at each place of a policy.
    pub fn choices(&self, year: usize, counts_bought: &ServerCounts) -> Vec<usize> {
        let (scenario, servers) = (self.space.scenario, &self.space.purchase.servers);
        let layouts = servers
            .iter()
            .zip(self.space.totals(year, counts_bought))
            .map(|(servers, count)| if count > 0 { servers.layouts.len() } else { 1 });
        // Reservations and caps are Slurm's. A site that is in production gets new nodes, and no new rules.
        let is_slurm = scenario.site.kueue.is_none();
        let is_new_site = is_slurm && !self.base.has("NodeName");
        let may_cap = is_new_site
            && self.space.gpus(year, counts_bought) <= MOST_GPUS_CAPPED
            && scenario.groups().iter().map(|group| group.count).sum::<u32>() != 1;
        let of_rule =
            |may_change: bool, path: &[&str]| if may_change { 2 + usize::from(self.is_stated(path)) } else { 1 };
        let reservations = self.courses.iter().map(|course| of_rule(is_slurm, &["users", &course.name, "reserve"]));
        let sharing = 1 + usize::from(is_new_site && scenario.site.policy.selection.whole_nodes);
        layouts.chain(reservations).chain([sharing, of_rule(may_cap, &["qos", "normal", "MaxTRESPerUser"])]).collect()
    }

    /// The layouts that hold most jobs, without and then with reservations for the courses.
    pub fn roomiest(&self, choices: &[usize]) -> [Policy; 2] {
        let servers = &self.space.purchase.servers;
        let layouts = servers.iter().zip(choices).map(|(servers, &choices)| {
            (0..choices).rev().max_by_key(|&choice| servers.layouts[choice].parts).unwrap_or(0)
        });
        [0, SET].map(|reservation| {
            let reservations =
                choices[servers.len()..].iter().take(self.courses.len()).map(|&choices| reservation.min(choices - 1));
            layouts.clone().chain(reservations).chain([choices[choices.len() - 2] - 1, 0]).collect()
        })
    }

    fn layouts(&self, policy: &Policy) -> Vec<Lever> {
        self.space
            .purchase
            .servers
            .iter()
            .zip(policy)
            .map(|(servers, &choice)| servers.layouts[choice].lever.clone())
            .collect()
    }

    fn seats_on(&mut self, hardware: &Variant, policy: &Policy) -> Result<&[Vec<NodeSeats>]> {
        let variant = hardware.with_levers(&self.layouts(policy));
        if !self.courses.is_empty() && !self.seats.contains_key(&variant) {
            let scenario = self.base.input(&variant.settings)?.scenario;
            let on_node = |(id, seats)| {
                let node = &scenario.site.cluster.nodes[id];
                NodeSeats {
                    node: node.name.clone(),
                    group: node.layouts.as_ref().map(|layouts| layouts.group.clone()).unwrap_or_default(),
                    seats,
                }
            };
            let courses =
                scenario.groups().iter().filter(|group| self.courses.iter().any(|course| course.name == group.name));
            self.seats.insert(
                variant.clone(),
                courses.map(|course| seats(&scenario.site, course).into_iter().map(on_node).collect()).collect(),
            );
        }
        Ok(self.seats.get(&variant).map_or(&[], Vec::as_slice))
    }

    /// The courses whose promise must break, since they have more students than there are seats.
    pub fn unseated(&mut self, hardware: &Variant, policy: &Policy) -> Result<Vec<Seating>> {
        let (courses, promises) = (self.courses.clone(), &self.space.scenario.promises);
        let seating = |(course, nodes): (&Group, &Vec<NodeSeats>)| {
            let seats = nodes.iter().map(|node| node.seats).sum();
            let is_to_all = |promise: &Promise| {
                promise.to == course.name && promise.kind == PromiseKind::AllStart && promise.kept > 0.5
            };
            let Rhythm::Class { attendance, .. } = course.rhythm else { return None };
            let students = (f64::from(course.count) * attendance) as u32;
            (seats < students && promises.iter().any(is_to_all)).then(|| Seating {
                course: course.name.clone(),
                students,
                seats,
            })
        };
        Ok(courses.into_iter().zip(self.seats_on(hardware, policy)?).filter_map(seating).collect())
    }

    /// Just enough nodes, those with most seats first. Students who name a GPU type spread over all types, so they
    /// need a part of each group of nodes.
    fn reservation(input: &Input, course: &Group, nodes: &[NodeSeats], takes_any_node: bool) -> Lever {
        let (all_seats, mut missing) = (nodes.iter().map(|node| node.seats).sum::<u32>(), students(course));
        let mut groups: Vec<_> = nodes.chunk_by(|a, b| a.group == b.group).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group[0].seats));
        let (mut names, mut parts) = (Vec::new(), Vec::new());
        for group in groups {
            let in_proportion = (u64::from(students(course)) * group.len() as u64).div_ceil(all_seats.into()) as usize;
            let count =
                if takes_any_node { missing.div_ceil(group[0].seats) as usize } else { in_proportion }.min(group.len());
            missing = missing.saturating_sub(group[0].seats * count as u32);
            names.extend(group[..count].iter().map(|node| node.node.as_str()));
            let servers = match group.len() {
                1 => format!("the {} server", group[0].group),
                all => format!("{count} of the {all} {} servers", group[0].group),
            };
            parts.extend((count > 0).then(|| servers.replace("  ", " ")));
        }
        let meets =
            [course.name.as_str(), "DEFAULT"].into_iter().find_map(|group| input.written(&["users", group, "meets"]).0);
        let when = meets.map_or("during its classes".into(), |meets| format!("on {meets}"));
        Lever {
            label: format!("{} reserved for {} {when}", parts.join(" and "), course.name),
            settings: vec![format!("users.{}.reserve={}", course.name, names.join(","))],
        }
    }

    fn cap(&self, gpus: u32) -> Lever {
        let half = (gpus / 2).max(1);
        let tracked = self.input.written(&["AccountingStorageTRES"]).0.filter(|text| !text.is_empty());
        let mut settings = vec![
            format!("qos.normal.MaxTRESPerUser=gres/gpu={half}"),
            format!(
                "AccountingStorageTRES={}",
                tracked.into_iter().chain(["gres/gpu".into()]).collect::<Vec<_>>().join(",")
            ),
        ];
        settings.extend(
            (!self.space.scenario.site.policy.enforce.limits).then(|| "AccountingStorageEnforce=limits".into()),
        );
        Lever { label: format!("a cap of {half} GPUs for each user"), settings }
    }

    /// The settings that lift the courses' reservations under this policy. Empty if there are none.
    pub fn lifting_reservations(&self, policy: &Policy) -> Vec<String> {
        let choices = self.courses.iter().zip(policy.iter().skip(self.space.purchase.servers.len()));
        let reserving = choices.filter(|&(course, &choice)| {
            choice == SET || (choice == 0 && self.is_stated(&["users", &course.name, "reserve"]))
        });
        reserving.map(|(course, _)| format!("users.{}.reserve=", course.name)).collect()
    }

    /// The changes that a policy makes.
    pub fn levers(&mut self, hardware: &Variant, gpus: u32, policy: &Policy) -> Result<Vec<Lever>> {
        let (mut levers, courses, servers) = (self.layouts(policy), self.courses.clone(), &self.space.purchase.servers);
        let has_shards =
            servers.iter().zip(policy).any(|(servers, &choice)| servers.layouts[choice].division == Division::Shards);
        let input = self.input;
        let removed = |label: String, key: String| Lever { label, settings: vec![format!("{key}=")] };
        for ((course, nodes), &choice) in
            courses.into_iter().zip(self.seats_on(hardware, policy)?).zip(&policy[servers.len()..])
        {
            levers.push(match choice {
                0 => continue,
                SET if !nodes.is_empty() => {
                    Self::reservation(input, course, nodes, has_shards && course.takes_part_of_a_card)
                }
                _ => removed(format!("no reservation for {}", course.name), format!("users.{}.reserve", course.name)),
            });
        }
        levers.extend((policy[policy.len() - 2] == SET).then(|| Lever {
            label: "jobs that share nodes, in place of a whole node for each".into(),
            settings: vec!["SelectType=select/cons_tres".into(), "SelectTypeParameters=CR_Core_Memory".into()],
        }));
        levers.extend(match policy.last() {
            None | Some(0) => None,
            Some(&SET) => Some(self.cap(gpus)),
            Some(_) => Some(removed("no cap for users".into(), "qos.normal.MaxTRESPerUser".into())),
        });
        levers.retain(|lever| !lever.settings.is_empty());
        Ok(levers)
    }
}

/// Every policy, the smallest change first.
pub fn all(choices: &[usize]) -> Vec<Policy> {
    let extended = |policies: Vec<Policy>, &choices: &usize| {
        policies.iter().flat_map(|policy| (0..choices).map(move |choice| [&policy[..], &[choice]].concat())).collect()
    };
    let mut all = choices.iter().fold(vec![Vec::new()], extended);
    all.sort_by_key(size_of_change);
    all
}

/// Whether jobs share nodes under it, if that is a choice. Sharing only ever leaves more room.
pub fn shares_where_it_can(policy: &Policy, choices: &[usize]) -> bool {
    policy[policy.len() - 2] + 1 == choices[choices.len() - 2]
}

pub fn size_of_change(policy: &Policy) -> (usize, Policy) {
    (policy.iter().filter(|&&choice| choice > 0).count(), policy.iter().rev().copied().collect())
}

/// The policies that differ from it in one choice.
pub fn neighbours(policy: &Policy, choices: &[usize]) -> Vec<Policy> {
    let with = |place: usize, choice| [&policy[..place], &[choice], &policy[place + 1..]].concat();
    let all =
        choices.iter().enumerate().flat_map(|(place, &choices)| (0..choices).map(move |choice| with(place, choice)));
    all.filter(|other| other != policy).collect()
}
