/* Each command reads `words`, and puts one reply. */
#ifndef COMMANDS_H
#define COMMANDS_H

#include "resp.h"
#include "store.h"

#define COMMAND static __noinline void

COMMAND say_wrong_type(void)
{
	PUT_LINE("-WRONGTYPE Operation against a key holding the wrong kind of value");
}

COMMAND say_no_memory(void)
{
	PUT_LINE("-OOM the heap has no room");
}

COMMAND say_no_number(void)
{
	PUT_LINE("-ERR value is not an integer or out of range");
}

COMMAND get(void)
{
	struct item *key = *find(NULL, words[1]);

	if (!key)
		put_number('$', -1);
	else if (is_set(key))
		say_wrong_type();
	else
		put_string(key->value);
}

COMMAND set(void)
{
	struct item *key = new_item(NULL, words[1], 0, words[2].size), **link = find(NULL, words[1]);

	if (!key)
		return say_no_memory();
	copy(key->value.at, words[2].at, words[2].size);
	if (*link) {
		delete_key(link);
		link = find(NULL, words[1]);
	}
	*link = key;
	PUT_LINE("+OK");
}

COMMAND del(void)
{
	__s64 deleted = 0;

	for (__u64 i = 1; i < word_count; i++) {
		struct item **link = find(NULL, words[i]);

		if (*link) {
			delete_key(link);
			deleted++;
		}
	}
	put_number(':', deleted);
}

/* ZADD key score member [score member]... */
COMMAND zadd(void)
{
	struct item **link = find(NULL, words[1]);
	__s64 score = 0;

	for (__u64 i = 2; i < word_count; i += 2)
		if (!to_number(words[i], &score))
			return say_no_number();
	if (!*link && !(*link = new_item(NULL, words[1], LEVELS, 0)))
		return say_no_memory();
	struct item *key = *link;
	__s64 before = key->member_count;

	if (!is_set(key))
		return say_wrong_type();
	for (__u64 i = 2; i < word_count; i += 2)
		if (to_number(words[i], &score) && !set_score(key, words[i + 1], score))
			return say_no_memory();
	put_number(':', key->member_count - before);
}

/* ZSCORE key member */
COMMAND zscore(void)
{
	struct item *key = *find(NULL, words[1]), *member = key ? *find(key, words[2]) : NULL;

	if (key && !is_set(key))
		say_wrong_type();
	else if (member)
		put_score(member->score);
	else
		put_number('$', -1);
}

/* ZRANGE key first last [WITHSCORES]. A negative rank counts from the end. */
COMMAND zrange(void)
{
	struct item *key = *find(NULL, words[1]);
	int has_scores = word_count == 5;
	__s64 first, last;

	if (!to_number(words[2], &first) || !to_number(words[3], &last))
		return say_no_number();
	if (key && !is_set(key))
		return say_wrong_type();
	__s64 count = key ? key->member_count : 0;

	first = first >= 0 ? first : first + count > 0 ? first + count : 0;
	last = last < 0 ? last + count : last < count ? last : count - 1;
	if (first > last)
		return put_number('*', 0);
	put_number('*', (last - first + 1) << has_scores);

	struct item *member = key;

	for (__s64 rank = 0; rank <= last && output_size <= MAX_OUTPUT; rank++) {
		member = member->links[0];
		if (rank >= first)
			put_string(member->name);
		if (rank >= first && has_scores)
			put_score(member->score);
	}
}

INLINE void execute(void)
{
	struct text name = words[0];
	__u64 count = word_count;

	if (is_word(name, "get") && count == 2)
		get();
	else if (is_word(name, "set") && count == 3)
		set();
	else if (is_word(name, "del") && count >= 2)
		del();
	else if (is_word(name, "zadd") && count >= 4 && count % 2 == 0)
		zadd();
	else if (is_word(name, "zscore") && count == 3)
		zscore();
	else if (is_word(name, "zrange") && (count == 4 || (count == 5 && is_word(words[4], "withscores"))))
		zrange();
	else if (is_word(name, "echo") && count == 2)
		put_string(words[1]);
	else if (is_word(name, "ping") && count == 1)
		PUT_LINE("+PONG");
	else
		PUT_LINE("-ERR unknown command, or arguments that are not served");
}

#endif
