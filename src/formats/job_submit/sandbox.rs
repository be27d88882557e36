//! The embedded Lua in which a script runs, with no files, network or processes, and with limits on steps and memory.

use crate::base::Result;
use std::rc::Rc;

use mlua::{Function, HookTriggers, Lua, LuaOptions, StdLib, Table, VmState};

use super::descriptor::{Cell, Descriptor, INFINITE, MEM_PER_CPU, NO_VAL, NO_VAL16, NO_VAL64};
use crate::base::{Seconds, printable};
use crate::model::{Site, SubmitScript};

/// For one submission, or for loading the script.
const MOST_STEPS: u32 = 10_000_000;
const STEPS_BETWEEN_CHECKS: u32 = 200;
const MOST_BYTES: usize = 64 << 20;
const CHUNK: &str = "job_submit.lua";

#[derive(Default)]
struct Progress {
    steps: std::cell::Cell<u32>,
    /// The script's line at the last check.
    line: std::cell::Cell<usize>,
    unix_time: std::cell::Cell<i64>,
}

pub struct Sandbox<'a> {
    lua: Lua,
    script: &'a SubmitScript,
    progress: Rc<Progress>,
}

fn value_of(lua: &Lua, cell: &Cell) -> mlua::Result<mlua::Value> {
    Ok(match *cell {
        Cell::Nil => mlua::Value::Nil,
        Cell::Number(number) if number < 1e15 => mlua::Value::Integer(number as i64),
        Cell::Number(number) => mlua::Value::Number(number),
        Cell::Text(ref text) => mlua::Value::String(lua.create_string(text)?),
    })
}

fn cell_of(value: mlua::Value) -> mlua::Result<Cell> {
    Ok(match value {
        mlua::Value::Nil => Cell::Nil,
        mlua::Value::Integer(number) => Cell::Number(number as f64),
        mlua::Value::Number(number) => Cell::Number(number),
        other => Cell::Text(other.to_string()?),
    })
}

fn table_of<'c>(lua: &Lua, fields: impl IntoIterator<Item = &'c (&'static str, Cell)>) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    fields.into_iter().try_for_each(|(name, cell)| table.raw_set(*name, value_of(lua, cell)?))?;
    Ok(table)
}

impl<'a> Sandbox<'a> {
    pub fn load(script: &'a SubmitScript) -> Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8 | StdLib::OS;
        let lua = Lua::new_with(libraries, LuaOptions::default());
        let lua =
            lua.map_err(|error| script.origin.problem(format!("Lua did not start: {error}"), "free some memory"))?;
        let sandbox = Self { lua, script, progress: Rc::default() };
        sandbox.guarded(|| {
            sandbox.confine()?;
            // A shebang is a comment to Lua's own loader of files.
            let source =
                if script.source.starts_with('#') { format!("--{}", script.source) } else { script.source.clone() };
            sandbox.lua.load(source).set_name(format!("={CHUNK}")).set_mode(mlua::chunk::ChunkMode::Text).exec()
        })?;
        match sandbox.lua.globals().raw_get::<Function>("slurm_job_submit") {
            Ok(_) => Ok(sandbox),
            Err(_) => Err(script
                .origin
                .problem("it has no function slurm_job_submit", "give the site's whole job_submit.lua")),
        }
    }

    fn confine(&self) -> mlua::Result<()> {
        let (lua, [for_limit, for_time, for_hook]) = (&self.lua, [(); 3].map(|()| self.progress.clone()));
        let constants = [
            ("SUCCESS", 0.0),
            ("ERROR", -1.0),
            ("FAILURE", -1.0),
            ("NO_VAL", NO_VAL),
            ("NO_VAL16", NO_VAL16),
            ("NO_VAL64", NO_VAL64),
            ("NO_VAL8", 254.0),
            ("INFINITE", INFINITE),
            ("INFINITE16", NO_VAL16 + 1.0),
            ("INFINITE64", NO_VAL64),
            ("MEM_PER_CPU", MEM_PER_CPU),
        ];
        let is_spent = lua.create_function(move |_, ()| Ok(for_limit.steps.get() > MOST_STEPS))?;
        let unix_time = lua.create_function(move |_, ()| Ok(for_time.unix_time.get()))?;
        let constants = table_of(lua, &constants.map(|(name, number)| (name, Cell::Number(number))))?;
        lua.load(include_str!("prelude.lua")).set_name("=gresim").call::<()>((is_spent, unix_time, constants))?;
        lua.set_memory_limit(MOST_BYTES)?;
        lua.set_hook(HookTriggers::new().every_nth_instruction(STEPS_BETWEEN_CHECKS), move |_, place| {
            for_hook.steps.update(|steps| steps.saturating_add(STEPS_BETWEEN_CHECKS));
            if place.source().short_src.as_deref() == Some(CHUNK) {
                for_hook.line.set(place.current_line().unwrap_or(0));
            }
            if for_hook.steps.get() > MOST_STEPS {
                Err(mlua::Error::runtime("too many steps"))
            } else {
                Ok(VmState::Continue)
            }
        })
    }

