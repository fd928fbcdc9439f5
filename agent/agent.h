/* The agent: the only code of heaplens inside a program that `heaplens run` starts.
 *
 * It holds none of the program's descriptors, leaves nothing in its environment, and waits for
 * heaplens only with a timeout. src/cli/remote/protocol.rs is the other side of what is here. */
#pragma once
#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

/* From the variable HEAPLENS_AGENT. */
struct settings {
    pid_t program;
    pid_t helper;
    uid_t helper_user;
    int reports_exit;
    char channel[64];
};
extern struct settings settings;

/* The helper asks, on the agent's socket. */
enum operation { DESCRIBE, READ_STATS, DUMP, START_SAMPLING, STOP_SAMPLING, OPEN_MAPS, READ_SIZE_CLASS };
struct request {
    uint64_t operation;
    uint64_t argument;
};
#define REPLY_VALUES 16
struct reply {
    uint64_t error;
    uint64_t values[REPLY_VALUES];
};

/* The agent tells, on the helper's socket. */
#define NOTICE_EXEC "exec"
#define NOTICE_EXIT "exit"
#define NOTICE_DAEMON "away"

/* The entries that the helper adds to an environment: all before the program's own but the last, which is
 * LD_PRELOAD. Of two entries with one name, getenv takes the first and the dynamic loader the last. */
#define ADDED_ENTRIES 4
#define SETTINGS_PREFIX "HEAPLENS_AGENT="

/* lifecycle.c */
bool is_profiled_process(void);
bool has_prefix(const char *text, const char *prefix);
int open_notice(const char *kind);

/* channel.c */
#define AGENT_SOCKET "agent"
#define HELPER_SOCKET "helper"
int channel_listen(const char *side);
int channel_connect(const char *side);
int channel_accept(int listener);
bool channel_send(int socket, const void *bytes, size_t length, int attached);
ssize_t channel_receive(int socket, void *bytes, size_t length, int *attached);
int move_out_of_the_way(int descriptor);

/* allocator.c */
uint64_t allocator_read(const char *name, size_t size);
int allocator_write(const char *name, void *value, size_t size);
void allocator_probe(void);
bool allocator_sample_this_thread(bool wanted);
void allocator_pause_sampling(void);
int allocator_answer(struct request request, struct reply *reply);

/* statistics.c */
int statistics_read(uint64_t *values);
void statistics_read_size_class(unsigned bin, uint64_t *values);

/* thread.c */
void thread_start(void);
bool thread_stop(void);
bool thread_is_running(void);

/* The C library's own version of a function that the agent stands in front of. It is looked up at load,
 * because dlsym is not safe after fork, and also on demand, for constructors that run before ours. */
#define DECLARE_NEXT(name)                                       \
    static __typeof__(name) *next_##name(void) {                 \
        static __typeof__(name) *found;                          \
        if (!found) found = dlsym(RTLD_NEXT, #name);             \
        return found;                                            \
    }                                                            \
    __attribute__((constructor)) static void find_##name(void) { \
        if (!next_##name()) dlerror();                           \
    }
