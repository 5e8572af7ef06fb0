# Each target installs the Debian packages and the Rust target that it lacks, and says so first.

BUILD_PACKAGES = gcc libc6-dev linux-libc-dev clang-19 libllvm19 libbpf-dev
TEST_PACKAGES = $(BUILD_PACKAGES) libz3-4 libxdp1 qemu-system-x86 busybox-static bpftool iproute2 gcc-12 dwarves dkms openssl \
	llvm-19 clang-14 clang-22 gcc-bpf binutils-bpf qemu-system-arm qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
ARM64 = aarch64-unknown-linux-gnu
TARGET = $(or $(CARGO_TARGET_DIR),target)
KOPSC = $(TARGET)/release/kopsc

.PHONY: demo test lint

demo:
	@scripts/need $(BUILD_PACKAGES)
	cargo build --release --locked --package kopsc
	@printf '\n== Compile a firewall to a kernel module\n'
	$(KOPSC) examples/firewall.c -o $(TARGET)/firewall.ko
	@printf '\n== Run the same machine code on a capture\n'
	$(KOPSC) run examples/firewall.c --pcap examples/traffic.pcap --repeat 100000
	@printf '\n== See why an unsafe program is rejected\n'
	$(KOPSC) check examples/short_check.c; test $$? = 1

# Debian withdraws old kernels, so downloading the test kernel needs fresh lists.
test:
	@scripts/need $(if $(and $(wildcard $(TARGET)/kernel/x86_64),$(wildcard $(TARGET)/kernel/aarch64)),,--update) $(TEST_PACKAGES)
	@test -d "$$(rustc --print target-libdir --target $(ARM64))" || rustup target add $(ARM64)
	cargo test --workspace --locked

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	fuzz/run lint
