sources += files('layers.c', 'optimizer.c', 'params.c')
