/* The agent: the only code of heaplens inside a program under `heaplens run` or `heaplens attach`.
 *
 * It is the recorder, and the C that puts it in front of malloc. It has no thread, holds none of the program's
 * descriptors, leaves nothing in its environment, and waits for heaplens only with a timeout. */
#pragma once
#define _GNU_SOURCE

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))
#pragma GCC visibility push(hidden)

/* recorder/src/agent/mod.rs explains these. */
struct sock_filter;
struct countdown {
    uint64_t left, given;
};
/* Others change these two, and each hook reads them once. */
extern uint64_t heaplens_surcharge;
extern uint8_t heaplens_filter[1 << 20];
bool heaplens_start(int file, bool is_before_main, size_t (*usable_size)(void *), const uint64_t *facts, size_t count);
void *heaplens_allocate(struct countdown *own, void *(*function)(void *), void *context, void *old, size_t size);
void heaplens_forget(struct countdown *own, void *block);
void heaplens_catch_up(struct countdown *own);
void heaplens_leave(void);
bool heaplens_is_recording(void);
void heaplens_confine(bool ends);
bool heaplens_filter_allows(const struct sock_filter *filter, size_t length, long number, const long *arguments);

/* From the variable HEAPLENS_AGENT. All zero under `attach`. src/cli/remote/protocol.rs is the other side. */
struct settings {
    pid_t program;
    int reports_exit;
    int follows_execs;
    char channel[64];
};
extern struct settings settings;

/* The agent tells, on the helper's socket. */
#define NOTICE_EXEC "exec"
#define NOTICE_SPAWN "born"
#define NOTICE_LOAD "load"
#define NOTICE_EXIT "exit"
#define NOTICE_DAEMON "away"

/* The entries that the helper adds to an environment: all before the program's own but the last, which is
 * LD_PRELOAD. Of two entries with one name, getenv takes the first and the dynamic loader the last. */
#define ADDED_ENTRIES 4
#define SETTINGS_PREFIX "HEAPLENS_AGENT="

/* lifecycle.c */
void start_if_preloaded(void);
bool is_first_process(void);
bool has_prefix(const char *text, const char *prefix);
int open_notice(const char *kind);

/* channel.c */
void close_descriptor(int descriptor);
int channel_connect(void);
bool channel_send(int socket, const void *bytes, size_t length, int attached);
ssize_t channel_receive(int socket, void *bytes, size_t length, int *attached);
int move_out_of_the_way(int descriptor);

/* modules.c */
struct module {
    uintptr_t bias, start, end;
    const char *path;
    const ElfW(Phdr) *headers;
    size_t header_count;
    ElfW(Sym) *symbols;
    const char *names;
    const uint16_t *versions;
    const uint32_t *hash, *gnu_hash;
    struct {
        const ElfW(Rela) *first;
        size_t bytes;
    } relocations[2];
};
void for_each_module(bool (*visit)(const struct module *module, void *context), void *context);
bool holds(const struct module *module, const void *address);
bool find_module(const void *address, struct module *found);
size_t count_symbols(const struct module *module);
void *find_in(const struct module *module, const char *name);
void *find_next(const char *name);
void *find_first(const char *name);

/* redirect.c */
struct redirection {
    void *from, *to;
};
bool redirect(const struct module *definer, const struct redirection *all, size_t count, bool spares_definer);

/* allocator.c */
struct allocator {
    void (*free)(void *);
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*valloc)(size_t);
    void *(*pvalloc)(size_t);
    size_t (*malloc_usable_size)(void *);
    int (*mallctl)(const char *, void *, size_t *, void *, size_t);
    void *(*mallocx)(size_t, int);
    void *(*rallocx)(void *, size_t, int);
    size_t (*xallocx)(void *, size_t, size_t, int);
    void (*dallocx)(void *, int);
    void (*sdallocx)(void *, size_t, int);
};
/* What the hooks call. */
extern struct allocator next;
void allocator_find(bool is_preloaded);
bool allocator_is_bundled(void);
bool allocator_redirect(bool is_preloaded);
bool allocator_record(int journal, bool is_preloaded);

/* hooks.c, and operators.c for C++ */
extern const struct allocator HOOKS;
void hooks_check_results(void);
bool hooks_install_in_jemalloc(void);
void hooks_aside(void (*work)(void));
void hooks_after_fork(void);
size_t operators_list(const struct module *definer, struct redirection *into);
#define MAX_OPERATORS 32

/* sandbox.c */
void sandbox_redirect(void);
bool sandbox_allows_notices(void);
bool sandbox_allows_another_agent(void);

#pragma GCC visibility pop

/* The next definition of a function that the agent stands in front of. It is looked up at load, because that is not
 * safe after fork, and also on demand, for constructors that run before ours. */
#define DECLARE_NEXT(name)                                         \
    static __typeof__(name) *next_##name(void) {                   \
        static __typeof__(name) *found;                            \
        static bool was_sought;                                    \
        if (!was_sought) found = find_next(#name);                 \
        was_sought = true;                                         \
        return found;                                              \
    }                                                              \
    __attribute__((constructor)) static void look_up_##name(void) { next_##name(); }
