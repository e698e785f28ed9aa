sources += files(
  'attention.c', 'attention_composed.c', 'average.c', 'batch_norm.c', 'batches.c', 'clip.c', 'dropout.c',
  'embedding.c', 'groups.c', 'gru.c', 'layers.c', 'optimizer.c', 'params.c', 'rotary.c', 'sample.c', 'weights.c',
)
