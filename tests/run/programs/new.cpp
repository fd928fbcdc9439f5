// Holds 16 MiB from each form of operator new, and without an argument checks how each fails.
#include <cassert>
#include <cstdint>
#include <new>

struct Plain { char bytes[16 << 20]; };
struct alignas(4096) Aligned { char bytes[16 << 20]; };
void *volatile last;
volatile std::size_t too_much = SIZE_MAX / 4;
int handled;

extern "C" {
void with_new() { delete new Plain; last = new Plain; }
void with_array() { delete[] new char[100]; last = new char[16 << 20]; }
void with_nothrow() { last = new (std::nothrow) Plain; }
void with_aligned() { delete new Aligned; last = new Aligned; }
}

int main(int argc, char **) {
    with_new(), with_array(), with_nothrow(), with_aligned();
    assert(reinterpret_cast<std::uintptr_t>(last) % 4096 == 0);
    if (argc > 1) return 0;
    assert(!(last = new (std::nothrow) char[too_much]));
    std::set_new_handler([] { handled++, std::set_new_handler(nullptr); });
    try {
        last = new char[too_much];
    } catch (const std::bad_alloc &) {
        return handled == 1 ? 0 : 1;
    }
    return 2;
}
