sources += files('determinant.c', 'nearest_rotation.c', 'radius.c', 'rotations.c', 'solve.c', 'systems.c', 'vectors.c')
