//! What each kernel is given, how much work one launch is, and the result that it must give.

use std::ffi::{CStr, CString};

use super::cuda::{Context, Done, Driver, Launch, THREADS_PER_BLOCK};

const PTX: &str = include_str!("kernels.ptx");
const LANES: u32 = 32;
const CHAINS: u32 = 8;
/// Whole waves on cards that hold four, six or eight blocks on an SM at once.
const BLOCKS_PER_SM: u32 = 24;
const TILE: usize = 16;
/// Bandwidth's pattern is a prime number of pieces long, so that a piece in the wrong place shows.
const PATTERN_PIECES: u32 = 65_521;
/// A larger output is checked in this many windows, its first and last bytes among them.
const WINDOWS: usize = 32;
const WINDOW_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    Fp32,
    Fp64,
    Tensor,
    Bandwidth,
}

impl Kernel {
    pub const ALL: [Self; 4] = [Self::Fp32, Self::Fp64, Self::Tensor, Self::Bandwidth];

    fn entry(self) -> &'static CStr {
        [c"fp32", c"fp64", c"tensor", c"bandwidth"][self as usize]
    }

    pub fn name(self) -> &'static str {
        self.entry().to_str().unwrap_or_default()
    }

    pub fn unit(self) -> &'static str {
        if self == Self::Bandwidth { "GB/s" } else { "TFLOPS" }
    }
}

struct Plan {
    blocks: u32,
    count: u32,
    /// Each repeats to the end of its buffer.
    input: Vec<u8>,
    expected: Vec<u8>,
    input_bytes: usize,
    output_bytes: usize,
    /// Of one launch, in TFLOP or GB.
    work: f64,
}

/// A fused multiply-add rounds once, on the card as on the host, so the sums must agree to the last bit.
macro_rules! multiply_add {
    ($float:ty, $steps:expr, $sm_count:expr) => {{
        let (a, b, blocks): ($float, $float, u32) = (0.99993, 0.37, $sm_count * BLOCKS_PER_SM);
        let chain = |start: u32| (0..$steps).fold(start as $float, |x, _| x.mul_add(a, b));
        let chains: Vec<_> = (0..LANES + CHAINS).map(chain).collect();
        let sums = chains.windows(CHAINS as usize).take(LANES as usize).map(|chain| chain.iter().sum::<$float>());
        let threads = (blocks * THREADS_PER_BLOCK) as usize;
        Plan {
            blocks,
            count: $steps,
            input: [a, b].iter().flat_map(|number| number.to_le_bytes()).collect(),
            expected: sums.flat_map(<$float>::to_le_bytes).collect(),
            input_bytes: 2 * size_of::<$float>(),
            output_bytes: threads * size_of::<$float>(),
            work: threads as f64 * f64::from(CHAINS * $steps) * 2.0 / 1e12,
        }
    }};
}

/// Small whole numbers keep every product and sum exact, in whatever order the tensor cores add.
fn matrix_product(sm_count: u32) -> Plan {
    const STEPS: u32 = 8192;
    const AS_FP16: [(i32, u16); 4] = [(-1, 0xbc00), (1, 0x3c00), (2, 0x4000), (3, 0x4200)];
    let entries: Vec<_> = (0..4 * TILE * TILE).map(|place| AS_FP16[(scrambled(place as u32) >> 30) as usize]).collect();
    let at = |matrix: usize, row: usize, column: usize| entries[(matrix * TILE + row) * TILE + column].0;
    let product = |(left, right): (usize, usize)| {
        let cell =
            move |cell: usize| (0..TILE).map(|k| at(left, cell / TILE, k) * at(right, k, cell % TILE)).sum::<i32>();
        (0..TILE * TILE).flat_map(move |place| ((cell(place) * STEPS as i32) as f32).to_le_bytes())
    };
    let expected: Vec<_> = [(0, 2), (0, 3), (1, 2), (1, 3)].into_iter().flat_map(product).collect();
    let (blocks, input) = (sm_count * 2, entries.iter().flat_map(|entry| entry.1.to_le_bytes()).collect::<Vec<_>>());
    let warps = (blocks * THREADS_PER_BLOCK / LANES) as usize;
    let work = (warps * 4 * 2 * TILE.pow(3)) as f64 * f64::from(STEPS) / 1e12;
    Plan { blocks, count: STEPS, input_bytes: input.len(), input, output_bytes: warps * expected.len(), expected, work }
}

