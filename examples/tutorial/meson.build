lessons = []
foreach lesson : ['1_tape', '2_broadcasting', '3_spiral', '4_edges', '5_custom_op', '6_newton']
  lessons += executable(lesson, lesson + '.c', dependencies: support_dep)
endforeach
alias_target('tutorial', lessons)
