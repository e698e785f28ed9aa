sources += files('describe.c', 'dot.c', 'gradcheck.c', 'listing.c', 'trap.c', 'watch.c')
