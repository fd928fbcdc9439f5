/* Lets an agent built with a new glibc load into a program that has an older one.
 *
 * From 2.38 on, the headers turn sscanf, and strtol with atoi and jemalloc's atol, into the functions
 * below, which older libraries lack. They only add C23's `0b` prefix. These definitions are hidden, so
 * they serve the agent alone. glibc's headers are left out, as they would rename these calls too. */
#include <stdarg.h>

long strtol(const char *text, char **end, int base);
int __isoc99_vsscanf(const char *text, const char *format, va_list arguments);

long __isoc23_strtol(const char *text, char **end, int base) {
    return strtol(text, end, base);
}

int __isoc23_sscanf(const char *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int count = __isoc99_vsscanf(text, format, arguments);
    va_end(arguments);
    return count;
}
