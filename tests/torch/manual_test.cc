// Runs the C++ blocks of the manual, each page in a new folder. See tools/cmake/manual.cmake.

#include <gtest/gtest.h>

#include <filesystem>

#include "tdstore/store.h"

class Manual : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::current_path(folder_.path()); }
  void TearDown() override { std::filesystem::current_path(before_); }

 private:
  tdstore::Path before_ = std::filesystem::current_path();
  tdstore::Store folder_ = tdstore::temporary();
};

#define MANUAL_ASSERT(...) ASSERT_TRUE((__VA_ARGS__))
#include <manual_blocks.h>
