//! Reads every device at intervals while a live run lasts, and raises the alarm if one is lost.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::nvml::Gpu;
use super::processes::{Halt, News};
use super::world::WallClock;
use crate::model::Sample;

const EVERY: Duration = Duration::from_millis(250);
/// After this many, every other round is dropped and rounds are kept half as often, so that memory stays bounded.
const MOST_ROUNDS: usize = 20_000;

/// Until `until` is hung up. The first and the last round are always kept.
pub fn sample(gpus: &[&Gpu], clock: WallClock, until: &Receiver<()>, alarm: &Sender<News>) -> Vec<Sample> {
    let (mut rounds, mut keep_every, mut is_last) = (Vec::new(), 1, false);
    for round in 0u64.. {
        let read = |(device, gpu): (usize, &&Gpu)| {
            let lost = |_| drop(alarm.send(News::Halt(Halt::Lost(gpu.uuid.clone()))));
            let reading = gpu.handle.read().map_err(lost).unwrap_or_default();
            Sample {
                time: clock.time_at(Instant::now()),
                wall_seconds: clock.began.elapsed().as_secs_f64(),
                device,
                reading,
            }
        };
        let samples: Vec<_> = gpus.iter().enumerate().map(read).collect();
        rounds.extend(Some(samples).filter(|_| is_last || round % keep_every == 0));
        if is_last {
            break;
        } else if rounds.len() >= MOST_ROUNDS {
            (rounds, keep_every) = (rounds.into_iter().step_by(2).collect(), keep_every * 2);
        }
        is_last = until.recv_timeout(EVERY) != Err(RecvTimeoutError::Timeout);
    }
    rounds.concat()
}
