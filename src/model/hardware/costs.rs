//! What servers cost to buy and to run.

use crate::base::{CardId, IdVec, NodeId, Seconds};

#[derive(Clone, Debug, Default)]
pub struct Costs {
    /// Whether the scenario says anything of money or power.
    pub are_stated: bool,
    pub currency: String,
    pub life: Seconds,
    pub price_per_kwh: f64,
    /// On top of what the servers draw.
    pub cooling_overhead: f64,
    pub rack_kw: Option<f64>,
    /// For a GPU-hour. A price with no card is for any, at the speed for which run times are stated.
    pub cloud: Vec<(Option<CardId>, f64)>,
    pub servers: IdVec<NodeId, Server>,
    /// The settings for which our own examples stand in.
    pub examples: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// Of the whole server. Unknown if it was not given, and one of its cards has no example price.
    pub price: Option<f64>,
    /// At full load: the cards, and all the rest.
    pub cards_kw: f64,
    pub host_kw: f64,
}

impl Server {
    /// What the host draws with no core allocated, against its full load. Assumed.
    pub const HOST_AT_REST: f64 = 0.5;

    pub fn peak_kw(&self) -> f64 {
        self.cards_kw + self.host_kw
    }
}

impl Costs {
    /// Cooling included.
    pub fn of_kwh(&self, kwh: f64) -> f64 {
        kwh * (1.0 + self.cooling_overhead) * self.price_per_kwh
    }

    /// To own a server and run it at full load.
    pub fn hourly(&self, node: NodeId) -> Option<f64> {
        let server = &self.servers[node];
        Some(server.price? / self.life.hours() + self.of_kwh(server.peak_kw()))
    }

    pub fn rated_kw(&self) -> f64 {
        self.servers.iter().map(Server::peak_kw).sum()
    }
}
