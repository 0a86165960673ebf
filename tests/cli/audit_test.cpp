#include "cli/experiments/audit.h"

#include <gtest/gtest.h>

namespace redpoll {
namespace {

TEST(AuditReport, FailsByEitherLowerBoundAndByNoEstimate) {
  const Audit near{.claim = 2, .delta = 1e-5, .final_model = {2.1, 1.6}, .all_versions = {2.4, 1.9}};
  EXPECT_FALSE(report_of_audit(near).failure);
  for (Leakage Audit::*attack : {&Audit::final_model, &Audit::all_versions}) {
    Audit beyond = near;
    beyond.*attack = {3, 2.5};
    const Report report = report_of_audit(beyond);
    ASSERT_TRUE(report.failure);
    EXPECT_EQ(report.failure->message, "the audit failed: epsilon is at least 2.50, but the job claims 2.00");
    EXPECT_EQ(report.json.optional_string("error"), report.failure->message);
    EXPECT_FALSE(report.json.flag("within_claim").value());
    EXPECT_NE(report.text.find("MORE than it claims"), std::string::npos);
  }
}

}  // namespace
}  // namespace redpoll
