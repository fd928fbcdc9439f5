// Each allocation's line ends with the name that it must be given.
#include <cstdlib>
#include <functional>
#include <vector>

#define INLINE __attribute__((always_inline))

void *volatile kept;
std::vector<std::function<void()>> jobs;

void register_upload() {
  jobs.push_back([] { kept = malloc(1); });  // register_upload::{lambda#1}
  jobs.push_back([] {
    kept = malloc(2);                    // register_upload::{lambda#2}
    []() INLINE { kept = malloc(3); }();  // register_upload::{lambda#2}::{lambda#1}
  });
  auto outlined = []() __attribute__((noinline)) {
    kept = malloc(4);  // register_upload::{lambda#3}
  };
  outlined();
}

void register_search() {
  jobs.push_back([] { kept = malloc(5); });  // register_search::{lambda#1}
}

void register_search(int) {
  jobs.push_back([] { kept = malloc(6); });  // register_search::{lambda#2}
}

namespace shop {
namespace {
struct Cart {
  INLINE void add() { kept = malloc(7); }  // shop::(anonymous namespace)::Cart::add
};
struct Ledger {
  inline INLINE void add();
};
void Ledger::add() {
  kept = malloc(8);  // shop::(anonymous namespace)::Ledger::add
  jobs.push_back([] { kept = malloc(9); });  // shop::(anonymous namespace)::Ledger::add::{lambda#1}
}
}

static inline INLINE void helper() { kept = malloc(10); }  // shop::helper

template <class T> struct Shelf {
  INLINE void put() { kept = malloc(11); }  // shop::Shelf<int>::put
};
}

int main() {
  shop::Cart().add();
  shop::Ledger().add();
  shop::helper();
  shop::Shelf<int>().put();
}
