sources += files(
  'attention.c', 'attention_composed.c', 'average.c', 'batch_norm.c', 'batches.c', 'clip.c', 'dropout.c', 'embedding.c',
  'group_norm.c', 'groups.c', 'layers.c', 'optimizer.c', 'params.c', 'recurrent.c', 'rotary.c', 'sample.c', 'weights.c',
)
