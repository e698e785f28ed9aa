sources += files('describe.c', 'dot.c', 'gradcheck.c', 'listing.c', 'observer.c', 'trap.c')
