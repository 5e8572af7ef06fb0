# Each target installs the Debian packages and the parts of Rust that it lacks, and says so first.

BUILD_PACKAGES = gcc libc6-dev linux-libc-dev clang-19 libllvm19 libbpf-dev
TEST_PACKAGES = $(BUILD_PACKAGES) libz3-4 libxdp1 qemu-system-x86 busybox-static bpftool iproute2 gcc-12 dwarves dkms openssl strace \
	llvm-19 clang-14 clang-22 gcc-bpf binutils-bpf qemu-system-arm qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
ARM64 = aarch64-unknown-linux-gnu
HOST = $(shell rustc --print host-tuple)
TARGET = $(or $(CARGO_TARGET_DIR),target)
KOPSC = $(TARGET)/release/kopsc

.PHONY: demo test lint deb static

demo:
	@scripts/need $(BUILD_PACKAGES)
	cargo build --release --locked --package kopsc
	@printf '\n== Compile a firewall to a kernel module\n'
	$(KOPSC) examples/firewall.c -o $(TARGET)/firewall.ko
	@printf '\n== Run the same machine code on a capture\n'
	$(KOPSC) run examples/firewall.c --pcap examples/traffic.pcap --repeat 100000
	@printf '\n== See why an unsafe program is rejected\n'
	$(KOPSC) check examples/short_check.c; test $$? = 1

deb:
	@scripts/need gcc libc6-dev binutils
	cargo build --release --locked --package kopsc
	packaging/deb $(KOPSC) $(TARGET)

# Naming the target keeps this binary apart from the full one.
static:
	@scripts/need gcc libc6-dev
	cargo rustc --release --locked --package kopsc --bin kopsc --no-default-features --target $(HOST) \
		-- -C target-feature=+crt-static -C strip=symbols
	@echo $(TARGET)/$(HOST)/release/kopsc

# Debian withdraws old kernels, so downloading the test kernel needs fresh lists.
test:
	@scripts/need $(if $(and $(wildcard $(TARGET)/kernel/x86_64),$(wildcard $(TARGET)/kernel/aarch64)),,--update) --security $(TEST_PACKAGES)
	@test -d "$$(rustc --print target-libdir --target $(ARM64))" || rustup target add $(ARM64)
	scripts/bpf-cargo examples/rust build --release
	cargo test --workspace --locked

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --no-default-features --lib --bins --test lean --locked -- -D warnings
	fuzz/run lint
	rustfmt --check --edition 2024 examples/cargo/build.rs examples/cargo/src/main.rs
	for package in rust/kflex examples/rust fixtures/rust; do cargo fmt --check --manifest-path $$package/Cargo.toml || exit; done
	scripts/bpf-cargo examples/rust clippy --release --package kflex --package kopsc-rust-examples -- -D warnings
	cargo test --no-run --quiet --workspace --test cli --locked
	KOPSC=$(abspath $(TARGET))/debug/kopsc cargo clippy --manifest-path examples/cargo/Cargo.toml \
		--target-dir $(TARGET)/example -- -D warnings
