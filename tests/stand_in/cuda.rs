//! A stand-in for libcuda.so.1, which the tests build. It runs no PTX: it works out on the host what each kernel should
//! write, and sleeps while it holds a lock on its device, so that processes take turns. It says nothing about hardware.
//!
//! With STAND_IN_WRONG set to a kernel's name, that kernel writes one wrong byte. STAND_IN_SECONDS_PER_GIB makes
//! allocation slow.
#![allow(non_snake_case)]

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::time::Duration;

const KERNELS: [&str; 5] = ["nothing", "fp32", "fp64", "tensor", "bandwidth"];
const LAUNCH: Duration = Duration::from_millis(2);

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    static QUEUED: Cell<u32> = const { Cell::new(0) };
    static IS_WRITTEN: Cell<bool> = const { Cell::new(false) };
}

fn uuid(ordinal: usize) -> Option<String> {
    std::env::var("CUDA_VISIBLE_DEVICES").unwrap().split(',').nth(ordinal).filter(|uuid| !uuid.is_empty()).map(String::from)
}

macro_rules! multiply_add {
    ($float:ty, $input:expr, $output:expr, $count:expr, $threads:expr) => {{
        let [a, b] = *($input as *const [$float; 2]);
        let chains: Vec<_> = (0..40u8).map(|start| (0..$count).fold(<$float>::from(start), |x, _| x.mul_add(a, b))).collect();
        for (thread, out) in from_raw_parts_mut($output as *mut $float, $threads).iter_mut().enumerate() {
            *out = chains[thread % 32..][..8].iter().sum();
        }
    }};
}

unsafe fn matrix_product(input: usize, output: usize, count: u32, warps: usize) {
    let from_fp16 = |bits: u16| {
        let bits = u32::from(bits);
        f32::from_bits((bits >> 15) << 31 | ((bits >> 10 & 31) + 112) << 23 | (bits & 1023) << 13)
    };
    let (input, output) = unsafe { (from_raw_parts(input as *const u16, 1024), from_raw_parts_mut(output as *mut f32, warps * 1024)) };
    for (place, out) in output.iter_mut().enumerate() {
        let (tile, row, column) = (place / 256 % 4, place / 16 % 16, place % 16);
        let (left, right) = (&input[tile / 2 * 256..], &input[(2 + tile % 2) * 256..]);
        *out = (0..16).map(|k| from_fp16(left[row * 16 + k]) * from_fp16(right[k * 16 + column])).sum::<f32>() * count as f32;
    }
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        extern "C" fn $name($($argument: $kind),*) -> i32 {
            unsafe { $body }
        }
    )*};
}

export! {
    fn cuInit(_flags: u32) { if uuid(0).is_some() { 0 } else { 100 } }
    fn cuDeviceGet(out: &mut i32, ordinal: i32) { uuid(ordinal as usize).map_or(101, |_| (*out = ordinal, 0).1) }
    fn cuDevicePrimaryCtxRetain(out: &mut usize, device: i32) { (*out = device as usize + 1, 0).1 }
    fn cuCtxSetCurrent(context: usize) { (DEVICE.set(context - 1), 0).1 }
    fn cuModuleLoadData(out: &mut *mut String, ptx: *const c_char) {
        (*out = Box::into_raw(Box::new(CStr::from_ptr(ptx).to_str().unwrap().into())), 0).1
    }
    fn cuModuleGetFunction(out: &mut usize, module: &String, name: *const c_char) {
        let name = CStr::from_ptr(name).to_str().unwrap();
        *out = KERNELS.iter().position(|known| *known == name).unwrap();
        if module.contains(&format!(".entry {name}(")) { 0 } else { 500 }
    }
    fn cuDeviceGetAttribute(out: &mut i32, which: i32, _device: i32) { (*out = if which == 16 { 1 } else { 300_000 }, 0).1 }
    fn cuMemAlloc_v2(out: &mut usize, bytes: usize) {
        let seconds_per_gib = std::env::var("STAND_IN_SECONDS_PER_GIB").map_or(0.0, |text| text.parse().unwrap());
        std::thread::sleep(std::time::Duration::from_secs_f64(seconds_per_gib * (bytes >> 20) as f64 / 1024.0));
        // A job's ballast is never touched.
        (*out = vec![0u128; bytes.min(8 << 20).div_ceil(16)].leak().as_ptr() as usize, 0).1
    }
    fn cuMemsetD8_v2(to: *mut u8, byte: u8, bytes: usize) { (IS_WRITTEN.set(false), to.write_bytes(byte, bytes), 0).2 }
    fn cuMemcpyHtoD_v2(to: *mut u8, from: *const u8, bytes: usize) { (to.copy_from(from, bytes), 0).1 }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: *const u8, bytes: usize) { (to.copy_from(from, bytes), 0).1 }
    fn cuLaunchKernel(kernel: usize, blocks: u32, _y: u32, _z: u32, width: u32, _rows: u32, _layers: u32, _shared: u32,
                      _stream: usize, values: &[*const usize; 3], _extra: usize) {
        let (input, output, count, threads) = (*values[0], *values[1], *values[2].cast::<u32>(), (blocks * width) as usize);
        QUEUED.set(QUEUED.get() + u32::from(kernel > 0));
        if kernel > 0 && !IS_WRITTEN.replace(true) {
            match KERNELS[kernel] {
                "fp32" => multiply_add!(f32, input, output, count, threads),
                "fp64" => multiply_add!(f64, input, output, count, threads),
                "tensor" => matrix_product(input, output, count, threads / 32),
                _ => (output as *mut u128).copy_from(input as *const u128, threads.min(count as usize)),
            }
            *(output as *mut u8).add(5) ^= u8::from(std::env::var("STAND_IN_WRONG").is_ok_and(|name| name == KERNELS[kernel]));
        }
        0
    }
    fn cuCtxSynchronize() {
        if let launches @ 1.. = QUEUED.take() {
            let lock = |what: &str| {
                let path = format!("{}.{}.{what}", std::env::var("STAND_IN_GPUS").unwrap(), uuid(DEVICE.get()).unwrap());
                let file = std::fs::File::create(path).unwrap();
                (file.lock().unwrap(), file).1
            };
            // Waiting at a gate keeps the process that has just had its turn from taking the next one too.
            let gate = lock("gate");
            let _turn = lock("turn");
            drop(gate);
            std::thread::sleep(LAUNCH * launches);
        }
        0
    }
}