fn scrambled(number: u32) -> u32 {
    (number + 1).wrapping_mul(0x9e37_79b1)
}

/// Each buffer is four times the L2 cache, so that the copy goes through memory.
fn copy(l2_cache_bytes: usize) -> Plan {
    let blocks = (4 * l2_cache_bytes).div_ceil(16 * THREADS_PER_BLOCK as usize) as u32;
    let count = blocks * THREADS_PER_BLOCK;
    let pattern: Vec<_> = (0..PATTERN_PIECES * 4).flat_map(|word| scrambled(word).to_le_bytes()).collect();
    let bytes = count as usize * 16;
    Plan {
        blocks,
        count,
        input: pattern.clone(),
        expected: pattern,
        input_bytes: bytes,
        output_bytes: bytes,
        work: 2.0 * bytes as f64 / 1e9,
    }
}

pub struct Ready<'a> {
    pub context: Context<'a>,
    kernel: Kernel,
    launch: Launch,
    expected: Vec<u8>,
    /// Of one launch, in the kernel's unit times seconds.
    pub work: f64,
}

impl<'a> Ready<'a> {
    pub fn on(driver: &'a Driver, ordinal: usize, kernel: Kernel) -> Done<Self> {
        let context = driver.open(ordinal, &CString::new(PTX).map_err(|error| error.to_string())?)?;
        let plan = match kernel {
            Kernel::Fp32 => multiply_add!(f32, 4096, context.sm_count),
            // Shorter, because some cards are 64 times slower at it.
            Kernel::Fp64 => multiply_add!(f64, 1024, context.sm_count),
            Kernel::Tensor => matrix_product(context.sm_count),
            Kernel::Bandwidth => copy(context.l2_cache_bytes),
        };
        let (input, output) = (context.allocate(plan.input_bytes)?, context.allocate(plan.output_bytes)?);
        context.fill(input, &plan.input)?;
        context.clear(output)?;
        let launch = Launch {
            function: context.function(kernel.entry())?,
            blocks: plan.blocks,
            input,
            output,
            count: plan.count,
        };
        Ok(Self { context, kernel, launch, expected: plan.expected, work: plan.work })
    }

    pub fn bytes_held(&self) -> usize {
        self.launch.input.bytes + self.launch.output.bytes
    }

    pub fn run(&self, times: u64) -> Done<()> {
        self.context.run(&self.launch, times)
    }

    /// A kernel that does nothing, for the cost of a launch.
    pub fn nothing(&self) -> Done<Launch> {
        Ok(Launch { function: self.context.function(c"nothing")?, blocks: 1, ..self.launch })
    }

    /// Checks the result, and wipes it so that the next check needs a new one.
    pub fn verify(&self) -> Done<()> {
        let output = self.launch.output;
        let last = output.bytes.saturating_sub(WINDOW_BYTES);
        for offset in (0..WINDOWS).map(|window| last * window / (WINDOWS - 1)) {
            let expected = self.expected.iter().cycle().skip(offset % self.expected.len());
            if self.context.read(output, offset, WINDOW_BYTES)?.iter().zip(expected).any(|(got, wanted)| got != wanted)
            {
                return Err(format!("the {} kernel gave a wrong result, so it has no speed", self.kernel.name()));
            }
        }
        self.context.clear(output)?;
        self.context.wait()
    }
}
