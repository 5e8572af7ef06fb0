/*
 * usage: jit FILE
 *
 * Runs programs under the JIT of a guest that has one CPU, and checks what they do. It prints
 * `ready`, and then a line for each script: `agrees`, or else `refused`, `differs` or `broken`, a
 * tab and the reason.
 *
 * A word has four bytes, and a blob is a word and that many bytes. The file has a blob for each
 * script, which is a series of commands. Maps are numbered in the order of their creation.
 *
 *   M type key value entries flags lock   creates a map; `lock` is an offset, or all ones
 *   U map KEY VALUE                       updates an entry
 *   F map                                 freezes a map
 *   P INSTRUCTIONS                        loads the program
 *   L map KEY                             puts the program into a map
 *   R result BEFORE AFTER                 runs it on a packet
 *   E map count (KEY VALUE)...            gives all that a map must hold
 *   Q map count RECORD...                 gives all that a ring must have got since the last time
 */
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

/* Linux's limit for one program. */
#define MAX_MAPS 64
/* The most bytes of a key, a value or a packet. */
#define MAX_BYTES (1 << 16)

struct blob {
	const uint8_t *bytes;
	uint32_t size;
};

static struct trial {
	struct blob rest;
	int maps[MAX_MAPS], program;
	struct ring_buffer *rings[MAX_MAPS];
	uint32_t map_count, runs;
	/* How many records the ring that is being read still owes, and whether one was wrong. */
	uint32_t records;
	bool has_wrong_record;
} trial;

static uint8_t found[MAX_BYTES];

/* Prints a script's line, and is false. */
#define STOP(format, ...) (printf(format "\n", ##__VA_ARGS__), false)
#define DIFFERS(format, ...) STOP("differs\trun %u: " format, trial.runs - 1, ##__VA_ARGS__)

static bool works(int status, const char *what)
{
	return status >= 0 || STOP("broken\tcannot %s: %s", what, strerror(errno));
}

static struct blob take(struct blob *from, uint32_t size)
{
	struct blob taken = { from->bytes, size };

	if (size > from->size)
		errx(1, "a script is cut short");
	*from = (struct blob){ from->bytes + size, from->size - size };
	return taken;
}

static uint32_t word(struct blob *from)
{
	uint32_t value;

	memcpy(&value, take(from, sizeof(value)).bytes, sizeof(value));
	return value;
}

static struct blob blob(struct blob *from)
{
	return take(from, word(from));
}

static bool equals(struct blob expected, const void *bytes, size_t size)
{
	return size == expected.size && !memcmp(bytes, expected.bytes, size);
}

static int read_record(void *unused, void *bytes, size_t size)
{
	(void)unused;
	if (!trial.records || (trial.records--, !equals(blob(&trial.rest), bytes, size)))
		trial.has_wrong_record = true;
	return 0;
}

/* Linux finds a spin lock by the BTF of a map's values. */
static struct btf *describe(struct bpf_map_create_opts *options, uint32_t size, uint32_t offset)
{
	struct btf *btf = btf__new_empty();
	int number = btf__add_int(btf, "unsigned int", 4, 0);
	int lock = btf__add_struct(btf, "bpf_spin_lock", 4);

	btf__add_field(btf, "val", number, 0, 0);
	options->btf_key_type_id = number;
	options->btf_value_type_id = btf__add_struct(btf, "value", size);
	btf__add_field(btf, "lock", lock, 8 * offset, 0);
	btf__load_into_kernel(btf);
	options->btf_fd = btf__fd(btf);
	return btf;
}

static bool create(struct blob *script)
{
	uint32_t type = word(script), key = word(script), value = word(script), most = word(script);
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = word(script));
	uint32_t lock = word(script), index = trial.map_count;

	if (index == MAX_MAPS || key > MAX_BYTES || value > MAX_BYTES)
		return STOP("refused\tit has too many maps, or too large an entry");
	struct btf *btf = lock == UINT32_MAX ? NULL : describe(&options, value, lock);
	int map = bpf_map_create(type, NULL, key, value, most, &options);
	bool exists = works(map, "create a map");

	btf__free(btf);
	if (!exists)
		return false;
	trial.maps[trial.map_count++] = map;
	if (type != BPF_MAP_TYPE_RINGBUF)
		return true;
	trial.rings[index] = ring_buffer__new(map, read_record, NULL, NULL);
	return works(trial.rings[index] ? 0 : -1, "map a ring");
}

/* The line of a verifier's log before its figures. */
static const char *reason(char *log)
{
	const char *last = strerror(errno);

	for (char *line = strtok(log, "\n"); line && !strstr(line, "verification time");
	     line = strtok(NULL, "\n"))
		last = line;
	return last;
}