    /// Gives any failure its line in the script.
    fn guarded<T>(&self, run: impl FnOnce() -> mlua::Result<T>) -> Result<T> {
        self.progress.steps.set(0);
        run().map_err(|error| {
            let (message, marker) = (error.to_string(), format!("{CHUNK}:"));
            let placed = message.split(&marker).skip(1).find_map(|rest| {
                let (line, cause) = rest.split_once(':')?;
                Some((line.parse().ok()?, cause.lines().next()?.trim()))
            });
            let (line, cause) =
                placed.unwrap_or((self.progress.line.get() as u64, message.lines().next().unwrap_or_default()));
            let cause = match error {
                _ if self.progress.steps.get() > MOST_STEPS => {
                    format!("the script takes more than {MOST_STEPS} steps for one job")
                }
                mlua::Error::MemoryError(_) => format!("the script needs more than {} MiB", MOST_BYTES >> 20),
                _ => printable(cause),
            };
            let fix = "change that line in a copy of the script. Here it has no files, modules, processes or other \
                jobs to look at";
            self.script.origin.line(line).problem(cause, fix)
        })
    }

    /// Makes the script's `part_list`.
    pub fn describe(&self, site: &Site) -> Result<()> {
        self.guarded(|| {
            let all = self.lua.create_table()?;
            let minutes =
                |time: Seconds| Cell::Number(if time == Seconds::UNLIMITED { INFINITE } else { (time.0 / 60) as f64 });
            for (id, partition) in site.partitions.entries() {
                let nodes: Vec<_> = partition.nodes.iter().map(|node| site.cluster.nodes[node].name.as_str()).collect();
                let fields = [
                    ("name", Cell::Text(partition.name.clone())),
                    ("nodes", Cell::Text(nodes.join(","))),
                    ("flag_default", Cell::Number((site.default_partition == Some(id)).into())),
                    ("default_time", partition.default_time.map_or(Cell::Number(NO_VAL), minutes)),
                    ("max_time", minutes(partition.max_time)),
                    ("min_nodes", Cell::Number(partition.min_nodes.into())),
                    ("max_nodes", Cell::Number(partition.max_nodes.into())),
                    ("total_nodes", Cell::Number(partition.nodes.len().into())),
                    (
                        "total_cpus",
                        Cell::Number(
                            partition.nodes.iter().map(|node| f64::from(site.cluster.nodes[node].cpus())).sum(),
                        ),
                    ),
                    ("priority_tier", Cell::Number(partition.priority_tier.into())),
                    ("priority_job_factor", Cell::Number(partition.priority_job_factor.into())),
                    ("qos", partition.qos.map_or(Cell::Nil, |qos| Cell::Text(site.accounts.qos[qos].name.clone()))),
                ];
                all.raw_set(partition.name.as_str(), table_of(&self.lua, &fields)?)?;
            }
            self.lua.set_named_registry_value("partitions", all)
        })
    }

    /// The job as the script leaves it. `None` if it refuses the job.
    pub fn submit(&self, job: &Descriptor, unix_time: i64) -> Result<Option<Descriptor>> {
        self.progress.unix_time.set(unix_time);
        self.guarded(|| {
            let (table, partitions) =
                (table_of(&self.lua, &job.0)?, self.lua.named_registry_value::<Table>("partitions")?);
            table.raw_set("environment", self.lua.create_table()?)?;
            let function: Function = self.lua.globals().raw_get("slurm_job_submit")?;
            let code = cell_of(function.call((&table, partitions, table.raw_get::<i64>("user_id")?))?)?;
            let fields = job.0.iter().map(|&(name, _)| Ok((name, cell_of(table.raw_get(name)?)?)));
            // Slurm accepts a job for which the script returns no number.
            let is_refused = matches!(code, Cell::Number(code) if code != 0.0);
            Ok(Some(Descriptor(fields.collect::<mlua::Result<_>>()?)).filter(|_| !is_refused))
        })
    }
}
