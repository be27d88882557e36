//! Who holds which core, byte and device: fit, take and release, after Slurm's `select/cons_tres`.
//!
//! A [`Demand`] is a request with every default filled in. Each node with room makes an offer, a [`Placer`] chooses
//! among the offers, and the result is a [`Grant`] for each chosen node. A [`NodeState`] is cheap to copy, so a
//! scheduler can try out futures.

mod blocks;
mod choose;
mod cores;
mod demand;
mod devices;
mod equals;
mod grant;
mod lack;
mod node_state;
mod occupants;
mod offer;
mod placer;
mod shortage;
mod tree;

pub use self::demand::{
    CoreSharing, CountedDemand, Demand, GpuCount, GpuDemand, GpuTypes, ShareDemand, Strategy, Tenancy, VersionDetails,
};
pub use self::node_state::{Allocation, Grant, NodeState, is_kept_from_user};
pub use self::offer::has_room;
pub use self::placer::{Placer, place_on};
pub use self::shortage::{devices_needed, gpus_needed_and_free, shortage};
