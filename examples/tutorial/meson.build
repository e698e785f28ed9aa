lessons = [executable('0_by_hand', '0_by_hand.c', 'by_hand/check.c', dependencies: [tapeline_dep, m_dep])]
foreach lesson : ['1_tape', '2_broadcasting', '3_spiral', '4_edges', '5_custom_op', '6_newton']
  lessons += executable(lesson, lesson + '.c', dependencies: support_dep)
endforeach
alias_target('tutorial', lessons)
