sources += files('describe.c', 'dot.c', 'edge_rules.c', 'gradcheck.c', 'listing.c', 'observer.c', 'trace.c', 'trap.c')
