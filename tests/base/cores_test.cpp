// Linux's /sys and /proc, made up after the layouts of real processors. The capacities are approximate.
#include "base/platform/cores.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/scratch_folder.h"

namespace redpoll::platform {
namespace {

struct Cluster {
  int cores = 0;
  int megahertz = 0;
  int capacity = 0;  // 0 for a kernel that has no such file, as for the clock
  int hardware_threads = 1;
};

class MadeUpSystem {
 public:
  explicit MadeUpSystem(const std::vector<Cluster>& clusters) {
    for (const Cluster& cluster : clusters) {
      for (int core = 0; core < cluster.cores; ++core) add_core(cluster);
    }
  }

  void write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories(std::filesystem::path(root() + path).parent_path());
    std::ofstream(root() + path) << line << "\n";
  }

  std::string root() const { return folder_ / "root"; }
  int fast_cores() const { return fast_cores_in(root(), processors_); }
  int fast_cores_among(const std::vector<int>& allowed) const { return fast_cores_in(root(), allowed); }

 private:
  void add_core(const Cluster& cluster) {
    const auto first = static_cast<int>(processors_.size());
    const int last = first + cluster.hardware_threads - 1;
    for (int processor = first; processor <= last; ++processor) {
      processors_.push_back(processor);
      const std::string folder = text("/sys/devices/system/cpu/cpu", processor);
      write(folder + "/topology/thread_siblings_list", first == last ? text(first) : text(first, "-", last));
      if (cluster.megahertz > 0) write(folder + "/cpufreq/cpuinfo_max_freq", text(cluster.megahertz * 1000));
      if (cluster.capacity > 0) write(folder + "/cpu_capacity", text(cluster.capacity));
    }
  }

  ScratchFolder folder_;
  std::vector<int> processors_;
};

const std::vector<Cluster> kSnapdragon865{{4, 1804, 313}, {3, 2419, 871}, {1, 2841, 1024}};

TEST(Cores, TheSlowestKindIsLeftOut) {
  const std::vector<std::tuple<const char*, int, std::vector<Cluster>>> cases{
      {"Snapdragon 865", 4, kSnapdragon865},
      {"Snapdragon 8 Gen 3", 6, {{2, 2265, 379}, {3, 3148, 923}, {2, 2956, 867}, {1, 3302, 1024}}},
      {"Snapdragon 8 Elite, with no small cores", 8, {{6, 3532, 792}, {2, 4320, 1024}}},
      {"Tensor G1", 4, {{4, 1803, 160}, {2, 2253, 498}, {2, 2802, 1024}}},
      {"Tensor G3", 5, {{4, 1704, 182}, {4, 2367, 725}, {1, 2914, 1024}}},
      {"Helio G85, whose clocks are close", 2, {{6, 1800, 380}, {2, 2000, 1024}}},
      {"Snapdragon 625", 8, {{8, 2016, 1024}}},
      {"Snapdragon 835, without capacities", 4, {{4, 1900}, {4, 2457}}},
      {"Core i7-12700, whose capacities are alike", 8, {{8, 4800, 1024, 2}, {4, 3600, 1024}}},
      {"Core i9-10900K, with two favoured cores", 10, {{2, 5300, 1024, 2}, {8, 5100, 1024, 2}}},
      {"a virtual machine", 3, {{3}}}};
  for (const auto& [name, fast, clusters] : cases)
    EXPECT_EQ(MadeUpSystem(clusters).fast_cores(), fast) << name;
}

TEST(Cores, OnlyAllowedOnesCount) {
  const MadeUpSystem phone(kSnapdragon865);
  EXPECT_EQ(phone.fast_cores_among({0, 1, 2, 3, 4, 5}), 2);
  EXPECT_EQ(phone.fast_cores_among({0, 1, 2}), 3);  // as Android confines an app in the background
  EXPECT_EQ(phone.fast_cores_among({}), 1);
  EXPECT_EQ(MadeUpSystem({}).fast_cores_among({0, 5}), 2);  // a sandbox that hides the files
}

TEST(Cores, TheLeastQuotaAboveTheProcessHolds) {
  const MadeUpSystem host({Cluster{16}});
  host.write("/proc/self/cgroup", "0::/pods/one");
  host.write("/sys/fs/cgroup/pods/one/cpu.max", "max 100000");
  EXPECT_EQ(host.fast_cores(), 16);
  host.write("/sys/fs/cgroup/pods/cpu.max", "350000 100000");
  EXPECT_EQ(host.fast_cores(), 3);
  host.write("/sys/fs/cgroup/pods/one/cpu.max", "50000 100000");
  EXPECT_EQ(host.fast_cores(), 1);
}

TEST(Cores, AContainerWithTheFirstVersionOfGroupsSeesItsOwnAsTheTopmost) {
  const MadeUpSystem container({Cluster{16}});
  container.write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/");
  container.write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  container.write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(container.fast_cores(), 16);
  container.write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(container.fast_cores(), 2);
}

TEST(Cores, ALaptopsBatteryCountsWhileItDischarges) {
  const MadeUpSystem laptop({});
  laptop.write("/sys/class/power_supply/hidpp_battery_0/status", "Discharging");
  laptop.write("/sys/class/power_supply/hidpp_battery_0/scope", "Device");
  laptop.write("/sys/class/power_supply/BAT0/status", "Not charging");
  EXPECT_FALSE(is_discharging_in(laptop.root()));
  laptop.write("/sys/class/power_supply/BAT0/status", "Discharging");
  EXPECT_TRUE(is_discharging_in(laptop.root()));
}

}  // namespace
}  // namespace redpoll::platform
