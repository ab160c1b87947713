//! Redirects the calls that one loaded library makes to a function of another.
//!
//! ONNX Runtime and TensorFlow have no setting that bounds all they allocate. But such calls go through
//! the caller's table of imports, or a class's table of virtual functions, and changing an entry there
//! leaves the rest of the process alone.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

/// The name of an imported function, and the function to call in its place.
pub type Redirection = (&'static CStr, *const c_void);

/// Acts on each loaded library whose file's name starts with `library`, and gives the number of entries
/// changed. That is always 0 except on Linux.
///
/// # Safety
/// Each replacement has the type of the function that it replaces, and does all that its callers rely on.
pub unsafe fn redirect(library: &str, redirections: &[Redirection]) -> usize {
    // SAFETY: as the caller promised.
    unsafe { change(library, redirections, false) }
}

/// The same, and also for a library's calls to a function that it exports itself.
///
/// # Safety
/// As for [`redirect`].
pub unsafe fn redirect_own_too(library: &str, redirections: &[Redirection]) -> usize {
    // SAFETY: as the caller promised.
    unsafe { change(library, redirections, true) }
}

unsafe fn change(library: &str, redirections: &[Redirection], own_too: bool) -> usize {
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    // SAFETY: as the caller promised.
    return unsafe { elf::redirect(library, redirections, own_too) };
    #[allow(unreachable_code)]
    {
        let _ = (library, redirections, own_too);
        0
    }
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod elf {
    use std::ffi::{CStr, c_char, c_int, c_void};
    use std::ops::Range;
    use std::slice;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

    use super::Redirection;

    // The tags of the dynamic section, as in `elf.h`.
    const DT_PLTRELSZ: usize = 2;
    const DT_STRTAB: usize = 5;
    const DT_SYMTAB: usize = 6;
    const DT_RELA: usize = 7;
    const DT_RELASZ: usize = 8;
    const DT_JMPREL: usize = 23;
    const DT_RELACOUNT: usize = 0x6fff_fff9;
    /// `GLOB_DAT` and `JUMP_SLOT`, the relocations that fill the table of imports.
    const IMPORTS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };
    /// A plain address, as in a table of virtual functions.
    const ABSOLUTE: u32 = if cfg!(target_arch = "x86_64") { 1 } else { 257 };

    /// `Elf64_Rela`.
    #[repr(C)]
    struct Relocation {
        offset: usize,
        info: u64,
        addend: i64,
    }

    struct Search<'a> {
        library: &'a str,
        redirections: &'a [Redirection],
        own_too: bool,
        changed: usize,
    }

    pub unsafe fn redirect(library: &str, redirections: &[Redirection], own_too: bool) -> usize {
        let mut search = Search { library, redirections, own_too, changed: 0 };
        // SAFETY: `visit` is given the search, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.changed
    }

    unsafe extern "C" fn visit(object: *mut dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays mapped during the call.
        unsafe {
            let (object, search) = (&*object, &mut *search.cast::<Search<'_>>());
            let file = CStr::from_ptr(object.dlpi_name).to_bytes().rsplit(|&byte| byte == b'/').next();
            if file.is_some_and(|file| file.starts_with(search.library.as_bytes())) {
                search.changed += patch(object, search.redirections, search.own_too).unwrap_or(0);
            }
        }
        0
    }

    unsafe fn patch(object: &dl_phdr_info, redirections: &[Redirection], own_too: bool) -> Option<usize> {
        let base = object.dlpi_addr as usize;
        // SAFETY: these are the tables by which the loader itself linked the object.
        unsafe {
            let segments = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            let span =
                |it: &Elf64_Phdr| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize;
            let segment = |kind| segments.iter().find(|it| it.p_type == kind).map(span);
            let dynamic = segment(libc::PT_DYNAMIC)?;
            let entries = slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16);
            let value =
                |tag| entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1]);
            // Only some loaders make these addresses absolute.
            let address = |tag| value(tag).map(|it| if it < base { base + it } else { it });
            let table = |start, size| {
                let count = value(size)? / size_of::<Relocation>();
                Some(slice::from_raw_parts(address(start)? as *const Relocation, count))
            };
            let (symbols, names) = (address(DT_SYMTAB)? as *const Elf64_Sym, address(DT_STRTAB)?);
            // The relative ones come first, and are by far the most.
            let data = table(DT_RELA, DT_RELASZ).and_then(|all| all.get(value(DT_RELACOUNT).unwrap_or(0)..));
            let relocations = table(DT_JMPREL, DT_PLTRELSZ).into_iter().chain(data).flatten();
            let (sealed, mut changed) = (segment(libc::PT_GNU_RELRO).unwrap_or_default(), 0);
            for relocation in relocations {
                let (kind, entry) = (relocation.info as u32, base + relocation.offset);
                let symbol = &*symbols.add((relocation.info >> 32) as usize);
                let is_virtual = kind == ABSOLUTE && relocation.addend == 0 && sealed.contains(&entry);
                if !(is_virtual || (IMPORTS.contains(&kind) && (own_too || symbol.st_shndx == 0))) {
                    continue;
                }
                let name = CStr::from_ptr((names + symbol.st_name as usize) as *const c_char);
                if let Some((_, replacement)) = redirections.iter().find(|(wanted, _)| *wanted == name) {
                    changed += usize::from(store(entry, *replacement as usize, sealed.clone()));
                }
            }
            Some(changed)
        }
    }

    /// The loader has made the whole pages of `sealed` read-only.
    unsafe fn store(entry: usize, function: usize, sealed: Range<usize>) -> bool {
        // SAFETY: the entry is an aligned word in a data page. Other threads call the old function or the new.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = |address: usize| address & !(size - 1);
            let is_sealed = (page(sealed.start)..page(sealed.end)).contains(&entry);
            let protect =
                |access| !is_sealed || libc::mprotect(page(entry) as *mut c_void, size, access) == 0;
            if !protect(libc::PROT_READ | libc::PROT_WRITE) {
                return false;
            }
            AtomicUsize::from_ptr(entry as *mut usize).store(function, Ordering::Release);
            protect(libc::PROT_READ);
        }
        true
    }
}
