#include <gmock/gmock.h>

#include <cmath>

#include "ridgeline/core/count.hpp"
#include "ridgeline/core/dtype.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Count, NeverWrapsOrGoesNegative) {
  const Count most = INT64_MAX;
  EXPECT_EQ(most - 1 + 1, most);
  EXPECT_THROW(most + 1, Error);
  EXPECT_THROW(Count(1LL << 32) * (1LL << 31), Error);
  EXPECT_THROW(Count(1) - 2, Error);
  EXPECT_THROW(Count(1) / 0, Error);
  EXPECT_THROW(Count{-1}, Error);
  EXPECT_THROW(Count{UINT64_MAX}, Error);
  EXPECT_THROW(Count::round(1e19), Error);
  EXPECT_THROW(Count::round(std::nan("")), Error);
}

TEST(Count, DividesUpwardsWithoutOverflow) {
  EXPECT_EQ(ceil_div(7, 2), 4);
  EXPECT_EQ(ceil_div(8, 2), 4);
  EXPECT_EQ(ceil_div(INT64_MAX, 2), 1LL << 62);
}

TEST(Count, ReadsBinarySuffixes) {
  EXPECT_EQ(parse_count("0", "--n"), 0);
  EXPECT_EQ(parse_count("32k", "--n"), 32'768);
  EXPECT_EQ(parse_count("1M", "--n"), 1'048'576);
}

TEST(Count, RefusesOtherText) {
  for (const char* text : {"", "-1", "1.5", "1e3", "k", "2g", "1 "}) {
    EXPECT_THAT(refusal([&] { parse_count(text, "--n"); }),
                AllOf(StartsWith("--n is"), HasSubstr("not a count")))
        << text;
  }
  for (const char* text : {"9223372036854775808", "9007199254740992k"}) {
    EXPECT_THAT(refusal([&] { parse_count(text, "--n"); }), HasSubstr("overflows")) << text;
  }
}

TEST(DType, AnswersToPyTorchNames) {
  EXPECT_EQ(find_dtype("torch.bfloat16"), DType::Bf16);
  EXPECT_EQ(find_dtype("FLOAT8_E4M3FN"), DType::Fp8);
  EXPECT_EQ(find_dtype("half"), DType::Fp16);
  EXPECT_EQ(find_dtype("fp17"), std::nullopt);
  EXPECT_EQ(find_dtype(""), std::nullopt);
}

TEST(DType, PacksNarrowTypesIntoWholeBytes) {
  EXPECT_EQ(packed_bytes(3, DType::Fp32), 12);
  EXPECT_EQ(packed_bytes(3, DType::Int4), 2);
  EXPECT_EQ(packed_bytes(8, DType::Int3), 3);
}

}  // namespace
}  // namespace ridgeline::test
