//! A desk whose gresim finds the stand-in driver libraries of `tests/stand_in/`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::support::{Desk, repository};

pub const TWO_CARDS: &str = "NVIDIA H200 NVL|GPU-aaaa|143771|\nNVIDIA H200 NVL|GPU-bbbb|143771|\n";

/// Folders with today's driver and with one that lacks some symbols.
fn libraries() -> &'static [PathBuf; 2] {
    static FOLDERS: OnceLock<[PathBuf; 2]> = OnceLock::new();
    FOLDERS.get_or_init(|| {
        ["new_driver", "old_driver"].map(|driver| {
            let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(driver);
            std::fs::create_dir_all(&folder).unwrap();
            for (source, library) in [("nvml.rs", "libnvidia-ml.so.1"), ("cuda.rs", "libcuda.so.1")] {
                let built = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
                    .args(["--edition=2024", "-O", "--crate-type=cdylib", "--cfg", driver, "-o"])
                    .args([folder.join(library), repository().join("tests/stand_in").join(source)])
                    .output()
                    .unwrap();
                assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
            }
            folder
        })
    })
}

/// Tests that depend on a wall clock hold this, so that they do not slow each other.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Desk {
    pub fn with_gpus(gpus: &str) -> Self {
        let mut desk = Self::new();
        desk.set_gpus(gpus);
        let file = desk_file(&desk);
        desk.set("LD_LIBRARY_PATH", &libraries()[0]).set("STAND_IN_GPUS", file);
        desk
    }

    pub fn with_old_driver(mut self) -> Self {
        self.set("LD_LIBRARY_PATH", &libraries()[1]);
        self
    }

    /// Whole or not at all, since a running gresim reads it.
    pub fn set_gpus(&self, gpus: &str) {
        self.write("gpus.new", gpus);
        std::fs::rename(self.path("gpus.new"), desk_file(self)).unwrap();
    }
}

fn desk_file(desk: &Desk) -> PathBuf {
    desk.path("gpus")
}
