// import_data and export_data, with paths, open stores and subsets.

#include "tdstore/convert.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include "tdstore/subset.h"

namespace tdstore {
namespace {

std::vector<int64_t> episode_lengths_at(const Path& path) {
  std::vector<int64_t> lengths;
  for (const Episode& episode : open(path).episodes()) lengths.push_back(episode.length);
  return lengths;
}

TEST(Conversions, TakePathsStoresAndSubsets) {
  using Lengths = std::vector<int64_t>;
  const Store holder = temporary();
  const Path& folder = holder.path();
  Store store = open(folder / "store", Mode::create);
  store.extend(TensorDict({{"x", at::arange(6)}, {"done", at::arange(6).eq(3)}}, {6}));
  const Subset some = store.subset({.where = {{"x", "!=", 1}}});

  const std::string file = folder / "rows.npz";
  EXPECT_EQ(export_data(store, file).rows, 6);
  EXPECT_EQ(export_data(some, folder / "some.npz").rows, 5);
  EXPECT_EQ(export_data(file, folder / "late.npz", {.where = {{"x", ">", 3}}}).rows, 2);

  import_data(store, folder / "a");
  import_data(some, folder / "b");
  import_data((folder / "some.npz").c_str(), folder / "c");
  EXPECT_EQ(episode_lengths_at(folder / "a"), (Lengths{4, 2}));
  EXPECT_EQ(episode_lengths_at(folder / "b"), (Lengths{1, 2, 2}));
  EXPECT_EQ(episode_lengths_at(folder / "c"), (Lengths{1, 2, 2}));

  import_data({file, store, some}, folder / "d", {.rename = {{"x", "y"}}});
  EXPECT_EQ(episode_lengths_at(folder / "d"), (Lengths{4, 2, 4, 2, 1, 2, 2}));
  EXPECT_EQ(open(folder / "d")[-1].get("y").item<int64_t>(), 5);

  // Two C strings in braces are two sources, although a Path could be made of them.
  EXPECT_EQ(import_data({file.c_str(), file.c_str()}, folder / "e").rows, 12);
  const std::vector<DataSource> sources{store, some};
  EXPECT_THROW(import_data(sources, folder / "f", {.where = {{"x", ">", 9}}}), EmptyError);
}

}  // namespace
}  // namespace tdstore
