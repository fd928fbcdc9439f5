/* Sends the calls of a library's functions elsewhere, where the order of loading does not.
 *
 * The library's own symbols are changed first. So whatever is bound from then on needs no care: a lazy binding,
 * a dlsym, and a library that is loaded later. Then the pointers that the loader has already filled in follow. Each
 * change is one aligned store, after which either function may be called.
 *
 * Call it from a constructor. No other thread can then be loading a library, whose pages are in flux. */
#include "agent.h"

#include <sys/auxv.h>
#include <sys/mman.h>

struct work {
    const struct redirection *all;
    size_t count;
    uintptr_t spared[2];
    bool has_failed;
};

static int protection_of(const struct module *module, uintptr_t address, uintptr_t page) {
    int protection = 0;
    for (const ElfW(Phdr) *header = module->headers; header < module->headers + module->header_count; header++) {
        uintptr_t start = module->bias + header->p_vaddr, end = start + header->p_memsz;
        if (header->p_type == PT_GNU_RELRO && address >= start / page * page && address < end / page * page) {
            return PROT_READ;
        }
        if (header->p_type == PT_LOAD && address >= start && address < end) {
            protection = PROT_READ | (header->p_flags & PF_W ? PROT_WRITE : 0) | (header->p_flags & PF_X ? PROT_EXEC : 0);
        }
    }
    return protection;
}

/* Leaves a word that the program has changed meanwhile. */
static bool replace(const struct module *module, uintptr_t *word, uintptr_t old, uintptr_t new) {
    uintptr_t page = getauxval(AT_PAGESZ);
    int protection = protection_of(module, (uintptr_t)word, page);
    void *start = (void *)((uintptr_t)word / page * page);
    bool is_protected = !(protection & PROT_WRITE);
    if (!protection || (is_protected && mprotect(start, page, protection | PROT_WRITE) != 0)) return false;
    __atomic_compare_exchange_n(word, &old, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (is_protected) mprotect(start, page, protection);
    return true;
}

static uintptr_t target_of(const struct work *work, uintptr_t address) {
    for (size_t index = 0; address && index < work->count; index++) {
        if ((uintptr_t)work->all[index].from == address) return (uintptr_t)work->all[index].to;
    }
    return 0;
}

static bool redirect_pointers(const struct module *module, void *context) {
    struct work *work = context;
    if (module->start == work->spared[0] || module->start == work->spared[1] || !module->symbols) return false;
    for (size_t table = 0; table < 2; table++) {
        const ElfW(Rela) *first = module->relocations[table].first;
        for (size_t index = 0; first && index < module->relocations[table].bytes / sizeof *first; index++) {
            size_t symbol = ELF64_R_SYM(first[index].r_info);
            uintptr_t *word = (uintptr_t *)(module->bias + first[index].r_offset);
            if (symbol == 0 || (uintptr_t)word % sizeof *word != 0) continue;
            int type = ELF64_ST_TYPE(module->symbols[symbol].st_info);
            if (type != STT_FUNC && type != STT_NOTYPE && type != STT_GNU_IFUNC) continue;
            uintptr_t old = __atomic_load_n(word, __ATOMIC_RELAXED), new = target_of(work, old);
            if (new && !replace(module, word, old, new)) work->has_failed = true;
        }
    }
    return false;
}

/* It goes by address, and so takes in a function's other names. False if a page could not be written. */
bool redirect(const struct module *definer, const struct redirection *all, size_t count, bool spares_definer) {
    struct module agent;
    find_module(redirect, &agent);
    struct work work = {all, count, {agent.start, spares_definer ? definer->start : 0}, false};
    size_t symbol_count = count_symbols(definer);
    for (ElfW(Sym) *symbol = definer->symbols; symbol < definer->symbols + symbol_count; symbol++) {
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF) continue;
        uintptr_t new = target_of(&work, definer->bias + symbol->st_value);
        if (new && !replace(definer, &symbol->st_value, symbol->st_value, new - definer->bias)) return false;
    }
    for_each_module(redirect_pointers, &work);
    return !work.has_failed;
}
