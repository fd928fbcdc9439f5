// Holds 64 MiB of orders and 24 MiB of receipts until it exits.
#include <map>
#include <string>
#include <vector>

namespace shop {
template <typename Key> struct Orders {
    std::map<Key, std::string> by_key;
    __attribute__((noinline)) void add(Key key) { by_key.emplace(key, std::string(4095, 'x')); }
};

__attribute__((noinline)) std::vector<char> *print_receipt() { return new std::vector<char>(8 << 20); }
} // namespace shop

void *volatile kept;

int main() {
    auto *orders = new shop::Orders<int>;
    for (int key = 0; key < 16384; key++) orders->add(key);
    kept = orders;
    for (int i = 0; i < 3; i++) kept = shop::print_receipt();
}
