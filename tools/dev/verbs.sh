#!/usr/bin/env bash
# verbs.sh BUILD_DIR [COMMAND...]: runs the conformance suite, or COMMAND, on verbs;ofi_rxm over Soft-RoCE.
#
# The guest is Debian's kernel under QEMU. It has no network, and sees this machine's files read-only, so it runs the
# programs that are already built.
source "$(dirname "$0")/common.sh"

tree=$(realpath "${1:?usage: verbs.sh BUILD_DIR [COMMAND...]}")
shift
[[ $(uname -m) == x86_64 ]] || skip "the Soft-RoCE guest needs an x86-64 machine"
have apt-get || skip "the Soft-RoCE guest is made from Debian's packages"
need_packages qemu-system-x86:qemu-system-x86_64 busybox-static cpio:cpio kmod xz-utils:xz ibverbs-providers iproute2:rdma
PATH=$PATH:/usr/sbin:/sbin

guest=$cache/verbs-guest
modules=(virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe rdma_ucm)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

kernel_package() { apt-cache depends linux-image-amd64 2>/dev/null | awk '/Depends: linux-image/ { print $2; exit }'; }

# Leaves in $guest the kernel, and its modules numbered in the order of loading.
fetch_kernel() {
  local package version file count=10
  quietly as_root apt-get update || true
  package=$(kernel_package) || true
  [[ -n $package ]] || skip "the Soft-RoCE guest needs Debian's linux-image-amd64, which apt does not offer here"
  say "Downloading $package"
  (cd "$work" && quietly apt-get download "$package") || die "could not download $package"
  dpkg-deb --fsys-tarfile "$work"/*.deb | tar -x -C "$work" --wildcards --no-anchored 'vmlinuz-*' 'modules.*' \
    kernel/crypto kernel/lib kernel/net kernel/fs 'kernel/drivers/'{infiniband,virtio,'net/dummy*'}
  [[ -d $work/lib ]] || ln -s usr/lib "$work/lib"
  version=$(ls "$work/lib/modules")
  depmod -b "$work" "$version" 2>/dev/null
  mkdir -p "$work/guest/modules"
  modprobe -d "$work" -S "$version" -C /dev/null -a --show-depends "${modules[@]}" >"$work/order"
  while read -r file; do
    xz -dcf "$file" >"$work/guest/modules/$count.ko"
    count=$((count + 1))
  done < <(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' "$work/order")
  cp "$work"/boot/vmlinuz-* "$work/guest/kernel"
  rm -rf "$guest"
  mkdir -p "$cache"
  mv "$work/guest" "$guest"
}

[[ -f $guest/kernel ]] || fetch_kernel

mkdir -p "$work/initramfs"/{bin,host}
cp -r "$guest/modules" "$work/initramfs/"
cp "$(dpkg -L busybox-static | grep 'bin/busybox$' | head -1)" "$work/initramfs/bin/"
printf '%q ' "$root/tools/dev/verbs-guest.sh" "$tree" "$@" >"$work/initramfs/command"
cat >"$work/initramfs/init" <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
mount -t tmpfs shm /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
{
  chroot /host /bin/bash -c "$(cat /command)" </host/dev/null 2>&1
  echo "guest status $?"
} | cat  # so that programs write plain lines, and not for a terminal
poweroff -f
END
chmod +x "$work/initramfs/init"
(cd "$work/initramfs" && find . | cpio --quiet -o -H newc) >"$work/initrd"

say "Booting the Soft-RoCE guest"
timeout --foreground "${WW_VERBS_TIME_LIMIT:-600}" qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 3G \
  -nic none -nodefaults -display none -serial stdio -no-reboot -kernel "$guest/kernel" -initrd "$work/initrd" \
  -append 'console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null |
  tee "$work/console" || die "the guest did not finish"
grep -q '^guest status 0' "$work/console" || die "the tests failed in the guest"
