//! A stand-in for libnvidia-ml.so.1, which the tests build. It checks gresim's calls, and says nothing about hardware.
//!
//! It describes the machine in the file that STAND_IN_GPUS names, which it reads again at every call. A line is
//! `NAME|UUID|MiB|flags`. One with a flag `slot=N` is a MIG instance of the card above it. The other flags are `mig`,
//! `busy`, `mps-server`, `lost`, `forbidden` and `no-power`.
#![allow(non_snake_case)]

use std::ffi::c_char;

const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const NOT_FOUND: u32 = 6;
const TOO_SMALL: u32 = 7;
const LOST: u32 = 15;
const WATTS: u64 = 90;

struct Line {
    name: String,
    uuid: String,
    mib: u64,
    flags: Vec<String>,
}

impl Line {
    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    fn is_instance(&self) -> bool {
        self.flags.iter().any(|flag| flag.starts_with("slot="))
    }
}

fn lines() -> Vec<Line> {
    let text = std::fs::read_to_string(std::env::var("STAND_IN_GPUS").unwrap()).unwrap();
    let line = |text: &str| {
        let cells: Vec<_> = text.trim().split('|').collect();
        let flags = cells[3].split_whitespace().map(String::from).collect();
        Line { name: cells[0].into(), uuid: cells[1].into(), mib: cells[2].parse().unwrap(), flags }
    };
    text.lines().filter(|text| text.contains('|')).map(line).collect()
}

/// A handle is a line's number, from 1.
fn cards() -> Vec<usize> {
    (1..).zip(lines()).filter(|(_, line)| !line.is_instance()).map(|(handle, _)| handle).collect()
}

fn answer<T>(handle: usize, out: &mut T, value: impl FnOnce(&Line) -> Result<T, u32>) -> u32 {
    let line = &lines()[handle - 1];
    if line.has("lost") { LOST } else { value(line).map_or_else(|status| status, |value| (*out = value, 0).1) }
}

fn text(value: &str, out: *mut c_char) -> u32 {
    unsafe { out.copy_from(format!("{value}\0").as_ptr().cast(), value.len() + 1) };
    0
}

fn of_a_card<T>(line: &Line, value: T) -> Result<T, u32> {
    if line.is_instance() || line.has("no-power") { Err(NOT_SUPPORTED) } else { Ok(value) }
}

macro_rules! export {
    ($($(#[$only:meta])* fn $name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {$(
        $(#[$only])*
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $kind),*) -> u32 $body
    )*};
}

export! {
    fn nvmlInit_v2() { 0 }
    #[cfg(not(old_driver))]
    fn nvmlShutdown() { 0 }
    fn nvmlSystemGetDriverVersion(out: *mut c_char, _length: u32) { text("0.0-stand-in", out) }
    fn nvmlSystemGetProcessName(_pid: u32, out: *mut c_char, _length: u32) {
        text(if lines().iter().any(|line| line.has("mps-server")) { "/usr/bin/nvidia-cuda-mps-server" } else { "python" }, out)
    }
    fn nvmlDeviceGetCount_v2(out: &mut u32) { (*out = cards().len() as u32, 0).1 }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut usize) {
        let handle = cards()[index as usize];
        answer(handle, out, |line| if line.has("forbidden") { Err(NO_PERMISSION) } else { Ok(handle) })
    }
    fn nvmlDeviceGetName(handle: usize, out: *mut c_char, _length: u32) { text(&lines()[handle - 1].name, out) }
    fn nvmlDeviceGetUUID(handle: usize, out: *mut c_char, _length: u32) { text(&lines()[handle - 1].uuid, out) }
    fn nvmlDeviceGetMinorNumber(handle: usize, out: &mut u32) {
        answer(handle, out, |_| Ok(cards().iter().position(|&card| card == handle).unwrap() as u32))
    }
    #[cfg(not(old_driver))]
    fn nvmlDeviceGetMemoryInfo_v2(handle: usize, out: &mut [u64; 5]) {
        let version = out[0];
        answer(handle, out, |line| match line.has("mig") {
            true => Err(NO_PERMISSION),
            false => Ok([version, line.mib << 20, 0, (line.mib - 5) << 20, 5 << 20]),
        })
    }
    fn nvmlDeviceGetUtilizationRates(handle: usize, out: &mut [u32; 2]) {
        answer(handle, out, |line| if line.is_instance() || line.has("mig") { Err(NOT_SUPPORTED) } else { Ok([40, 0]) })
    }
    fn nvmlDeviceGetPowerUsage(handle: usize, out: &mut u32) { answer(handle, out, |line| of_a_card(line, WATTS as u32 * 1000)) }
    fn nvmlDeviceGetEnforcedPowerLimit(handle: usize, out: &mut u32) { answer(handle, out, |line| of_a_card(line, 450_000)) }
    #[cfg(not(old_driver))]
    fn nvmlDeviceGetTotalEnergyConsumption(handle: usize, out: &mut u64) {
        let milliseconds = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        answer(handle, out, |line| of_a_card(line, milliseconds * WATTS))
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(handle: usize, count: &mut u32, list: *mut u8) {
        let status = answer(handle, count, |line| Ok((line.has("busy") || line.has("mps-server")).into()));
        if status == 0 && *count > 0 && list.is_null() { TOO_SMALL } else { status }
    }
    fn nvmlDeviceGetMigMode(handle: usize, current: &mut u32, _pending: &mut u32) {
        answer(handle, current, |line| if line.has("mig") { Ok(1) } else { Err(NOT_SUPPORTED) })
    }
    fn nvmlDeviceGetMaxMigDeviceCount(handle: usize, out: &mut u32) { answer(handle, out, |_| Ok(7)) }
    fn nvmlDeviceGetMigDeviceHandleByIndex(handle: usize, slot: u32, out: &mut usize) {
        let place = lines()[handle..].iter().take_while(|line| line.is_instance()).position(|line| line.has(&format!("slot={slot}")));
        answer(handle, out, |_| place.map(|place| handle + place + 1).ok_or(NOT_FOUND))
    }
}
