# The parts of image_classifier, which are built only where stb is installed.
stb_dep = dependency('stb', required: false, include_type: 'system')
with_image_classifier = with_io and stb_dep.found()
if with_image_classifier
  vision = static_library('vision', 'album.c', 'config.c', 'exif.c', 'picture.c', 'resample.c', 'resnet.c',
    dependencies: [hub_dep, stb_dep])
  vision_dep = declare_dependency(link_with: vision, dependencies: hub_dep)
endif
