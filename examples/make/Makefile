# Compiles each C file of this folder to a module, and again when it or a header changes.
# For another kernel than the running one: make KOPSCFLAGS=--kernel=ROOT

KOPSC ?= kopsc
MODULES := $(patsubst %.c,%.ko,$(wildcard *.c))

.PHONY: all check clean
all: $(MODULES)

%.ko: %.c
	$(KOPSC) $< -o $@ --depfile $*.d $(KOPSCFLAGS)

check:
	$(KOPSC) check $(MODULES:.ko=.c)

clean:
	$(RM) $(MODULES) $(MODULES:.ko=.d)

-include $(MODULES:.ko=.d)