static bool load(struct blob code)
{
	static char log[4096];
	/* This level has the reason for a refusal, and no trace of instructions. */
	LIBBPF_OPTS(bpf_prog_load_opts, options, .fd_array = trial.maps, .log_buf = log,
		    .log_size = sizeof(log), .log_level = 4, .expected_attach_type = BPF_XDP);
	struct bpf_prog_info info = {};
	uint32_t size = sizeof(info);

	log[0] = 0;
	trial.program = bpf_prog_load(BPF_PROG_TYPE_XDP, NULL, "GPL", (const void *)code.bytes,
				      code.size / sizeof(struct bpf_insn), &options);
	if (trial.program < 0)
		return STOP("refused\t%s", reason(log));
	return works(bpf_obj_get_info_by_fd(trial.program, &info, &size), "inspect the program") &&
	       (info.jited_prog_len || STOP("refused\tthe JIT has not compiled it"));
}

static bool run(struct blob *script)
{
	uint32_t result = word(script);
	struct blob before = blob(script), after = blob(script);
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = before.bytes, .data_size_in = before.size,
		    .data_out = found, .data_size_out = sizeof(found));

	trial.runs++;
	if (!works(bpf_prog_test_run_opts(trial.program, &options), "run the program"))
		return false;
	if (options.retval != result)
		return DIFFERS("the folded result is %#x, and not %#x", options.retval, result);
	return equals(after, found, options.data_size_out) || DIFFERS("the packet differs");
}

static bool check_entries(struct blob *script)
{
	uint32_t index = word(script), count = word(script), held = 0;
	int map = trial.maps[index];

	while (!bpf_map_get_next_key(map, held ? found : NULL, found))
		held++;
	if (held != count)
		return DIFFERS("map %u has %u entries, and not %u", index, held, count);
	for (uint32_t entry = 0; entry < count; entry++) {
		struct blob key = blob(script), value = blob(script);

		if (bpf_map_lookup_elem(map, key.bytes, found) || !equals(value, found, value.size))
			return DIFFERS("entry %u of map %u differs", entry, index);
	}
	return true;
}

static bool check_records(struct blob *script)
{
	uint32_t index = word(script);

	trial.records = word(script);
	if (!works(ring_buffer__consume(trial.rings[index]), "read a ring"))
		return false;
	return !(trial.records || trial.has_wrong_record) || DIFFERS("ring %u differs", index);
}

static bool update(struct blob *script, bool links)
{
	int map = trial.maps[word(script)];
	const void *key = blob(script).bytes;
	const void *value = links ? (const void *)&trial.program : blob(script).bytes;

	return works(bpf_map_update_elem(map, key, value, BPF_ANY), "update a map");
}

static bool obey(struct blob *script)
{
	uint8_t letter = *take(script, 1).bytes;

	switch (letter) {
	case 'M':
		return create(script);
	case 'U':
	case 'L':
		return update(script, letter == 'L');
	case 'F':
		return works(bpf_map_freeze(trial.maps[word(script)]), "freeze a map");
	case 'P':
		return load(blob(script));
	case 'R':
		return run(script);
	case 'E':
		return check_entries(script);
	case 'Q':
		return check_records(script);
	}
	errx(1, "a script has the command %#x", letter);
}

static void try(struct blob script)
{
	bool agrees = true;

	trial = (struct trial){ .rest = script, .program = -1 };
	while (agrees && trial.rest.size)
		agrees = obey(&trial.rest);
	if (trial.program >= 0)
		close(trial.program);
	for (uint32_t index = 0; index < trial.map_count; index++) {
		ring_buffer__free(trial.rings[index]);
		close(trial.maps[index]);
	}
	if (agrees)
		puts("agrees");
}

static struct blob read_file(const char *path)
{
	FILE *file = fopen(path, "rb");
	long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
	/* Linux reads whole words of a per-CPU value. */
	uint8_t *bytes = size < 0 ? NULL : calloc(size + 8, 1);

	if (!bytes || fseek(file, 0, SEEK_SET) || fread(bytes, 1, size, file) != (size_t)size)
		err(1, "%s", path);
	return (struct blob){ bytes, size };
}

int main(int count, char **arguments)
{
	if (count != 2 || libbpf_num_possible_cpus() != 1)
		errx(1, "give one file, on a machine with one CPU");
	struct blob scripts = read_file(arguments[1]);

	puts("ready");
	/* If the next script ends the guest, the host must have all lines before it. */
	while (!fflush(stdout) && !tcdrain(STDOUT_FILENO) && scripts.size)
		try(blob(&scripts));
	if (scripts.size)
		err(1, "cannot write to the serial port");
	return 0;
}
