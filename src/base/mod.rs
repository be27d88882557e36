//! What any part of the program may need: typed ids, time, small containers, and errors.

mod error;
mod ids;
mod job_map;
pub mod node_set;
pub mod size_limit;
mod slab;
mod time;

pub use self::error::{InputError, Origin, ParseError, Parsed, Result, printable, quoted};
pub(crate) use self::ids::define_id;
pub use self::ids::{
    AccountNameId, AllocationId, AssociationId, AttemptId, CardId, ClassId, ClassNameId, GpuTypeId, Id, IdVec, JobId,
    NodeId, NodeListId, PREFETCH_ROWS, PartitionId, QosId, RequestId, ReservationId, TresId, UserId,
};
pub use self::job_map::JobMap;
pub use self::node_set::{DeviceSet, NodeSet};
pub use self::size_limit::most_jobs;
pub use self::slab::Slab;
pub use self::time::{Clock, Seconds, SimTime};
