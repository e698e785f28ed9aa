sources += files('radius.c')
