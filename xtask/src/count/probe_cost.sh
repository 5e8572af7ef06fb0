# The functions that `cargo xtask probe-cost` calls. Each prints one line.
set -e
pins=/sys/fs/bpf

# load NAME: prints the pin of its program.
load() {
	kopsc load "$1" --pin "$pins/$1" --time-limit 1s >/dev/null
	find "$pins/$1" -maxdepth 1 -type f
}

# idle NAME: with every line probed, NAME_pads must do what NAME does. Then neither is probed.
idle() {
	plain=$(load "$1")
	padded=$(load "$1_pads")
	bpftool prog run pinned "$plain" data_in "$1.packet" data_out /tmp/plain >/dev/null
	kopsc probe "$1_pads" -- \
		bpftool prog run pinned "$padded" data_in "$1.packet" data_out /tmp/padded >/dev/null
	cmp /tmp/plain /tmp/padded >&2
	count "$plain" "$1.packet" "$padded"
	kopsc unload "$1" >/dev/null
	kopsc unload "$1_pads" >/dev/null
}

# hit NAME OPTIMISATION TRAPS: a run with no probe, with one that counts, and with an empty handler.
hit() {
	echo "$2" >/proc/sys/debug/kprobes-optimization
	pin=$(load "$1")
	count "$pin" "$1.packet" >/tmp/counts
	for flags in '' "--handler $pins/handler"; do
		kopsc probe "$1" --allow-traps $flags -- sh -c "count $pin $1.packet >>/tmp/counts" |
			grep -q "; traps: $3\$"
	done
	echo $(cut -d' ' -f2 /tmp/counts)
	kopsc unload "$1" >/dev/null
}

bpftool prog load handler.o $pins/handler
