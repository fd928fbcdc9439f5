/* The loaded program and libraries, and their symbols. dlsym would allocate, and before glibc 2.34 it needs a
 * library that the program may not have. */
#include "agent.h"

#include <string.h>
#include <sys/auxv.h>

#define HIDDEN_VERSION 0x8000

struct visitor {
    bool (*visit)(const struct module *, void *);
    void *context;
};

static void read_dynamic_section(const ElfW(Dyn) *entry, struct module *module) {
    for (; entry->d_tag != DT_NULL; entry++) {
        /* The loader has added the bias, unless the section is read-only. */
        void *address = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < module->bias ? module->bias : 0));
        switch (entry->d_tag) {
        case DT_SYMTAB: module->symbols = address; break;
        case DT_STRTAB: module->names = address; break;
        case DT_VERSYM: module->versions = address; break;
        case DT_HASH: module->hash = address; break;
        case DT_GNU_HASH: module->gnu_hash = address; break;
        case DT_RELA: module->relocations[0].first = address; break;
        case DT_RELASZ: module->relocations[0].bytes = entry->d_un.d_val; break;
        case DT_JMPREL: module->relocations[1].first = address; break;
        case DT_PLTRELSZ: module->relocations[1].bytes = entry->d_un.d_val; break;
        }
    }
}

static int visit_one(struct dl_phdr_info *info, size_t size, void *visitor) {
    (void)size;
    struct module module = {.bias = info->dlpi_addr, .start = UINTPTR_MAX, .path = info->dlpi_name,
                            .headers = info->dlpi_phdr, .header_count = info->dlpi_phnum};
    for (const ElfW(Phdr) *header = module.headers; header < module.headers + module.header_count; header++) {
        uintptr_t start = module.bias + header->p_vaddr;
        if (header->p_type == PT_DYNAMIC) read_dynamic_section((const ElfW(Dyn) *)start, &module);
        if (header->p_type != PT_LOAD) continue;
        if (start < module.start) module.start = start;
        if (start + header->p_memsz > module.end) module.end = start + header->p_memsz;
    }
    return ((struct visitor *)visitor)->visit(&module, ((struct visitor *)visitor)->context);
}

/* In the order of loading, until `visit` gives true. None is unloaded meanwhile. */
void for_each_module(bool (*visit)(const struct module *, void *), void *context) {
    dl_iterate_phdr(visit_one, &(struct visitor){visit, context});
}

/* Another library may lie between two of its segments. */
bool holds(const struct module *module, const void *address) {
    for (const ElfW(Phdr) *header = module->headers; header < module->headers + module->header_count; header++) {
        if (header->p_type == PT_LOAD && (uintptr_t)address - module->bias - header->p_vaddr < header->p_memsz) return true;
    }
    return false;
}

static bool take_if_it_holds(const struct module *module, void *context) {
    struct module *found = context;
    if (!holds(module, (void *)found->start)) return false;
    *found = *module;
    return true;
}

bool find_module(const void *address, struct module *found) {
    *found = (struct module){.start = (uintptr_t)address};
    for_each_module(take_if_it_holds, found);
    return found->end != 0;
}

/* The table is four numbers, a Bloom filter, the first symbol of each bucket, and each symbol's hash. */
static const uint32_t *gnu_buckets(const uint32_t *table) {
    return table + 4 + 2 * table[2];
}

static bool ends_gnu_chain(const uint32_t *table, uint32_t symbol) {
    return gnu_buckets(table)[table[0] + symbol - table[1]] & 1;
}

size_t count_symbols(const struct module *module) {
    const uint32_t *table = module->gnu_hash;
    if (!table) return module->hash ? module->hash[1] : 0;
    uint32_t last = 0;
    for (uint32_t bucket = 0; bucket < table[0]; bucket++) {
        if (gnu_buckets(table)[bucket] > last) last = gnu_buckets(table)[bucket];
    }
    if (last == 0) return 0;
    while (!ends_gnu_chain(table, last)) last++;
    return last + 1;
}

static void *address_if_named(const struct module *module, size_t index, const char *name) {
    const ElfW(Sym) *symbol = &module->symbols[index];
    if (symbol->st_shndx == SHN_UNDEF || (module->versions && module->versions[index] & HIDDEN_VERSION)) return NULL;
    if (strcmp(module->names + symbol->st_name, name) != 0) return NULL;
    void *address = (void *)(module->bias + symbol->st_value);
    if (ELF64_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC) return address;
    return ((void *(*)(unsigned long, void *))address)(getauxval(AT_HWCAP), NULL);
}

void *find_in(const struct module *module, const char *name) {
    const uint32_t *table = module->gnu_hash;
    void *found = NULL;
    if (!module->symbols || !module->names) return NULL;
    if (!table) {
        size_t count = count_symbols(module);
        for (size_t index = 0; !found && index < count; index++) found = address_if_named(module, index, name);
        return found;
    }
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    uint32_t index = table[0] ? gnu_buckets(table)[hash % table[0]] : 0;
    while (index != 0 && !(found = address_if_named(module, index, name))) {
        index = ends_gnu_chain(table, index) ? 0 : index + 1;
    }
    return found;
}

struct search {
    const char *name;
    bool has_begun;
    void *found;
};

static bool search_in(const struct module *module, void *context) {
    struct search *search = context;
    if (holds(module, search_in)) {
        search->has_begun = true;
    } else if (search->has_begun) {
        search->found = find_in(module, search->name);
    }
    return search->found;
}

static void *search_for(const char *name, bool has_begun) {
    struct search search = {name, has_begun, NULL};
    for_each_module(search_in, &search);
    return search.found;
}

/* The first definition that is not the agent's. */
void *find_first(const char *name) {
    return search_for(name, true);
}

/* The first one behind the agent, or else any. */
void *find_next(const char *name) {
    void *found = search_for(name, false);
    return found ? found : find_first(name);
}
