//! What a job still lacks, as nodes are taken.

use super::demand::Demand;
use super::offer::Offer;

#[derive(Clone, Copy)]
pub(super) struct Lack {
    pub nodes: i64,
    pub wanted_nodes: i64,
    pub allowed_nodes: i64,
    pub tasks: i64,
    pub gpus: i64,
}

impl Lack {
    pub fn of(demand: &Demand) -> Self {
        let gpus = demand.gpus_per_job();
        Self {
            nodes: demand.nodes.min.into(),
            wanted_nodes: if gpus.is_some() { demand.nodes.min } else { demand.nodes_wanted }.into(),
            allowed_nodes: demand.nodes.max.into(),
            tasks: demand.tasks.unwrap_or(0).into(),
            gpus: gpus.unwrap_or(0).into(),
        }
    }

    pub fn take(&mut self, offer: &Offer, chosen: &mut Vec<Offer>) {
        self.nodes -= 1;
        self.wanted_nodes -= 1;
        self.allowed_nodes -= 1;
        self.tasks -= i64::from(offer.tasks);
        self.gpus -= i64::from(offer.gpus);
        chosen.push(*offer);
    }

    pub fn is_met(&self) -> bool {
        self.nodes <= 0 && self.tasks <= 0 && self.gpus <= 0
    }

    pub fn is_done(&self) -> bool {
        self.allowed_nodes <= 0 || (self.is_met() && self.wanted_nodes <= 0)
    }

    pub fn covered_by(&self, offers: &[Offer]) -> bool {
        let sum = |part: fn(&Offer) -> u32| offers.iter().map(|offer| i64::from(part(offer))).sum::<i64>();
        offers.len() as i64 >= self.nodes
            && (self.tasks <= 0 || sum(|offer| offer.tasks) >= self.tasks)
            && (self.gpus <= 0 || sum(|offer| offer.gpus) >= self.gpus)
    }

    /// Takes offers in order, passing over one that would be the last allowed and yet too small.
    pub fn take_in_order<'a>(&mut self, offers: impl Iterator<Item = &'a Offer>, chosen: &mut Vec<Offer>) {
        for offer in offers {
            if self.is_done() {
                return;
            }
            if self.allowed_nodes > 1 || i64::from(offer.tasks) >= self.tasks {
                self.take(offer, chosen);
            }
        }
    }

    /// Takes all offers of the ranks that do not suffice even together, and returns those of the next rank.
    pub fn take_lightest(&mut self, mut offers: Vec<Offer>, chosen: &mut Vec<Offer>) -> Vec<Offer> {
        offers.sort_by_key(|offer| offer.rank);
        let mut first = 0;
        for of_rank in offers.chunk_by(|a, b| a.rank == b.rank) {
            first += of_rank.len();
            if first == offers.len() || (self.covered_by(of_rank) && of_rank.len() as i64 >= self.wanted_nodes) {
                return of_rank.to_vec();
            }
            self.take_in_order(of_rank.iter(), chosen);
        }
        Vec::new()
    }
}
