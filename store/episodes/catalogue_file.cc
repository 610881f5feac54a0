#include "store/episodes/catalogue_file.h"

#include <array>
#include <cstring>

#include "store/schema/sealed_database.h"

namespace tdstore::core {
namespace {

// Sorts before every episode's key.
constexpr std::string_view kHeadKey = "#";

// Waypoints follow it.
struct StoredEpisode {
  int64_t id;
  Waypoint first;
  Waypoint last;
  int64_t flags;  // 1: has ended; 2: lacks its start
};

template <class T>
std::string_view bytes_of(const T* items, size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

}  // namespace

void write_catalogue_file(const Home& home, const Catalogue& catalogue) {
  SealedDatabase::build(home.folder, format::kEpisodesFile, kFlushScratch, catalogue.generation(),
                        [&](const auto& put) {
                          const int64_t head = catalogue.head();
                          put(kHeadKey, bytes_of(&head, 1));
                          std::string value;
                          for (const auto& [id, episode] : catalogue.records()) {
                            const StoredEpisode stored{
                                id, episode.first, episode.last,
                                (episode.has_ended ? 1 : 0) | (episode.lacks_start ? 2 : 0)};
                            value = bytes_of(&stored, 1);
                            value += bytes_of(episode.waypoints.data(), episode.waypoints.size());
                            put(fmt::format("{:014x}", id), value);
                          }
                        });
}

int64_t read_catalogue_file(Ring& ring, const Window& window,
                            const std::function<void(EpisodeRecord&&)>& take) {
  // The file leaves out rows that were evicted as it was written, which a recovery may bring back.
  if (ring.shows_own_recovery()) return 0;
  const std::optional<SealedDatabase> file =
      SealedDatabase::open(ring.home().folder, format::kEpisodesFile, ring.generation());
  const std::string_view head_bytes = file ? file->get(kHeadKey).value_or("") : "";
  int64_t head = 0;
  if (head_bytes.size() == sizeof(head)) std::memcpy(&head, head_bytes.data(), sizeof(head));
  if (head <= window.tail || head > window.head) return 0;
  os::before_long_work();
  file->for_each("0", [&](std::string_view /*key*/, std::string_view value) {
    StoredEpisode stored{};
    if (value.size() < sizeof(stored)) return;
    std::memcpy(&stored, value.data(), sizeof(stored));
    if (stored.last.id < window.tail) return;
    value.remove_prefix(sizeof(stored));
    std::vector<Waypoint> waypoints(value.size() / sizeof(Waypoint));
    std::ranges::copy(value.substr(0, waypoints.size() * sizeof(Waypoint)),
                      reinterpret_cast<char*>(waypoints.data()));
    take({stored.id, stored.first, stored.last, std::move(waypoints), (stored.flags & 1) != 0,
          (stored.flags & 2) != 0});
  });
  return head;
}

}  // namespace tdstore::core
