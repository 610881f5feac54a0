#include "store/lifecycle/snapshot.h"

#include "store/episodes/renumbering.h"
#include "store/lifecycle/builder.h"
#include "store/lifecycle/carrier.h"
#include "store/ring/pin.h"
#include "store/rows/attrs.h"

namespace tdstore::core {
namespace {

Builder::Existing existing_of(const CopyOptions& options) {
  return options.overwrite ? Builder::Existing::replace : Builder::Existing::refuse;
}

}  // namespace

// Snapshot:
//  1. Fix the point in time. A writable handle pins the live rows. A read-only one notes the window
//     and its place in the undo log, through which it sees past later updates.
//  2. Copy oldest first, checking the checksums, and move the pin along.
//  3. Unpinned rows can be lapped. The copy then starts again after them, so it has no gap.
//  4. Flush the copy, and swap it in.
RowReport snapshot(Session& source, const Path& destination, const CopyOptions& options) {
  Blueprint blueprint = blueprint_of(source, 0);
  blueprint.manifest.temporary = false;
  Builder builder(destination, blueprint, existing_of(options));
  Session& target = builder.session();
  // The slow syncs come before the pin, where they keep no writer waiting.
  if (source.table() != nullptr) fix_schema(target, *source.table()->schema());
  target.clear(source.window().tail);
  Carrier carrier(target, source);

  std::optional<Pin> pin;
  Held writers = source.home().options.writable ? pin.emplace(source.ring()).take() : nullptr;
  const Attrs attrs = read_attrs(source.home());
  writers.reset();
  const Reading start(source.ring());
  const IdRange ids = pin ? pin->ids() : start.window().ids();
  // A ring that has wrapped may have lost the start of its oldest episodes.
  if (source.home().is_foreign() && ids.start > 0) target.episodes().assume_earlier_rows();
  const auto start_at = [&](int64_t id) {
    if (target.window().head != id) target.clear(id);
  };
  if (ids.size() > 0) {
    if (target.table() == nullptr) fix_schema(target, *source.table()->schema());
    const Scanner scanner(source, Scanner::Pieces::copy);
    scanner.for_each_chunk(ids, pin ? nullptr : &start, options.progress, [&](const Chunk& chunk) {
      if (pin && !pin->advance(chunk.ids.stop))
        fail<BusyError>("{} was written from inside its own snapshot", source.home().name());
      scanner.refuse_damage(chunk);
      if (chunk.first_live == chunk.ids.stop) return;
      start_at(chunk.first_live);
      const IdRange live{chunk.first_live, chunk.ids.stop};
      carrier.append(chunk, live, chunk.marks_of(live));
    });
  }
  pin.reset();
  builder.set_attrs(attrs);
  start_at(ids.stop);
  target.copy_summary_from(source);
  carrier.finish(true);
  RowReport report{.rows = target.window().size(), .dropped = {}};
  extend_ranges(report.dropped, {ids.start, target.window().tail});
  builder.publish();
  return report;
}

RowReport salvage(Session& source, const Path& destination, const CopyOptions& options) {
  Blueprint blueprint = blueprint_of(source, 0);
  blueprint.manifest.temporary = false;
  blueprint.generation = new_generation();
  Builder builder(destination, blueprint, existing_of(options));
  Session& target = builder.session();
  try {
    builder.set_attrs(read_attrs(source.home()));
  } catch (const CorruptError&) {  // NOLINT(bugprone-empty-catch): verify names the file, and the
                                   // rows matter more
  }
  RowReport report;
  if (source.table() != nullptr) fix_schema(target, *source.table()->schema());
  Carrier carrier(target, source);
  if (source.table() != nullptr) {
    const Scanner scanner(source, Scanner::Pieces::copy);
    Renumbering renumbering(target.episodes(), source.episodes());
    scanner.for_each_chunk(
        source.window().ids(), nullptr, options.progress, [&](const Chunk& chunk) {
          std::vector<IdRange> whole;
          for (int64_t id = chunk.ids.start; id < chunk.ids.stop; ++id)
            extend_ranges(chunk.is_whole[id - chunk.ids.start] ? whole : report.dropped,
                          {id, id + 1});
          for (const LateChunk& late : chunk.late) {
            report.lost_fills += std::ranges::count_if(
                late.damaged, [&](int64_t id) { return chunk.is_whole[id - chunk.ids.start]; });
          }
          for (const IdRange& run : whole) {
            Marks marks = chunk.marks_of(run);
            if (marks.links != nullptr) {
              marks.renumbering = &renumbering;
              for (int64_t id = run.start; id < run.stop; ++id)
                renumbering.add(id, marks.links[id - run.start]);
            }
            report.rows += carrier.append(chunk, run, marks).size();
          }
        });
  }
  target.copy_summary_from(source);
  carrier.finish(false);
  if (source.findings().recovery) {
    for (const IdRange& unflushed : source.findings().recovery->dropped)
      extend_ranges(report.dropped, unflushed);
  }
  builder.publish();
  return report;
}

}  // namespace tdstore::core
