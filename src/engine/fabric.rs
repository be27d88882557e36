//! What a job loses when its GPUs must talk over something slower than NVLink. Every rate here is nominal.

use crate::model::{Cluster, Failure, Holding, JobClass};

/// In GB/s each way: Hopper's NVLink, and PCIe 5.0 x16.
const NVLINK: f64 = 450.0;
const PCIE: f64 = 64.0;
/// In Gb/s. It is also taken for nodes that state no network.
const SLOWEST_FABRIC: f64 = 200.0;

impl Cluster {
    fn is_on_one_link(&self, held: &Holding) -> bool {
        let devices = || held.devices.iter().map(|index| (index, &self.nodes[held.node].devices[index]));
        devices().all(|(index, device)| match &device.links[..] {
            [] => self.gpu_types[device.gpu_type].card.is_none_or(|card| self.cards[card].has_nvlink_board),
            links => devices().all(|(other, _)| other == index || links.get(other).is_some_and(|&count| count > 0)),
        })
    }

    /// The time that the slowest link adds to each second of a job's stated run time.
    pub fn exchange_time(&self, class: &JobClass, holdings: &[Holding]) -> Result<f64, Failure> {
        let with_devices = || holdings.iter().filter(|held| !held.devices.is_empty());
        if class.exchange_gb_s == 0.0 || !class.uses_nccl {
            return Ok(0.0);
        }
        let within = with_devices().all(|held| held.devices.len() == 1 || self.is_on_one_link(held));
        let mut rate = if within { NVLINK } else { PCIE };
        for held in with_devices().filter(|_| with_devices().nth(1).is_some()) {
            match self.nodes[held.node].network_gbps.unwrap_or(SLOWEST_FABRIC) {
                ..SLOWEST_FABRIC => return Err(Failure::SlowNetwork),
                gbps => rate = rate.min(gbps / 8.0),
            }
        }
        Ok(class.exchange_gb_s * (1.0 / rate - 1.0 / NVLINK))
    }
}
