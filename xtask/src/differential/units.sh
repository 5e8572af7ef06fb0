# Tries each unit in a guest. `module`, `inputs` and `units` are set before this.
set -f

# tell WORD: prints the word and the last error, on one line.
tell() {
	printf '%s\t%s\n' "$1" "$(tr '\n' ' ' </tmp/said)"
}

for unit in $(seq "$units"); do
	echo start
	pins=/sys/fs/bpf/$unit
	# Maps that are pinned by name must not reach the next unit.
	mkdir "$pins-named"
	if kopsc load "$unit.ko" --pin "$pins" --pin-root "$pins-named" >/dev/null 2>/tmp/said; then
		compare "$unit.o" "$pins" "$inputs" $(cat "$unit.programs") 2>/tmp/said || tell broken
		# The next unit needs the module's name, so this one's guest must end.
		kopsc unload "$module" >/dev/null 2>/tmp/said || { tell broken; exit; }
	else
		tell unloaded
	fi
	rm -r "$pins-named"
	echo end
done
