/* Redis's protocol. A request is `*COUNT\r\n`, and then `$SIZE\r\nBYTES\r\n` for each word. */
#ifndef RESP_H
#define RESP_H

#include "connection.h"
#include "text.h"

#define MAX_WORDS 1024
/* Of all the replies to one segment. */
#define MAX_OUTPUT (128 << 10)

enum parse { COMPLETE, PARTIAL, MALFORMED };

/* The request at hand. */
static struct text words[MAX_WORDS];
static __u64 word_count;

/* The replies so far. A size beyond the array means that some are lost. */
static char output[MAX_OUTPUT];
static __u64 output_size;

/* Reads a line such as `$5\r\n`, and moves `at` past it. */
INLINE enum parse take_size(char **at, char *end, char mark, __s64 *size)
{
	char *start = *at, *stop = start;

	if (start < end && *start != mark)
		return MALFORMED;
	while (stop < end && *stop != '\r')
		stop++;
	if (end - stop < 2)
		return PARTIAL;
	*at = stop + 2;
	if (stop[1] != '\n' || !to_number((struct text){ start + 1, stop - start - 1 }, size))
		return MALFORMED;
	return *size >= 0 && *size <= MAX_REQUEST ? COMPLETE : MALFORMED;
}

/* If the input starts with a whole request, this moves it to `words`. An empty line has no words. */
static __noinline enum parse take_request(struct text *input)
{
	char *at = input->at, *end = at + input->size;
	enum parse parse;
	__s64 count = 0, size = 0;

	if (at < end && (*at == '\r' || *at == '\n'))
		at++;
	else if ((parse = take_size(&at, end, '*', &count)) != COMPLETE)
		return parse;
	if (count > MAX_WORDS)
		return MALFORMED;
	for (word_count = 0; word_count < (__u64)count; word_count++) {
		if ((parse = take_size(&at, end, '$', &size)) != COMPLETE)
			return parse;
		if (end - at < size + 2)
			return PARTIAL;
		if (at[size] != '\r' || at[size + 1] != '\n')
			return MALFORMED;
		words[word_count] = (struct text){ at, size };
		at += size + 2;
	}
	if (at - input->at > MAX_REQUEST)
		return MALFORMED;
	*input = (struct text){ at, end - at };
	return COMPLETE;
}

INLINE void put(const char *bytes, __u64 size)
{
	if (output_size + size <= MAX_OUTPUT)
		copy(output + output_size, bytes, size);
	output_size += size;
}

#define PUT_LINE(literal) put(literal "\r\n", sizeof(literal) + 1)

INLINE __u64 width_of(__s64 number)
{
	__u64 width = number < 0 ? 2 : 1;

	for (__u64 rest = number < 0 ? -number : number; rest >= 10; rest /= 10)
		width++;
	return width;
}

static __noinline void put_number_line(__s64 number)
{
	__u64 rest = number < 0 ? -number : number;

	output_size += width_of(number);
	if (output_size <= MAX_OUTPUT) {
		char *at = output + output_size;

		do
			*--at = '0' + rest % 10;
		while (rest /= 10);
		if (number < 0)
			*--at = '-';
	}
	PUT_LINE("");
}

/* The mark is `:` for an integer, `$` for the size of a string, and `*` for that of an array. */
INLINE void put_number(char mark, __s64 number)
{
	put(&mark, 1);
	put_number_line(number);
}

/* A score travels as a string. */
INLINE void put_score(__s64 score)
{
	put_number('$', width_of(score));
	put_number_line(score);
}

static __noinline void put_string(struct text text)
{
	put_number('$', text.size);
	put(text.at, text.size);
	PUT_LINE("");
}

#endif
