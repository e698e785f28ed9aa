# The playground's engine and the game's learner, built natively. page.py tests the page itself.
playground_tests = executable('test_playground', 'demonstrations.c', 'engine.c',
  link_with: [harness, playground_engine], dependencies: test_deps)
test('playground', playground_tests, args: 'cpu', suite: 'cpu', env: test_env, timeout: 600)
