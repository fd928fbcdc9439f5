/* A plugin if NAME is defined, and otherwise a host that uses two of them, one after the other. */
#include <dlfcn.h>
#include <stdlib.h>

#ifdef NAME
void *volatile kept;

static void NAME(void) {
    kept = malloc(32 << 20);
}

void entry(void) {
    NAME();
}
#else
static void *use(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, "entry"))();
    return plugin;
}

int main(int argc, char **argv) {
    void *first = use(argv[1]);
    dlclose(first);
    use(argv[2]);
    return argc != 3;
}
#endif
