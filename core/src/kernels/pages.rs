//! Asking the system for huge pages, where finding a page costs more than reading it, and giving pages back.

/// An empty vector with room for `capacity` items. Linux is asked to back it with huge pages.
pub(crate) fn roomy<T>(capacity: usize) -> Vec<T> {
    let items = Vec::<T>::with_capacity(capacity);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = items.as_ptr().cast::<u8>();
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let length = (capacity * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range lies within the vector's allocation, and this advice changes no contents.
            unsafe {
                libc::madvise(start.wrapping_add(skipped).cast_mut().cast(), length, libc::MADV_HUGEPAGE)
            };
        }
    }
    items
}

/// `vec![item; count]`, in a [`roomy`] vector.
pub(crate) fn roomy_filled<T: Clone>(item: T, count: usize) -> Vec<T> {
    let mut items = roomy(count);
    items.resize(count, item);
    items
}

/// Fewer freed bytes are soon used again, and not worth a walk through the heap.
pub(crate) const WORTH_RETURNING: usize = 8 << 20;

/// Gives freed memory back to the system. glibc would keep it, and a process that fits again and again would grow.
pub(crate) fn return_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free, and may be called at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
