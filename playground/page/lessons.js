// The ready lessons. `plotted` is the input and the element that are chosen at first.

export const lessons = [
    {
        title: "Start here",
        text:
            "Each line names a value, and the last line is the output. Tapeline records every op on a " +
            "tape, and then walks the tape backward to find how each input moves the output.",
        program: ["a = 9", "v = [3, 4]", "y = sqrt(a) + norm(v, inf)"],
        plotted: [1, 0],
        question: "`v[0]` has no effect on `y`. Drag it up, or move its slider. Where does that change?",
        answer:
            "At 4. The infinity norm is the largest element in size, and only that one gets a gradient. " +
            "At exactly 4 the two tie, and get 0.5 each.",
    },
    {
        title: "The chain rule",
        text:
            "Each op receives `g`, the derivative of the output by the op's result. It multiplies `g` by " +
            "its own slope, and hands the product to its input. That is all that backward does.",
        program: ["x = 1.5", "u = x^2", "y = sin(u)"],
        question:
            "Step backward twice. Which two slopes are multiplied? Then set `x` to 0: which of them is to blame?",
        answer:
            "They are `cos(u)` and `2 * x`. At 0 the first is 1, but the second is 0, and one flat link " +
            "makes the whole chain flat.",
    },
    {
        title: "Fan-out",
        text:
            "A value that is used several times moves the output in several ways. Each use sends back a " +
            "gradient of its own, and backward adds them up.",
        program: ["x = 3", "square = x * x", "line = 4 * x", "y = square - line"],
        question:
            "Step backward, and watch the gradient of `x` grow. How many terms does it get, and where do " +
            "they cancel?",
        answer: "Three: one from `line`, and two from `x * x`. They add up to `2 * x - 4`, which is 0 at `x = 2`.",
    },
    {
        title: "Broadcasting",
        text:
            "There are two baskets and only one row of prices, so that row is used again for each basket. " +
            "To use a value twice is fan-out, so backward sums over the axis that was repeated.",
        program: [
            "prices = [5, 20, 10]",
            "amounts = [[1, 0, 2], [4, 1, 3]]",
            "costs = amounts * prices",
            "y = sum(costs)",
        ],
        question: "Why is the gradient of `prices` `[5, 1, 5]`? What is it if you write `prices = [[5], [20]]`?",
        answer:
            "It is the sum of each column of `amounts`. With one price for each basket, backward sums " +
            "each row, and gives `[[3], [8]]`.",
    },
    {
        title: "sqrt at 0",
        text:
            "The slope of `sqrt` grows without bound near 0, and one infinite gradient would ruin a whole " +
            "training run. So Tapeline has a rule: an infinite slope at a finite value counts as 0.",
        program: ["x = 0", "root = sqrt(x)", "y = root + x"],
        question: "Make the last line `y = root * root`, which is just `x`. Is its gradient right? Ask gradcheck.",
        answer:
            "No. It is 0 where it should be 1, and gradcheck fails. A rule holds for one op, so a smooth " +
            "function that is built through such a point can still mislead.",
    },
    {
        title: "Ties in max",
        text:
            "Only the largest element moves `max`, so it takes the whole gradient. At a tie there is no " +
            "one slope. Such a point is a kink, and there the tied elements share the gradient equally.",
        program: ["v = [2, 5, 5]", "y = max(v)"],
        plotted: [0, 1],
        question: "Drag `v[0]` to 5. What does each element get? And what if one of them is NaN?",
        answer:
            "Each gets 0.333333, so the sum is still 1. A NaN wins every `max` and takes the whole " +
            "gradient, so that it cannot go unnoticed.",
    },
    {
        title: "Norms up to infinity",
        text:
            "The p-norm is `sum(abs(v)^p)^(1/p)`. As p grows, the largest element counts for more and " +
            "more, until at infinity it is all that counts.",
        program: ["v = [3, -4]", "y = norm(v, 2)"],
        question: "Change the 2 to 1, 4, 20 and `inf`, and watch the plots. Which norms have kinks, and where?",
        answer:
            "The 1-norm has one where an element is 0. The curve then bends ever more sharply near -4 and " +
            "4, and at `inf` it has a kink at each, where the two elements tie in size.",
    },
    {
        title: "renorm",
        text:
            "`renorm(rows, 2, 0, 1)` shrinks each row whose 2-norm is over 1 to a length of 1, and leaves " +
            "the others alone. A row that was shrunk can only turn, so its gradient is at a right angle " +
            "to it.",
        program: ["rows = [[3, 4], [0.3, 0.4]]", "short = renorm(rows, 2, 0, 1)", "y = sum(short)"],
        question:
            "Set `rows[0, 0]` to `inf`. Dividing by the norm would give `inf / inf`. What does the row become?",
        answer:
            "It becomes `[1, 0]`. Infinity stands for a limit, and that is the direction which the row " +
            "approaches as its first element grows.",
    },
    {
        title: "The ends of lerp",
        text:
            "`lerp(a, b, w)` goes from `a` at `w = 0` to `b` at `w = 1`. It is exact at both ends, " +
            "because an end whose weight is 0 is absent, whatever it holds.",
        program: ["a = 2", "b = 10", "w = 0", "by_hand = a + w * (b - a)", "y = lerp(a, b, w)"],
        plotted: [1, 0],
        question: "Set `b` to `inf`. Then make the last line `y = by_hand`. Do the two agree?",
        answer: "No. `lerp` still gives 2, but the formula multiplies 0 by infinity, and gives NaN.",
    },
    {
        title: "A masked NaN",
        text:
            "`where` does not pick the NaN, so that element gets `g = 0`. But its slope is NaN, and 0 " +
            "times NaN would be NaN. So in backward, zero is strong: times anything, it is 0.",
        program: ["x = [4, -1]", "roots = sqrt(x)", "kept = where(x > 0, roots, 0)", "y = sum(kept)"],
        plotted: [0, 1],
        question:
            "Step backward to the op where the rule decides. Then mask with `kept = cast(x > 0) * roots`. " +
            "What breaks?",
        answer:
            "The value of `y` becomes NaN, since forward follows IEEE 754, where 0 times NaN is NaN. The " +
            "gradient stays finite, so a finite gradient does not prove a finite loss.",
    },
    {
        title: "A rotation at zero",
        text:
            "The vector `w` turns the point `p` about its own direction, by its own length. Most solvers " +
            "start at `w = 0`, which has no direction. `so3_exp` is smooth there all the same.",
        program: [
            "w = [0, 0, 0]",
            "p = [1, 0, 2]",
            "smooth = so3_exp(w) @ p",
            "angle = norm(w)",
            "across = cross(normalize(w), p)",
            "textbook = p + sin(angle) * across",
            "y = smooth[1]",
        ],
        question:
            "`textbook` is the start of Rodrigues' formula. Make the last line `y = textbook[1]`. Would a " +
            "solver move?",
        answer:
            "No. The gradient of `w` falls from `[-2, 0, 1]` to zeros, as `norm` and `normalize` each " +
            "have slope 0 at the origin. The plot of the slope shows that this one point is wrong.",
    },
].map(({program, plotted = [0, 0], ...words}) => ({
    ...words,
    plotted,
    program: program.join("\n"),
    subject: program[plotted[0]].split(" ")[0], // the inputs come first
}));
