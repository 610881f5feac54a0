#include "tests/crash/operations.h"

#include <csignal>

#include "tests/crash/trial.h"

namespace tdstore::testing::op {

Operation killed(const Operations& operations, const std::string& step, int occurrence) {
  const Operations finished(operations.begin(), operations.end() - (step.empty() ? 0 : 1));
  const auto live_and_die = [=](Workspace& space) {
    space.hook.on_call = nullptr;
    space.run(open());
    space.run(finished);
    if (step.empty()) std::raise(SIGKILL);
    space.hook.on_call = [&, left = occurrence](os::Call, std::string_view subject) mutable {
      return subject == step && --left == 0 ? std::raise(SIGKILL) : 0;
    };
    space.run(operations.back());
  };
  return {"a killed process",
          [=](Workspace& space) {
            require(was_killed(start_child([&] { live_and_die(space); })),
                    "the step \"{}\" never came", step);
          },
          [=](Models& models) {
            for (const Operation& operation : finished) operation.expect(models);
          }};
}

Operation reboot(int64_t head, const Values& values) {
  return {"reboot", [](Workspace& space) { space.hook.has_rebooted = true; },
          [=](Models& models) {
            models.store.head = head;
            models.store.values = values;
            std::erase_if(models.store.hidden,
                          [&](int64_t id) { return !models.store.is_live(id); });
          }};
}

}  // namespace tdstore::testing::op
