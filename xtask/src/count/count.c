/*
 * count OBJECT PACKET PIN...
 *
 * Loads an object of one program for the kernel's JIT, or takes the pin of such a program. Runs it
 * and each other pin on the packet, and fails unless all give the same. Prints the size of the JIT's
 * code, and then for each how many more instructions a run executes than one of an empty program.
 * It needs a guest whose clock takes a nanosecond for each instruction.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <stdio.h>
#include <string.h>

#define MAX_PACKET 4096
#define SAME_RUNS 5
#define MAX_RUNS 500

struct effect {
	__u32 action, size;
	char packet[MAX_PACKET];
};

static char packet[MAX_PACKET];
static size_t packet_size;

/* The kernel's own time of a run has a few instructions around the program, always the same. */
static __u32 run(int program, struct effect *effect)
{
	LIBBPF_OPTS(bpf_test_run_opts, test, .data_in = packet, .data_size_in = packet_size,
		    .data_out = effect->packet, .data_size_out = MAX_PACKET);

	if (bpf_prog_test_run_opts(program, &test))
		err(1, "cannot run the program");
	effect->action = test.retval;
	effect->size = test.data_size_out;
	return test.duration;
}

/* An interrupt adds to a run, so a figure counts only once several runs have had exactly it. */
static long long count(int program, struct effect *first)
{
	static struct effect later;
	__u32 seen[MAX_RUNS];

	run(program, first);
	for (int runs = 0; runs < MAX_RUNS; runs++) {
		int same = 0;

		seen[runs] = run(program, &later);
		for (int i = 0; i <= runs; i++)
			same += seen[i] == seen[runs];
		if (same == SAME_RUNS)
			return seen[runs];
	}
	errx(1, "its count differs from run to run");
}

static int load_empty(void)
{
	struct bpf_insn insns[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = XDP_PASS },
				    { .code = BPF_JMP | BPF_EXIT } };

	return bpf_prog_load(BPF_PROG_TYPE_XDP, "empty", "GPL", insns, 2, NULL);
}

int main(int argc, char **argv)
{
	static struct effect expected, actual;
	struct bpf_prog_info info = {};
	__u32 info_size = sizeof(info);
	struct bpf_object *object;
	long long empty;
	FILE *file;
	int jit;

	if (argc < 3 || !(file = fopen(argv[2], "r")))
		errx(2, "usage: count OBJECT PACKET PIN...");
	packet_size = fread(packet, 1, sizeof(packet), file);
	if ((jit = bpf_obj_get(argv[1])) < 0) {
		if (!(object = bpf_object__open(argv[1])) || bpf_object__load(object))
			err(1, "the kernel does not load it");
		jit = bpf_program__fd(bpf_object__next_program(object, NULL));
	}
	if (bpf_obj_get_info_by_fd(jit, &info, &info_size) || !info.jited_prog_len)
		errx(1, "the kernel's JIT has not compiled it");

	empty = count(load_empty(), &actual);
	printf("%u %lld", info.jited_prog_len, count(jit, &expected) - empty);
	for (int i = 3; i < argc; i++) {
		printf(" %lld", count(bpf_obj_get(argv[i]), &actual) - empty);
		if (actual.action != expected.action || actual.size != expected.size ||
		    memcmp(actual.packet, expected.packet, actual.size))
			errx(1, "%s differs from the kernel's JIT", argv[i]);
	}
	putchar('\n');
	return 0;
}
