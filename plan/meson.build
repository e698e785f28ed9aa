sources += files('capture.c')
