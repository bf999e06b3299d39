#include "harness/report.hpp"

#include <cstdio>

namespace bench {
namespace {

std::string size_text(std::size_t bytes) {
  const char* unit = " KMG";
  for (; bytes != 0 && bytes % 1024 == 0 && unit[1] != '\0'; ++unit) bytes /= 1024;
  return std::to_string(bytes) + (*unit == ' ' ? "" : std::string(1, *unit));
}

std::string json_text(const std::string& text) {
  std::string out = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') out += '\\';
    out += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  }
  return out + '"';
}

double gigabytes_per_second(const workload& load, const timing& time) {
  return static_cast<double>(load.bytes) / time.median / 1e9;
}

}  // namespace

report::~report() {
  if (json_ && !silent_) std::puts(any_row_ ? "\n]" : "[]");
}

void report::begin(const std::string& route, const std::string& provider, const std::string& device, int ranks) {
  context_ = "\"route\": " + json_text(route) + ", \"provider\": " + json_text(provider) +
             ", \"device\": " + json_text(device) + ", \"ranks\": " + std::to_string(ranks);
  shown_ = columns::none;
  if (json_ || silent_) return;
  std::printf("%s# %d ranks on %s, %s route%s%s\n", any_row_ ? "\n" : "", ranks, device.c_str(), route.c_str(),
              provider.empty() ? "" : ", provider ", provider.c_str());
}

void report::add(const workload& load, std::span<const timing> timings) {
  if (silent_) return;
  for (const timing& time : timings) {
    if (json_) {
      add_to_json(load, time);
    } else {
      add_to_table(load, time, timings.front());
    }
    any_row_ = true;
  }
  (void)std::fflush(stdout);
}

void report::add_idle(double share_of_a_core, double resident_bytes) {
  if (silent_) return;
  if (json_) {
    open_row("idle");
    std::printf(R"("by": "warpweft", "cpu_percent": %.3f, "resident_mib": %.1f})", share_of_a_core * 100,
                resident_bytes / (1 << 20));
  } else {
    std::printf("idle: a rank uses %.2f%% of a core, and holds %.1f MiB with its windows and the provider's buffers\n",
                share_of_a_core * 100, resident_bytes / (1 << 20));
  }
  any_row_ = true;
}

void report::open_row(const char* name) {
  std::printf(R"(%s  {%s, "work": "%s", )", any_row_ ? ",\n" : "[\n", context_.c_str(), name);
}

void report::add_to_json(const workload& load, const timing& time) {
  open_row(traits(load.kind).name);
  std::printf(R"("bytes": %zu, "by": %s, "us": %.6g, "fastest_us": %.6g, "slowest_us": %.6g, )", load.bytes,
              json_text(time.by).c_str(), time.median * 1e6, time.fastest * 1e6, time.slowest * 1e6);
  if (time.p99) std::printf(R"("p99_us": %.6g, )", *time.p99 * 1e6);
  const double bandwidth = gigabytes_per_second(load, time);
  if (is_collective(load.kind)) std::printf(R"("bus_gb_per_s": %.6g, )", bandwidth * load.bus_factor());
  std::printf(R"("million_per_s": %.6g, "gb_per_s": %.6g})", 1e-6 / time.median, bandwidth);
}

void report::add_to_table(const workload& load, const timing& time, const timing& first) {
  const bool collective = is_collective(load.kind);
  if (const columns wanted = collective ? columns::collectives : columns::transfers; shown_ != wanted) {
    std::printf("%-16s %6s  %-10s %12s %11s %11s %10s\n", "work", "bytes", "by", "time (us)",
                collective ? "algbw GB/s" : "M/s", collective ? "busbw GB/s" : "GB/s", collective ? "" : "p99 (us)");
    shown_ = wanted;
  }
  const bool leading = &time == &first;
  const double bandwidth = gigabytes_per_second(load, time);
  std::printf("%-16s %6s  %-10s %12.4f %11.3f %11.3f", leading ? traits(load.kind).name : "",
              leading ? size_text(load.bytes).c_str() : "", time.by.c_str(), time.median * 1e6,
              collective ? bandwidth : 1e-6 / time.median, collective ? bandwidth * load.bus_factor() : bandwidth);
  if (time.p99) std::printf(" %10.2f", *time.p99 * 1e6);
  if (!leading) {
    std::printf("%*s  %s has %.2f times its speed", time.p99 ? 0 : 11, "", first.by.c_str(),
                time.median / first.median);
  }
  std::putchar('\n');
}

}  // namespace bench
