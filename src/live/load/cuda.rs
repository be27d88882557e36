//! The few calls of the CUDA driver API that the loads need. libcuda comes with the driver, so no toolkit is needed.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

pub type Done<T> = Result<T, String>;
type Opaque = *mut c_void;

const SM_COUNT: c_int = 16;
const L2_CACHE_BYTES: c_int = 38;

/// Calls a function of the library with the C types given, and turns its status into a message.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*)) => {{
        let name = stringify!($name);
        // SAFETY: each use states the function's signature in cuda.h, and passes pointers that outlive the call.
        let status = unsafe {
            let function = $library.get::<unsafe extern "C" fn($($kind),*) -> c_int>(name.as_bytes());
            function.map(|function| function($($argument),*))
        };
        status.map_err(|_| format!("the driver lacks {name}")).and_then(|status| check(name, status))
    }};
}

fn check(call: &str, status: c_int) -> Done<()> {
    let meaning = match status {
        0 => return Ok(()),
        2 => "out of GPU memory",
        46 => "the GPU takes no further process",
        100 => "no device is visible",
        209 | 218 => "the kernels need a GPU from Volta on",
        221 => "the driver's PTX compiler is missing",
        222 => "the driver is too old for the kernels",
        223 => "compiling PTX is switched off",
        _ => "see CUresult in NVIDIA's driver API",
    };
    Err(format!("{call} failed with CUDA error {status}: {meaning}"))
}

pub struct Driver(Library);

/// One device, for the thread that opened it. What it allocates lasts until the process ends.
pub struct Context<'a> {
    library: &'a Library,
    module: Opaque,
    pub sm_count: u32,
    pub l2_cache_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Buffer {
    address: u64,
    pub bytes: usize,
}

pub struct Launch {
    pub function: Function,
    pub blocks: u32,
    pub input: Buffer,
    pub output: Buffer,
    pub count: u32,
}

#[derive(Clone, Copy)]
pub struct Function(Opaque);

pub const THREADS_PER_BLOCK: u32 = 256;

impl Driver {
    pub fn load() -> Done<Self> {
        // SAFETY: libcuda's initialisers ask nothing of the caller.
        let library = unsafe { Library::new("libcuda.so.1") };
        let library = library.map_err(|_| "libcuda.so.1 was not found; a container needs the `compute` capability")?;
        call!(library, cuInit(0 => c_uint)).map(|()| Self(library))
    }

    pub fn open(&self, ordinal: usize, ptx: &CStr) -> Done<Context<'_>> {
        let (library, mut device, mut context, mut module) = (&self.0, 0, null_mut(), null_mut());
        call!(library, cuDeviceGet(&mut device => *mut c_int, ordinal as c_int => c_int))?;
        call!(library, cuDevicePrimaryCtxRetain(&mut context => *mut Opaque, device => c_int))?;
        call!(library, cuCtxSetCurrent(context => Opaque))?;
        call!(library, cuModuleLoadData(&mut module => *mut Opaque, ptx.as_ptr() => *const c_char))?;
        let attribute = |which: c_int| {
            let mut value = 0;
            call!(library, cuDeviceGetAttribute(&mut value => *mut c_int, which => c_int, device => c_int))
                .map(|()| value.max(1))
        };
        Ok(Context {
            library,
            module,
            sm_count: attribute(SM_COUNT)? as u32,
            l2_cache_bytes: attribute(L2_CACHE_BYTES)? as usize,
        })
    }
}

impl Context<'_> {
    pub fn function(&self, name: &CStr) -> Done<Function> {
        let mut function = null_mut();
        call!(self.library, cuModuleGetFunction(&mut function => *mut Opaque, self.module => Opaque, name.as_ptr() => *const c_char))
            .map(|()| Function(function))
    }

    pub fn allocate(&self, bytes: usize) -> Done<Buffer> {
        let mut address = 0;
        call!(self.library, cuMemAlloc_v2(&mut address => *mut u64, bytes => usize)).map(|()| Buffer { address, bytes })
    }

    pub fn clear(&self, buffer: Buffer) -> Done<()> {
        call!(self.library, cuMemsetD8_v2(buffer.address => u64, 0 => u8, buffer.bytes => usize))
    }

    /// Repeats the pattern to the buffer's end.
    pub fn fill(&self, buffer: Buffer, pattern: &[u8]) -> Done<()> {
        (0..buffer.bytes).step_by(pattern.len()).try_for_each(|offset| {
            let (to, bytes) = (buffer.address + offset as u64, pattern.len().min(buffer.bytes - offset));
            call!(self.library, cuMemcpyHtoD_v2(to => u64, pattern.as_ptr() => *const u8, bytes => usize))
        })
    }

    /// Up to `most` bytes from `offset`.
    pub fn read(&self, buffer: Buffer, offset: usize, most: usize) -> Done<Vec<u8>> {
        let (from, mut bytes) = (buffer.address + offset as u64, vec![0; most.min(buffer.bytes - offset)]);
        call!(self.library, cuMemcpyDtoH_v2(bytes.as_mut_ptr() => *mut u8, from => u64, bytes.len() => usize))
            .map(|()| bytes)
    }

    /// Launches it so many times, and waits for the last.
    pub fn run(&self, launch: &Launch, times: u64) -> Done<()> {
        let values = [
            (&raw const launch.input.address).cast(),
            (&raw const launch.output.address).cast(),
            (&raw const launch.count).cast(),
        ];
        for _ in 0..times {
            call!(self.library, cuLaunchKernel(
                launch.function.0 => Opaque,
                launch.blocks => c_uint, 1 => c_uint, 1 => c_uint,
                THREADS_PER_BLOCK => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, null_mut() => Opaque,
                values.as_ptr() => *const *const c_void, null() => *const *const c_void
            ))?;
        }
        self.wait()
    }

    pub fn wait(&self) -> Done<()> {
        call!(self.library, cuCtxSynchronize())
    }
}
