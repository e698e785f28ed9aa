sources += files('elements.c', 'idx.c', 'source.c')
