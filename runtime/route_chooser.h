#pragma once

#include "kernels/routing.h"
#include "runtime/context.h"

namespace shardbag {

/// Chooses each table's route for one rank's own batches. Owners need not be told: a request for
/// rows reaches them as bags of one id each. So there is nothing for ranks to disagree on.
class RouteChooser {
 public:
  explicit RouteChooser(const Context& context);

  [[nodiscard]] Route route_of(int table) const { return routes_[table]; }
  [[nodiscard]] bool is_free(int table) const { return is_free_[table]; }

  /// Whether the next batch is to be counted for both routes.
  [[nodiscard]] bool wants_to_observe() const;
  /// Notes a batch that has been sent. The counts are for each share, and are read if wanted.
  void note_batch(std::span<const ShareSize> as_bags, std::span<const int32_t> distinct_ids,
                  int64_t weight_bytes);

 private:
  const Context& context_;
  std::vector<Route> routes_;
  std::vector<bool> is_free_;
  int64_t batches_ = 0;
};

}  // namespace shardbag
