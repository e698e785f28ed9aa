sources += files('describe.c', 'dot.c', 'gradcheck.c', 'listing.c', 'observer.c', 'trace.c', 'trap.c')
