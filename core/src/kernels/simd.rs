//! Choosing vector instructions at run time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

/// A set of vector instructions. Bowyer uses the widest that the CPU has, unless the environment
/// variable `BOWYER_VECTOR_PATH` is `avx2` or `portable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VectorPath {
    /// What the compiler makes of plain Rust for the build's target, such as NEON or SSE2.
    Portable,
    /// x86-64 with AVX2 and BMI2.
    Avx2,
    /// x86-64 with AVX-512 as of Ice Lake and Zen 4.
    Avx512,
}

static WIDEST: LazyLock<VectorPath> = LazyLock::new(|| {
    let allowed = match std::env::var("BOWYER_VECTOR_PATH").as_deref() {
        Ok("portable") => VectorPath::Portable,
        Ok("avx2") => VectorPath::Avx2,
        _ => VectorPath::Avx512,
    };
    allowed.min(detect())
});
static CEILING: AtomicU8 = AtomicU8::new(VectorPath::Avx512 as u8);

impl VectorPath {
    /// Every path, narrowest first.
    pub const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The path in use. It is never wider than the CPU supports, which the kernels rely on.
    pub fn current() -> Self {
        Self::ALL[usize::from(CEILING.load(Ordering::Relaxed))].min(*WIDEST)
    }

    /// Keeps the whole process to this path or a narrower one. Only speed changes.
    pub fn set_ceiling(self) {
        CEILING.store(self as u8, Ordering::Relaxed);
    }
}

fn detect() -> VectorPath {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        if has!("avx2", "bmi1", "bmi2", "popcnt") {
            let wide = has!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi", "avx512vbmi2");
            return if wide { VectorPath::Avx512 } else { VectorPath::Avx2 };
        }
    }
    VectorPath::Portable
}

/// Compiles `work` once per path and runs the current one. `work`, and whatever it calls in its
/// loops, must be `#[inline(always)]`. Rust never fuses or reorders float operations, so the
/// copies agree bit for bit.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    on_path(
        VectorPath::current(),
        #[inline(always)]
        |_| work(),
    )
}

/// Like [`vectorized`], and tells `work` which path it is compiled for, so that it can use that
/// path's intrinsics. A `path` wider than the CPU's is narrowed.
#[inline(always)]
pub(super) fn on_path<R>(path: VectorPath, work: impl FnOnce(VectorPath) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn avx2<R>(work: impl FnOnce(VectorPath) -> R) -> R {
            work(VectorPath::Avx2)
        }
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2")]
        fn avx512<R>(work: impl FnOnce(VectorPath) -> R) -> R {
            work(VectorPath::Avx512)
        }
        match path.min(*WIDEST) {
            // SAFETY: `WIDEST` reaches this path only if `detect` found each feature enabled above.
            VectorPath::Avx512 => return unsafe { avx512(work) },
            // SAFETY: as above.
            VectorPath::Avx2 => return unsafe { avx2(work) },
            VectorPath::Portable => {}
        }
    }
    work(path.min(VectorPath::Portable))
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for all of `values`, which are needed soon.
#[inline(always)]
pub(crate) fn prefetch_all<T>(values: &[T]) {
    (0..size_of_val(values)).step_by(64).for_each(|byte| prefetch(values.as_ptr().wrapping_byte_add(byte)));
}
