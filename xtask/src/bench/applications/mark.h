/* A guest calls the byte after this address to start a count, and this one to end it. */
#define MARK_ADDRESS 0x6b6f70000000UL
