// Finds the transports that this rank can use: each provider and address family, with the NICs that it would take.
#pragma once

#include <sys/statvfs.h>

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <warpweft/fabric/nics.hpp>
#include <warpweft/fabric/query.hpp>

namespace warpweft::inline WARPWEFT_ABI::detail::fabric {

/// One provider in one address format.
struct transport {
  std::string provider;
  std::string fabric_name;
  std::uint32_t address_format = FI_FORMAT_UNSPEC;
  std::uint32_t protocol = FI_PROTO_UNSPEC;
  bool local_only = false;
  std::vector<nic> nics;
  std::vector<info_ptr> entries;  // one for each of `nics`
  nic_set chosen;
  nic_set standby;  // at most one, which carries traffic only while a chosen one is out
};

/// Adds a word to a list for a message, unless it is there.
[[gnu::cold]] inline void add_to_list(std::string& list, const std::string& word) {
  if (text(", %s,", list.c_str()).find(text(", %s,", word.c_str())) != std::string::npos) return;
  list += list.empty() ? word : ", " + word;
}

/// The numeric IP address of an entry. Empty for other kinds of address.
[[gnu::cold]] inline std::string ip_address_of(const fi_info& entry) {
  std::array<char, INET6_ADDRSTRLEN> numeric{};
  if (entry.src_addr != nullptr && entry.addr_format == FI_SOCKADDR_IN) {
    ::inet_ntop(AF_INET, &static_cast<const sockaddr_in*>(entry.src_addr)->sin_addr, numeric.data(), numeric.size());
  } else if (entry.src_addr != nullptr && entry.addr_format == FI_SOCKADDR_IN6) {
    ::inet_ntop(AF_INET6, &static_cast<const sockaddr_in6*>(entry.src_addr)->sin6_addr, numeric.data(), numeric.size());
  }
  return numeric.data();
}

inline reach reach_of(const std::string& address, const std::string& control_address) {
  if (address.starts_with("127.") || address == "::1") return reach::loopback;
  if (!address.empty() && address == control_address.substr(0, control_address.find('%'))) return reach::proven;
  return address.starts_with("169.254.") || address.starts_with("fe80:") ? reach::link_local : reach::routable;
}

/// Records an entry, unless its NIC already has one with as good an address.
[[gnu::cold]] inline void add_entry(transport& into, const fi_info& entry, const std::string& control_address) {
  // EFA names a domain for its device and its kind of endpoint. Either name selects it.
  constexpr std::string_view suffix = "-rdm";
  const std::string domain = entry.domain_attr->name;
  const bool has_suffix = into.provider == "efa" && domain.ends_with(suffix);
  nic found = inspect_nic(system_sysfs, domain.substr(0, domain.size() - (has_suffix ? suffix.size() : 0)));
  if (has_suffix) found.aliases.push_back(domain);
  found.reach = reach_of(ip_address_of(entry), control_address);
  // An IPv6 link-local address carries an interface number that means nothing on another host.
  if (found.reach == reach::link_local && entry.addr_format == FI_SOCKADDR_IN6) return;
  if (entry.nic != nullptr && entry.nic->link_attr != nullptr) found.speed = entry.nic->link_attr->speed;
  const fi_bus_attr* bus = entry.nic != nullptr ? entry.nic->bus_attr : nullptr;
  if (found.where.pci_path.empty() && bus != nullptr && bus->bus_type == FI_BUS_PCI) {
    const fi_pci_attr& pci = bus->attr.pci;
    found.where =
        locate_pci(system_sysfs, text("%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id));
  }
  std::size_t place = 0;
  while (place < into.nics.size() && into.nics[place].name != found.name) ++place;
  if (place == into.nics.size()) {
    into.nics.push_back(std::move(found));
    into.entries.push_back(duplicate(&entry));
  } else if (found.reach < into.nics[place].reach) {
    into.nics[place] = std::move(found);
    into.entries[place] = duplicate(&entry);
  }
}

/// Everything that libfabric has with reliable messages and RMA write, in its own order.
[[gnu::cold]] inline std::vector<transport> list_transports(const request& wanted) {
  const std::scoped_lock lock(setup_mutex());
  prepare_environment(wanted.gpu != memory_interface::system);
  const info_ptr list = query(*minimal_hints());
  std::vector<transport> found;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    if (entry->fabric_attr->prov_name == nullptr || entry->domain_attr->name == nullptr) continue;
    auto place = std::find_if(found.begin(), found.end(), [&](const transport& known) {
      return known.provider == entry->fabric_attr->prov_name && known.address_format == entry->addr_format;
    });
    if (place == found.end()) {
      place = found.emplace(found.end());
      place->provider = entry->fabric_attr->prov_name;
      place->fabric_name = or_empty(entry->fabric_attr->name);
      place->address_format = entry->addr_format;
      place->protocol = entry->ep_attr->protocol;
      place->local_only = quirks_of(place->provider).one_host;
    }
    if (place->protocol == entry->ep_attr->protocol) add_entry(*place, *entry, wanted.control_address);
  }
  return found;
}

/// Whether `name` selects the transport. It may be the provider's full name, the core of a layered one ("verbs"), or
/// the fabric's name ("UET"). The native tcp provider is called "net" in libfabric 1.17.
[[gnu::cold]] inline bool matches_name(const transport& candidate, const std::string& name) {
  const auto is = [&](const std::string& other) { return ::strcasecmp(name.c_str(), other.c_str()) == 0; };
  return is(candidate.provider) || is(candidate.provider.substr(0, candidate.provider.find(';'))) ||
         is(candidate.fabric_name) || (is("tcp") && candidate.provider == "net");
}

/// Throws unless a provider that was named exists.
[[gnu::cold]] inline void check_provider_name(std::span<const transport> all, const request& wanted) {
  std::string known;
  for (const transport& candidate : all) {
    if (wanted.provider.empty() || matches_name(candidate, wanted.provider)) return;
    add_to_list(known, candidate.provider);
  }
  if (struct statvfs room{};
      wanted.provider == "shm" && ::statvfs("/dev/shm", &room) == 0 && room.f_bavail * room.f_bsize < (1U << 30U)) {
    throw_error(
        status::out_of_resources,
        "WARPWEFT_PROVIDER: libfabric %s offers no provider \"shm\" here. It needs megabytes of /dev/shm for each "
        "processor, and %lu bytes are free; enlarge /dev/shm, as with docker's --shm-size",
        library_version().c_str(), room.f_bavail * room.f_bsize);
  }
  if (all.empty()) {
    throw_error(status::unsupported,
                "libfabric %s has no provider with reliable messages and RMA write; is an interface up, and does "
                "FI_PROVIDER hide the others?",
                library_version().c_str());
  }
  const std::string idle = idle_rdma_devices(system_sysfs, "/dev");
  throw_error(
      status::invalid_argument, "WARPWEFT_PROVIDER: libfabric %s has no usable provider \"%s\" here; it has %s%s%s",
      library_version().c_str(), wanted.provider.c_str(), known.c_str(), idle.empty() ? "" : "; ", idle.c_str());
}

/// Throws unless every interface that was named exists. One that is down is left out, with a warning.
[[gnu::cold]] inline void check_interface_names(std::span<const transport> all, const request& wanted) {
  for (const std::string& name : wanted.interfaces) {
    std::string usable;
    bool is_usable = false;
    for (const transport& candidate : all) {
      for (const nic& one : candidate.nics) {
        if (one.up && !candidate.local_only) add_to_list(usable, one.name);
        is_usable = is_usable || (one.up && one.is_named(name));
      }
    }
    if (is_usable) continue;
    if (::if_nametoindex(name.c_str()) == 0 &&
        !path_exists(text("%s/class/infiniband/%s", system_sysfs, name.c_str()))) {
      throw_error(status::invalid_argument,
                  "WARPWEFT_INTERFACE: there is no NIC or interface \"%s\" here; there are %s", name.c_str(),
                  usable.c_str());
    }
    wanted.log(log_level::warn, "WARPWEFT_INTERFACE: %s is down or has no address, so it is left out", name.c_str());
  }
}

[[noreturn, gnu::cold]] inline void throw_no_nic(std::span<const transport> tried, const request& wanted) {
  std::string seen;
  for (const transport& candidate : tried) {
    for (const nic& one : candidate.nics) {
      add_to_list(seen, text("%s on %s%s", candidate.provider.c_str(), one.name.c_str(),
                             !one.up                ? " (down)"
                             : candidate.local_only ? " (one host only)"
                                                    : ""));
    }
  }
  std::string names;
  for (const std::string& name : wanted.interfaces) add_to_list(names, name);
  if (names.empty()) {
    throw_error(status::unsupported, "no NIC can reach the other ranks; there are: %s; name one in WARPWEFT_INTERFACE",
                seen.c_str());
  }
  throw_error(status::invalid_argument, "WARPWEFT_INTERFACE: no provider can use %s; there are: %s", names.c_str(),
              seen.c_str());
}

/// Lower is better. After the tier, an RDMA provider's address families compete by how near their NICs are to the
/// machine's GPUs, and then by speed: verbs offers a device only in the families in which it has an address, and often
/// only a front-end NIC has IPv4. The family that is known to connect the ranks breaks a tie. InfiniBand's own
/// addresses come last, since they do not work on RoCE.
[[gnu::cold]] inline std::array<std::size_t, 5> preference(const transport& candidate, const request& wanted,
                                                           std::span<const location> gpus) {
  const tier kind = quirks_of(candidate.provider).tier;
  std::size_t distance = 0;
  std::size_t speed = 0;
  if (kind == tier::rdma) {
    const nic_set open =
        wanted.interfaces.empty() ? eligible_nics(candidate.nics, {}) : named_nics(candidate.nics, wanted.interfaces);
    for (const location& gpu : gpus) {
      const nic_set nearest = nearest_nics(candidate.nics, open, gpu);
      if (nearest.empty()) continue;
      distance += static_cast<std::size_t>(pci_distance(gpu, candidate.nics[nearest[0]].where));
      speed += candidate.nics[nearest[0]].speed;
    }
  }
  const bool over_ipv6 = wanted.control_address.find(':') != std::string::npos;
  const std::uint32_t proven = over_ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
  return {static_cast<std::size_t>(kind), candidate.address_format == FI_SOCKADDR_IB ? 1U : 0U, distance,
          SIZE_MAX - speed, candidate.address_format == proven ? 0U : 1U};
}

/// The transports that this rank can use, best first. `gpus` and `me` are as in `nic_criteria`.
[[gnu::cold]] inline std::vector<transport> survey(const request& wanted, std::span<const location> gpus,
                                                   std::size_t me) {
  std::vector<transport> all = list_transports(wanted);
  check_provider_name(all, wanted);
  check_interface_names(all, wanted);
  const bool spare_rdma = wanted.one_host && wanted.mostly_direct && wanted.interfaces.empty();
  std::vector<transport> usable;
  std::vector<transport> rejected;
  for (transport& candidate : all) {
    const quirks known = quirks_of(candidate.provider);
    const bool automatic = known.tier != tier::only_by_name && !(spare_rdma && known.tier == tier::rdma);
    if (wanted.provider.empty() ? !automatic : !matches_name(candidate, wanted.provider)) continue;
    if (!candidate.local_only) {
      const nic_criteria criteria{wanted.interfaces, gpus, me, known.sockets, wanted.one_host};
      candidate.chosen = choose_nics(candidate.nics, criteria);
      candidate.standby = choose_standby(candidate.nics, candidate.chosen, criteria);
      if (!candidate.standby.empty() && !profile_of(*candidate.entries[candidate.standby[0]], false).reopens)
        candidate.standby.clear();
    } else if (wanted.one_host && !candidate.nics.empty()) {
      candidate.chosen = {0};  // no interface is involved, whichever are named
    }
    if (candidate.chosen.empty()) {
      rejected.push_back(std::move(candidate));
      continue;
    }
    const auto worse = std::find_if(usable.begin(), usable.end(), [&](const transport& other) {
      return preference(other, wanted, gpus) > preference(candidate, wanted, gpus);
    });
    usable.insert(worse, std::move(candidate));
  }
  if (usable.empty()) throw_no_nic(rejected, wanted);
  return usable;
}

}  // namespace warpweft::inline WARPWEFT_ABI::detail::fabric
