//! The flag that chooses which GPUs to use.

use crate::base::{self, Result};
use crate::cli::output::complain;
use crate::live::Machine;

#[derive(clap::Args)]
pub struct Devices {
    /// Use only these GPUs or MIG instances, by number or UUID [default: all within CUDA_VISIBLE_DEVICES]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub devices: Vec<String>,
}

impl Devices {
    /// For a command that will run something on them.
    pub fn survey(&self) -> Result<Machine> {
        let machine = Machine::survey(&self.devices)?;
        machine.cautions().iter().for_each(|caution| complain(&format!("warning: {}", base::printable(caution))));
        Ok(machine)
    }
}
