#include <gmock/gmock.h>

#include <cstdlib>

#include "ridgeline/graph/cost.hpp"
#include "support/models.hpp"

#if defined(__SANITIZE_ADDRESS__)
#define RIDGELINE_UNDER_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define RIDGELINE_UNDER_ASAN
#endif
#endif

namespace ridgeline::test {
namespace {

thread_local std::size_t allocations = 0;

TEST(Cost, DoesNotAllocate) {
#ifdef RIDGELINE_UNDER_ASAN
  GTEST_SKIP() << "AddressSanitizer supplies operator new";
#endif
  for (const char* config : {"examples/deepseek-v3.json", "examples/llama-4-maverick.json"}) {
    const std::size_t at_start = allocations;
    const Graph graph = load_model(source_path(config)).graph;
    const Step step({{.input = 512}, {.count = 7, .cached = 9000}}, 1, {.tensor = 2, .expert = 4});
    const std::size_t before = allocations;
    ASSERT_GT(before, at_start) << "the library's allocations are not being counted";
    const Cost total = cost(graph, step);
    EXPECT_EQ(allocations, before);
    EXPECT_GT(total.flops, 0);
  }
}

}  // namespace
}  // namespace ridgeline::test

#ifndef RIDGELINE_UNDER_ASAN
void* operator new(std::size_t size) {
  ++ridgeline::test::allocations;
  if (void* memory = std::malloc(size == 0 ? 1 : size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
#endif
