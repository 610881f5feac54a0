// Choosing the rows of slices.
#pragma once

#include "store/episodes/catalogue.h"
#include "store/samplers/masses.h"
#include "store/samplers/member_starts.h"
#include "store/samplers/policy.h"

namespace tdstore::core {

// A table of ids with a line for each slice, and kNoRow for padding.
struct ChosenSlices {
  std::span<int64_t> steps(int64_t slice, int64_t count) {
    return {ids.data() + slice * width + burn_in, static_cast<size_t>(count)};
  }

  int64_t burn_in = 0;
  int64_t width = 0;
  std::vector<int64_t> ids;
};

// Not thread-safe.
class SliceChooser {
 public:
  // With `members`, a slice's first row after the burn-in is one of them, and no row is hidden.
  SliceChooser(const SliceOptions& options, int64_t row_bytes, Members* members);

  // Refreshes the reading. A slice that a writer overtook on the way is all padding. Returns
  // nothing if the read must start again.
  std::optional<ChosenSlices> choose(const Request& request);
  Mass mass(Session& session);
  const std::optional<Masses>& masses() const { return masses_; }

 private:
  struct RareStarts {
    int64_t length = 0;
    bool is_listed = false;
    std::vector<int64_t> ids{};
    std::vector<double> sums{};  // of their masses, up to each
  };

  int64_t length_of(int64_t slice) const {
    return options_.length[options_.length.size() > 1 ? slice : 0];
  }
  bool is_by_episode() const { return is_whole_ || options_.by == SliceBy::episode; }
  SliceNeed need_of(int64_t length) const;
  const IdSet* hidden() const { return members_ != nullptr ? members_->hidden() : nullptr; }
  ChosenSlices blank(const Request& request, int64_t longest) const;
  bool follow(Trail& trail, int64_t id, std::span<int64_t> steps) const;

  bool by_rejection(const Request& request, const Candidates& candidates, Trail& trail,
                    ChosenSlices& chosen) const;
  bool by_priority(const Request& request, Trail& trail, Catalogue* catalogue,
                   ChosenSlices& chosen);
  void list_if_rare(Trail& trail, Catalogue& catalogue, RareStarts& rare) const;
  ChosenSlices from_catalogue(const Request& request, Trail& trail, Catalogue& catalogue);
  Starts::Start draw_start(const Request& request, Catalogue& catalogue, const SliceNeed& need);
  void add_burn_in(const Trail& trail, ChosenSlices& chosen) const;
  [[noreturn]] void fail_no_start(const Session& session, const Catalogue& catalogue,
                                  const SliceNeed& need) const;

  const SliceOptions options_;
  const int64_t row_bytes_;
  const bool is_whole_;  // episodes
  int64_t shortest_;
  int64_t longest_;
  Members* members_;
  HiddenSteps hidden_steps_{options_.stride};  // followed only where the catalogue is
  std::optional<Masses> masses_;
  std::optional<MemberStarts> member_starts_;  // with members, unless there are masses
};

}  // namespace tdstore::core
