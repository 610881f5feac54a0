// Segments and references that are damaged, freed under a reader, or outlived by their rows.

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "tests/crash/operations.h"
#include "tests/crash/trial.h"
#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

std::vector<Path> encoded_files(const Path& store, std::string_view prefix = "") {
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(store / ".tdstore")) {
    const std::string name = entry.path().filename();
    if ((name.starts_with("segment.") || name.starts_with("references.")) &&
        name.starts_with(prefix))
      files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

void harm(const Path& file, Random& random) {
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file));
  if (random.one_in(8)) {
    std::filesystem::remove(file);
  } else if (random.one_in(6)) {
    std::filesystem::resize_file(file, random.below(size));
  } else {
    std::fstream bytes(file, std::ios::binary | std::ios::in | std::ios::out);
    for (int64_t flips = random.one_in(2) ? 1 : 40; flips > 0; --flips) {
      const int64_t offset = random.below(size);
      const int old = bytes.seekg(offset).get();
      bytes.seekp(offset).put(static_cast<char>(old ^ (1 << random.below(8))));
    }
  }
}

TEST(Encoded, DamageIsFoundByVerifyAndNeverCrashesARead) {
  int64_t found = 0;
  run_seeds(trials(300) / 2, [&](Random& random) {
    Workspace space(kEncodedBytes);
    space.run({op::open(Mode::create, 24), op::append(1, 20), op::append(21, random.between(1, 20)),
               op::close()});
    const std::vector<Path> files = encoded_files(space.store_path);
    harm(files[random.below(std::ssize(files))], random);
    try {
      space.open(Mode::read).slice({});
    } catch (const CorruptError& error) {
      require(std::string_view(error.what()).find(".tdstore/") != std::string_view::npos,
              "no file is named: {}", error.what());
    }

    const Model& model = space.models.store;
    Values whole = model.values;
    const VerifyReport report = core::verify(space.store_path);
    for (const Problem& problem : report.problems) {
      require(problem.key.has_value(), "no key is named: {}", problem.message);
      for (int64_t id = problem.ids.start; id < problem.ids.stop; ++id)
        std::erase(whole, model.at(id));
    }
    found += report.ok() ? 0 : 1;
    if (report.ok()) require_same(observe(space.store_path), model, "a store that verifies");
    core::recover(space.store_path, space.copy_path);
    require(observe(space.copy_path).values == whole, "recover and verify disagree");
  });
  EXPECT_GT(found, 0);
}

TEST(Encoded, AReaderWhoseSegmentsAreFreedUnderItStartsAgain) {
  for (const bool has_them_mapped : {false, true}) {
    Workspace space(kEncodedBytes);
    space.run({op::open(Mode::create, 16), op::append(1, 16)});
    const core::Store reader = space.open(Mode::read);
    if (has_them_mapped) reader.slice({});
    const Path first_segment = encoded_files(space.store_path, "segment.").front();
    const auto lap_at_the_next_read = [&](int64_t first) {
      space.hook.on_call = [&space, first, is_done = false](os::Call,
                                                            std::string_view step) mutable {
        if (step == "read: before the pieces" && !std::exchange(is_done, true))
          space.run({op::append(first, 16), op::append(first + 16, 16)});
        return 0;
      };
    };
    lap_at_the_next_read(101);
    EXPECT_EQ(read_values(reader.slice({})), count_from(117, 16));
    EXPECT_FALSE(std::filesystem::exists(first_segment));
    lap_at_the_next_read(201);
    EXPECT_GE(std::ranges::min(read_values(reader.sample(50))), 217);
    lap_at_the_next_read(301);
    EXPECT_THROW(reader.get(Values{reader.ids().start}), EvictedError);
    space.hook.on_call = nullptr;
  }
}

}  // namespace
}  // namespace tdstore::testing
