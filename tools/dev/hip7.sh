#!/usr/bin/env bash
# hip7.sh [TARGET...]: builds everything with HIP 7 for gfx942 and gfx950, and runs the tests of the generated code.
# With targets, it only builds those.
#
# HIP 7 comes from Debian's experimental and sid. Their packages are unpacked into a folder of the cache, with an apt
# state of their own, and the build runs there under chroot. Nothing is installed on this system.
source "$(dirname "$0")/common.sh"

system=$cache/hip7
packages=(hipcc libamdhip64-dev libfabric-dev libcatch2-dev g++ cmake ninja-build bash dash coreutils grep sed)

unpack_system() {
  local archive state=$system.apt keys=/usr/share/keyrings/debian-archive-keyring.gpg
  have apt-get || skip "HIP 7 is fetched with apt"
  # shellcheck disable=SC2016  # apt expands it
  archive=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $archive && -e $keys ]] || skip "apt has no list of Debian's archive here; on Debian, run apt-get update"
  say "Fetching HIP 7 from Debian's experimental"
  rm -rf "$system" "$state"
  mkdir -p "$state"/{lists,archives}/partial "$state/empty" "$system"/{usr/{bin,sbin,lib,lib64},dev,proc,tmp}
  touch "$state/status"
  printf "deb [signed-by=$keys] %s %s main\n" "$archive" sid "$archive" experimental >"$state/sources.list"
  printf '%s\n' 'Package: src:rocm-* src:rocr-*' 'Pin: release a=experimental' 'Pin-Priority: 900' >"$state/preferences"
  printf '%s "%s";\n' Dir::Etc::SourceList "$state/sources.list" Dir::Etc::SourceParts "$state/empty" \
    Dir::Etc::Preferences "$state/preferences" Dir::Etc::PreferencesParts "$state/empty" Dir::State "$state" \
    Dir::State::Lists "$state/lists" Dir::State::Status "$state/status" Dir::Cache "$state" \
    Dir::Cache::Archives "$state/archives" APT::Sandbox::User "$(id -un)" >"$state/apt.conf"
  printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >>"$state/apt.conf"
  quietly apt-get -c "$state/apt.conf" update --error-on=any || die "could not list Debian's sid and experimental"
  quietly apt-get -c "$state/apt.conf" install -y --download-only --no-install-recommends "${packages[@]}" ||
    die "could not fetch ${packages[*]}"
  ln -s usr/{bin,sbin,lib,lib64} "$system"
  printf '%s\0' "$state"/archives/*.deb | xargs -0 -P "$jobs" -I {} dpkg-deb --extract {} "$system"
  rm -rf "$state"
  echo "${packages[*]}" >"$system/.packages"
}

# Runs a command there, with the sources and the build trees at their usual paths. The mounts end with the command.
in_system() {
  local enter=(unshare --mount)
  ((EUID == 0)) || enter+=(--map-root-user)
  "${enter[@]}" true 2>/dev/null || skip "this user cannot make a mount namespace"
  # shellcheck disable=SC2016
  "${enter[@]}" bash -ec 'for each in /dev /proc "$2" "$3"; do mkdir -p "$1$each"; mount --rbind "$each" "$1$each"; done
    PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/tmp exec chroot "$1" "${@:4}"' - "$system" "$root" "$trees" "$@"
}

mkdir -p "$cache" "$trees"
{
  flock 9
  [[ $(cat "$system/.packages" 2>/dev/null) == "${packages[*]}" ]] || unpack_system
} 9>"$system.lock"
grep -qx '#define HIP_VERSION_MAJOR 7' "$system/usr/include/hip/hip_version.h" || die "Debian's HIP is not version 7"

tree=$trees/hip7
export HIPCC_COMPILE_FLAGS_APPEND=-Wno-c2y-extensions # for Catch2's __COUNTER__; it must follow -Wpedantic
optimize='-O1;-Xarch_host;-O0;-Wno-pass-failed' # as in cross.sh
[[ -e $tree/build.ninja ]] ||
  in_system cmake -S "$root" -B "$tree" -G Ninja -DWARPWEFT_BACKEND=hip -DCMAKE_CXX_COMPILER=hipcc \
    '-DWARPWEFT_HIP_ARCHITECTURES=gfx942;gfx950' -DWARPWEFT_WERROR=ON "-DWARPWEFT_OPTIMIZE=$optimize" \
    "-DWARPWEFT_OPTIMIZE_TESTS=$optimize" >&2
compiling in_system cmake --build "$tree" -j "$jobs" ${1:+--target "$@"} >&2
(($# == 0)) || exit 0
in_system ctest --test-dir "$tree" --output-on-failure --no-tests=error -L '^compiled$' -LE '^integration$'
