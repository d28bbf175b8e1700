//! Memory, hugepages and samepage merging.

use hostcap_compute::host::{Host, Hugepages, Ksm, NumaFreeMemory, TransparentHugepages};

use super::files::{Gap, Tree, fact_of};

const MM: &str = "sys/kernel/mm";

pub(super) fn read(tree: &Tree, page_bytes: Option<u64>, host: &mut Host) {
    let meminfo = |text: &str| Some((total_bytes(text)?, default_pool(text)));
    let path = "proc/meminfo";
    host.hugepages = hugepages(tree, &format!("{MM}/hugepages"));
    if let Ok((total, default_pool)) = tree.expected(path, tree.parse(path, meminfo)) {
        host.memory_bytes = Some(total);
        if host.hugepages.is_empty() {
            host.hugepages.extend(default_pool);
        }
    }
    host.kernel.transparent_hugepages = transparent_hugepages(tree);
    host.ksm = ksm(tree, page_bytes);
}

/// `MemTotal`, from the whole host's `meminfo` or from a NUMA node's.
pub(super) fn total_bytes(meminfo: &str) -> Option<u64> {
    bytes_of(meminfo, "MemTotal:")
}

/// Reads what is free of the whole host's memory, and of each of its NUMA nodes'.
pub(super) fn read_free(tree: &Tree, host: &mut Host) {
    let read = |path: &str, key| bytes_of(&tree.text(path).ok()?, key);
    host.available_memory_bytes = read("proc/meminfo", "MemAvailable:");
    host.zfs_cache_bytes = tree
        .files
        .read("proc/spl/kstat/zfs/arcstats")
        .ok()
        .and_then(|it| zfs_cache(&it));
    let free = host.numa.iter().filter_map(|node| {
        let bytes = read(
            &format!("sys/devices/system/node/node{}/meminfo", node.id),
            "MemFree:",
        )?;
        Some(NumaFreeMemory {
            node: node.id,
            bytes,
        })
    });
    host.numa_free_memory = free.collect();
}

/// `MemAvailable` leaves out ZFS's cache, which shrinks to `c_min` on demand.
fn zfs_cache(statistics: &str) -> Option<u64> {
    let value = |name| {
        let line = statistics
            .lines()
            .find(|it| it.split_whitespace().next() == Some(name))?;
        line.split_whitespace().nth(2)?.parse::<u64>().ok()
    };
    Some(value("size")?.saturating_sub(value("c_min")?))
}

fn bytes_of(meminfo: &str, key: &str) -> Option<u64> {
    let (_, rest) = meminfo.split_once(key)?;
    kibibytes(rest.lines().next()?)
}

fn kibibytes(text: &str) -> Option<u64> {
    let number = text.trim().strip_suffix("kB")?.trim_end();
    number.parse::<u64>().ok()?.checked_mul(1024)
}

/// The pool of the default page size, which is all that a capture without `/sys` shows.
#[cfg(target_os = "linux")]
fn default_pool(meminfo: &str) -> Option<Hugepages> {
    use procfs::{FromRead, Meminfo};

    // procfs panics on a key that ends outside ASCII, and on a value that overflows as bytes.
    let is_small = |word: &str| word.parse::<u64>().is_ok_and(|number| number < 1 << 54);
    let is_safe = |word: &str| word.ends_with(':') || word == "kB" || is_small(word);
    if !meminfo.is_ascii() || !meminfo.split_whitespace().all(is_safe) {
        return None;
    }
    let meminfo = Meminfo::from_read(meminfo.as_bytes()).ok()?;
    Some(Hugepages {
        size_bytes: meminfo.hugepagesize?,
        total: meminfo.hugepages_total,
        free: meminfo.hugepages_free,
    })
}

#[cfg(not(target_os = "linux"))]
fn default_pool(_: &str) -> Option<Hugepages> {
    None
}

/// The pools under one directory, smallest pages first.
pub(super) fn hugepages(tree: &Tree, directory: &str) -> Vec<Hugepages> {
    let pool = |name: String| {
        let count = |file| tree.number(&format!("{directory}/{name}/{file}")).ok();
        Some(Hugepages {
            size_bytes: kibibytes(name.strip_prefix("hugepages-")?)?,
            total: count("nr_hugepages"),
            free: count("free_hugepages"),
        })
    };
    let names = tree.list(directory).unwrap_or_default();
    let mut pools: Vec<_> = names.into_iter().filter_map(pool).collect();
    pools.sort_by_key(|pool| pool.size_bytes);
    pools
}

fn transparent_hugepages(tree: &Tree) -> Option<TransparentHugepages> {
    let chosen = |text: &str| match text.split(['[', ']']).nth(1)? {
        "always" => Some(Some(TransparentHugepages::Always)),
        "madvise" => Some(Some(TransparentHugepages::Madvise)),
        "never" => Some(Some(TransparentHugepages::Never)),
        _ => Some(None),
    };
    let path = format!("{MM}/transparent_hugepage/enabled");
    tree.parse(&path, chosen).ok().flatten()
}

fn ksm(tree: &Tree, page_bytes: Option<u64>) -> Ksm {
    let number = |file| tree.number::<u64>(&format!("{MM}/ksm/{file}"));
    let run = tree.or_none(number("run").map(Some), MM);
    let saved_pages = || {
        // Linux 6.6 began to count pages merged into the zero page, and counts them apart.
        let zero_pages = match number("ksm_zero_pages") {
            Err(Gap::Missing) => 0,
            counted => counted.ok()?,
        };
        number("pages_sharing").ok()?.checked_add(zero_pages)
    };
    Ksm {
        available: fact_of(run.map(|run| run.is_some())),
        running: fact_of(run.map(|run| run == Some(1))),
        saved_bytes: page_bytes.and_then(|size| saved_pages()?.checked_mul(size)),
    }
}
