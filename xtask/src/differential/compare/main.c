/*
 * compare OBJECT PINS INPUTS PROGRAM...
 *
 * Runs each program on that many inputs, as the kernel's JIT has compiled it from the object and as
 * `kopsc load` has pinned it. It prints a line for each, with tabs between the cells:
 *
 *   agrees NAME FIGURES | differs NAME WHAT | unrun NAME WHY
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "contents.h"
#include "object.h"

/* An input runs again when its run has been granted keys, at most this often. */
#define MAX_ROUNDS 6

struct effect {
	int error;
	__u32 result;
	struct input output;
};

struct tally {
	unsigned runs, keys, changed_packets, eventful;
	int differs;
	/* Why the kernel last refused to run it. */
	int error;
};

static int steady;

static void run(const struct program *program, enum side side, const struct input *in, __u64 seed,
		struct effect *effect)
{
	LIBBPF_OPTS(bpf_test_run_opts, test, .ctx_in = &in->context, .ctx_size_in = in->context_size);

	memset(effect, 0, sizeof(*effect));
	if (in->size) {
		test.data_in = in->packet;
		test.data_size_in = in->size;
		test.data_out = effect->output.packet;
		test.data_size_out = MAX_PACKET;
		test.ctx_out = &effect->output.context;
		test.ctx_size_out = in->context_size;
	}
	if (write(steady, &seed, sizeof(seed)) < 0)
		err(1, "cannot set the time");
	effect->error = -bpf_prog_test_run_opts(program->fd[side], &test);
	effect->result = test.retval;
	effect->output.size = test.data_size_out < MAX_PACKET ? test.data_size_out : MAX_PACKET;
	collect_events(side);
}

static const char *compare_effects(const struct effect *jit, const struct effect *module)
{
	const struct input *theirs = &jit->output, *ours = &module->output;

	return contrast("errno", &jit->error, sizeof(int), &module->error, sizeof(int)) ?:
	       contrast("result", &jit->result, sizeof(__u32), &module->result, sizeof(__u32)) ?:
	       contrast("packet", theirs->packet, theirs->size, ours->packet, ours->size) ?:
	       contrast("context", &theirs->context, sizeof(ours->context), &ours->context, sizeof(ours->context)) ?:
	       contrast("events", events[JIT].bytes, events[JIT].size, events[MODULE].bytes, events[MODULE].size);
}

/* Gives the first difference, if there is one. */
static const char *try_input(const struct program *program, const struct input *in, struct tally *tally)
{
	static struct effect jit, module;
	static __u64 seed;
	struct lookup lookups[MAX_LOOKUPS];

	for (unsigned round = 0, granted = 1; round < MAX_ROUNDS && granted; round++) {
		run(program, JIT, in, ++seed, &jit);
		ssize_t size = read(steady, lookups, sizeof(lookups));

		if (size < 0)
			err(1, "cannot read the lookups");
		run(program, MODULE, in, seed, &module);
		const char *difference = compare_effects(&jit, &module);

		tally->error = jit.error;
		if (difference || jit.error)
			return difference;
		tally->runs++;
		tally->changed_packets += jit.output.size != in->size || memcmp(jit.output.packet, in->packet, in->size);
		tally->eventful += events[JIT].size > 0;
		granted = 0;
		for (size_t i = 0; i < size / sizeof(*lookups); i++)
			granted += below(2) && grant(&lookups[i]);
		tally->keys += granted;
	}
	return NULL;
}

/* Only a program's first difference is printed. */
static void note(const struct program *program, const char *difference, struct tally *tally)
{
	if (difference && !tally->differs)
		printf("differs\t%s\tafter %u runs, %s\n", program->name, tally->runs, difference);
	tally->differs |= difference != NULL;
}

static void try_series(const struct program *program, int inputs, struct tally *tally)
{
	static struct input in;

	while (inputs-- && !tally->differs) {
		make_input(&in, bpf_program__type(program->jit));
		note(program, try_input(program, &in, tally), tally);
	}
}

/* The first series has the arrays as they are, and the second has them scrambled. */
static void compare(const struct program *program, int inputs)
{
	struct tally tally = {};

	try_series(program, inputs / 2, &tally);
	EACH_TWIN(twin)
		if (is_array(twin)) {
			note(program, compare_map(twin), &tally);
			scramble_array(twin);
		}
	try_series(program, inputs - inputs / 2, &tally);
	EACH_TWIN(twin)
		note(program, compare_map(twin), &tally);
	if (tally.differs)
		return;
	if (!tally.runs)
		printf("unrun\t%s\tthe kernel refuses to test-run it: %s\n", program->name, strerror(tally.error));
	else
		printf("agrees\t%s\t%u runs, %u changed the packet, %u sent events, %u keys granted\n", program->name,
		       tally.runs, tally.changed_packets, tally.eventful, tally.keys);
}

/* Not the first, whose part of a per-CPU value is found even with no offset. */
static void move_to_last_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sysconf(_SC_NPROCESSORS_ONLN) - 1, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot choose a CPU");
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: compare OBJECT PINS INPUTS PROGRAM...");
	int count = argc - 4;
	struct program *programs = allocate(count, sizeof(*programs));

	setlinebuf(stdout);
	libbpf_set_print(keep_first_warning);
	move_to_last_cpu();
	if ((steady = open("/proc/steady", O_RDWR)) < 0)
		err(1, "/proc/steady");
	for (int i = 0; i < count; i++)
		programs[i].name = argv[4 + i];
	struct bpf_object *object = bpf_object__open(argv[1]);

	if (!object)
		errx(1, "libbpf cannot open it: %s", complaint);
	if (pick(object, programs, count))
		load_with_twins(object, argv[2]);
	for (struct program *program = programs; program < programs + count; program++) {
		program->fd[JIT] = program->jit ? bpf_program__fd(program->jit) : -1;
		if ((program->fd[MODULE] = open_pin(argv[2], program->name)) < 0)
			err(1, "%s is not pinned", program->name);
	}
	link_programs(bpf_object__btf(object), programs, count);
	for (struct program *program = programs; program < programs + count; program++)
		if (program->jit)
			compare(program, atoi(argv[3]));
		else
			printf("unrun\t%s\tits type has no test run\n", program->name);
	unlink_programs();
	return 0;
}
