executable('game', 'main.c', 'chaser.c', dependencies: support_dep)
