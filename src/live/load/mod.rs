//! The built-in load, which runs in a child process on the devices in its CUDA_VISIBLE_DEVICES.

mod cuda;
mod kernels;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use self::cuda::{Done, Driver};
pub use self::kernels::Kernel;
use self::kernels::Ready;

/// Kernels are launched for about this long at a stretch: many of the driver's time slices, and little of a job.
const BATCH: Duration = Duration::from_millis(20);
const LONGEST_WAIT_FOR_COPIES: Duration = Duration::from_secs(60);
const LAUNCHES_TIMED: u32 = 200;
/// What a CUDA context takes by itself, which counts towards a job's memory.
const CONTEXT_BYTES: usize = 768 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Prints a [`Timed`]. The copies meet in the folder, so that they run at the same time.
    Time { kernel: Kernel, samples: u32, each: Duration, meeting: PathBuf, copies: u32, asked_at: SystemTime },
    /// A fixed amount of work on each device, which takes longer beside a neighbour. Prints the seconds that the work
    /// itself took, without starting, allocating and checking.
    Work { kernel: Kernel, memory_mib: u64, parts: Vec<Part> },
    /// Holds its devices for a fixed time, as a job with no class does.
    Hold { devices: usize, until: SystemTime },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Part {
    pub launches_per_second: f64,
    /// As long as they would take alone.
    pub kernel_seconds: f64,
    pub host_seconds: f64,
}

/// Launches, and the seconds that they took.
type Samples = Vec<(f64, f64)>;

#[derive(Serialize, Deserialize)]
pub struct Timed {
    pub samples: Samples,
    /// When the counted samples were taken.
    pub counted: Range<SystemTime>,
    pub work_per_launch: f64,
    pub start_seconds: f64,
    pub launch_microseconds: f64,
}

impl Timed {
    /// Over all samples together, since a starved sample is longer than the rest.
    pub fn launches_per_second(&self) -> f64 {
        self.samples.iter().map(|sample| sample.0).sum::<f64>()
            / self.samples.iter().map(|sample| sample.1).sum::<f64>()
    }
}

/// Gives what the task prints.
pub fn perform(task: &str) -> Done<Option<String>> {
    match serde_json::from_str(task).map_err(|error| error.to_string())? {
        Task::Time { kernel, samples, each, meeting, copies, asked_at } => {
            let driver = Driver::load()?;
            let ready = Ready::on(&driver, 0, kernel)?;
            let start_seconds = asked_at.elapsed().unwrap_or_default().as_secs_f64();
            let launch_microseconds = launch_microseconds(&ready)?;
            meet(&meeting, copies).map_err(|error| format!("the copies did not all start: {error}"))?;
            let (samples, counted) = time(&ready, samples, each, copies > 1)?;
            let timed = Timed { samples, counted, work_per_launch: ready.work, start_seconds, launch_microseconds };
            serde_json::to_string(&timed).map(Some).map_err(|error| error.to_string())
        }
        Task::Work { kernel, memory_mib, parts } => {
            let times = on_each_device(parts.len(), kernel, |ready, ordinal| work(ready, memory_mib, parts[ordinal]))?;
            Ok(times.into_iter().max().map(|longest| longest.as_secs_f64().to_string()))
        }
        Task::Hold { devices, until } => {
            on_each_device(devices, Kernel::Fp32, |ready, _| ready.run(1).and_then(|()| ready.verify()))?;
            thread::sleep(until.duration_since(SystemTime::now()).unwrap_or_default());
            Ok(None)
        }
    }
}

fn on_each_device<T: Send>(
    devices: usize,
    kernel: Kernel,
    each: impl Fn(&Ready, usize) -> Done<T> + Sync,
) -> Done<Vec<T>> {
    if devices == 0 {
        return Ok(Vec::new());
    }
    // Its contexts must last until the process ends.
    let (driver, each) = (&*Box::leak(Box::new(Driver::load()?)), &each);
    thread::scope(|scope| {
        let start = |ordinal| scope.spawn(move || each(&Ready::on(driver, ordinal, kernel)?, ordinal));
        let threads: Vec<_> = (0..devices).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or(Err("the load crashed".into()))).collect()
    })
}

fn meet(folder: &Path, copies: u32) -> std::io::Result<()> {
    std::fs::write(folder.join(std::process::id().to_string()), "")?;
    let began = Instant::now();
    while std::fs::read_dir(folder)?.count() < copies as usize {
        if began.elapsed() > LONGEST_WAIT_FOR_COPIES {
            return Err(std::io::ErrorKind::TimedOut.into());
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn launch_microseconds(ready: &Ready) -> Done<f64> {
    let nothing = ready.nothing()?;
    ready.context.run(&nothing, 1)?;
    let began = Instant::now();
    (0..LAUNCHES_TIMED).try_for_each(|_| ready.context.run(&nothing, 1))?;
    Ok(began.elapsed().as_secs_f64() * 1e6 / f64::from(LAUNCHES_TIMED))
}

fn batch_for(launches_per_second: f64) -> u64 {
    ((launches_per_second * BATCH.as_secs_f64()) as u64).max(1)
}

/// A warm-up comes first. Among copies a last round follows, so that no counted sample has the card to itself.
fn time(ready: &Ready, samples: u32, each: Duration, among_copies: bool) -> Done<(Samples, Range<SystemTime>)> {
    let mut counted = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH;
    let (mut rounds, origin) = (Vec::<(f64, f64)>::new(), Instant::now());
    for round in 1..=samples + 1 + u32::from(among_copies) {
        let (began, mut launches) = (Instant::now(), 0);
        while launches == 0 || origin.elapsed() < each * round {
            let so_far = (launches > 0).then(|| launches as f64 / began.elapsed().as_secs_f64());
            let batch = rounds.last().map(|(launches, seconds)| launches / seconds).or(so_far).map_or(1, batch_for);
            ready.run(batch)?;
            launches += batch;
        }
        rounds.push((launches as f64, began.elapsed().as_secs_f64()));
        if round == samples + 1 {
            counted.end = SystemTime::now();
        }
        ready.verify()?;
        if round == 1 {
            counted.start = SystemTime::now();
        }
    }
    Ok((rounds.into_iter().skip(1).take(samples as usize).collect(), counted))
}

/// Alternates between a batch of kernels and a pause that stands for the host's work.
fn work(ready: &Ready, memory_mib: u64, part: Part) -> Done<Duration> {
    if let ballast @ 1.. = ((memory_mib as usize) << 20).saturating_sub(CONTEXT_BYTES + ready.bytes_held()) {
        ready.context.allocate(ballast)?;
    }
    let launches = ((part.kernel_seconds * part.launches_per_second).round() as u64).max(1);
    let (mut done, mut paused, work_began) = (0, Duration::ZERO, Instant::now());
    while done < launches {
        let batch = batch_for(part.launches_per_second).min(launches - done);
        ready.run(batch)?;
        done += batch;
        // Counting what sleep really took keeps its overshoot from adding up.
        let (due, began) = (part.host_seconds * done as f64 / launches as f64, Instant::now());
        thread::sleep(Duration::try_from_secs_f64(due).unwrap_or_default().saturating_sub(paused));
        paused += began.elapsed();
    }
    let worked = work_began.elapsed();
    ready.verify().map(|()| worked)
}
