//! slurm.conf's NodeName records.

use super::hardware::{Hardware, is_in_service};
use super::slurm_devices::GresConf;
use crate::base::{ParseError, Result};
use crate::formats::hostlist;
use crate::formats::slurm::keys;
use crate::model::{MiB, Node};
use crate::settings::Notes;
use crate::settings::tree::Fields;
use crate::settings::values::{self, slurm_integer};

const MOST_CPUS: u32 = 1 << 24;

pub(super) fn add(top: &mut Fields, hardware: &mut Hardware, notes: &mut Notes) -> Result<()> {
    let gres_conf = GresConf::read(top.list("gres")?)?;
    for record in top.section("NodeName")? {
        let mut fields = Fields::of(record)?;
        let (node, cores_per_socket) = node(&mut fields)?;
        let gres = fields.get("Gres");
        keys::finish(fields, keys::NODE, notes)?;
        for name in hostlist::expand(&record.key).map_err(|fault| fault.at(&record.origin))? {
            let mut node = Node { name, ..node.clone() };
            if let Some(gres) = gres {
                gres_conf.equip(&mut node, gres, cores_per_socket, hardware, notes)?;
            }
            hardware.add(node, &record.origin)?;
        }
    }
    Ok(())
}

/// The node without its name and devices, and its cores per socket before any are set aside.
fn node(fields: &mut Fields) -> Result<(Node, u32)> {
    let mut size = |keys: &[&'static str]| {
        fields.parse_any(keys, |text| match slurm_integer(text)? {
            size @ 1..=MOST_CPUS => Ok(size),
            _ => Err(ParseError::not_a("a possible size", text, format!("write a number from 1 to {MOST_CPUS}"))),
        })
    };
    let (cpus, boards) = (size(&["CPUs", "Procs"])?, size(&["Boards"])?.unwrap_or(1));
    let (mut cores, threads) = (size(&["CoresPerSocket"])?.unwrap_or(1), size(&["ThreadsPerCore"])?.unwrap_or(1));
    let per_socket = cores.saturating_mul(threads);
    let given = size(&["SocketsPerBoard"])?.map(|each| each.saturating_mul(boards)).or(size(&["Sockets"])?);
    let mut sockets =
        given.or(cpus.filter(|cpus| cpus.is_multiple_of(per_socket)).map(|cpus| cpus / per_socket)).unwrap_or(boards);
    if sockets.saturating_mul(per_socket) > MOST_CPUS {
        return Err(fields
            .table
            .problem(format!("a node can have at most {MOST_CPUS} CPUs"), "check its sockets, cores and threads"));
    }
    // CPUs must count sockets, cores or threads. Any other number is reset to the threads.
    let cpus_per_core = if cpus == Some(sockets * cores) || cpus == Some(sockets) { 1 } else { threads };
    if cpus == Some(sockets) {
        cores = 1;
    }
    // `CPUs=128` alone makes as many one-core sockets, which behave as one large socket.
    if sockets > Node::MOST_SOCKETS || (given.is_none() && cores == 1) {
        (sockets, cores) = (1, sockets * cores);
    }
    let listed = fields.parse("CpuSpecList", hostlist::indexes)?.map(|cpus| (cpus.len() as u32).div_ceil(threads));
    let set_aside = fields.parse("CoreSpecCount", slurm_integer)?.or(listed).unwrap_or(0);
    if set_aside >= sockets * cores {
        return Err(fields
            .table
            .problem("every core is set aside for the system", "lower CoreSpecCount or shorten CpuSpecList"));
    }
    let memory = fields.parse("RealMemory", slurm_integer)?.unwrap_or(1);
    let memory = MiB(memory.saturating_sub(fields.parse("MemSpecLimit", slurm_integer)?.unwrap_or(0)).into());
    // scontrol adds the cores' numbers in brackets.
    let kept_cores = |text: &str| slurm_integer(text.split('(').next().unwrap_or(text));
    // Slurm sets cores aside in turn from the last socket backwards.
    let socket_cores = (0..sockets).map(|socket| cores - (set_aside + socket) / sockets).collect();
    let node = Node {
        cpus_per_core,
        system_cpus: set_aside * cpus_per_core,
        cpus_kept_per_gpu: fields.parse("RestrictedCoresPerGPU", kept_cores)?.unwrap_or(0).min(sockets * cores)
            * cpus_per_core,
        weight: fields.parse("Weight", slurm_integer)?.unwrap_or(1),
        features: fields.parse_any(&["Features", "Feature"], values::names)?.unwrap_or_default(),
        in_service: fields.parse("State", is_in_service)?.unwrap_or(true),
        ..Node::plain(socket_cores, memory)
    };
    Ok((node, cores))
}
